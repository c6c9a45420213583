"""Models that learn from the history of demand, and their blend."""
