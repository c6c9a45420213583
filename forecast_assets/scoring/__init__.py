"""Every metric, and the leaderboard."""
