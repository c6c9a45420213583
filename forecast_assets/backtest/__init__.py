"""Folds, the engine that forecasts them, their scores and the leakage audit."""
