"""The Python interface. Users import its names from `forecast_assets` itself."""
