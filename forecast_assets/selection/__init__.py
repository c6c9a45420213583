"""From scores to selections: the leaderboard, evidence and the policies."""
