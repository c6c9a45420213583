"""Data to try the product on: real competition series, and simulated weather vendors."""

from forecast_assets.intake.competitions import load as load_competition
from forecast_assets.intake.simulated import simulate_weather

__all__ = ["load_competition", "simulate_weather"]
