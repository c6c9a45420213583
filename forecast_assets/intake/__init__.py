"""From users' files to truth and source forecasts, with every row accounted for."""
