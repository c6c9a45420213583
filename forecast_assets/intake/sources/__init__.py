"""Other people's forecasts, in and out."""
