"""What serves each slice, chosen from a backtest."""
