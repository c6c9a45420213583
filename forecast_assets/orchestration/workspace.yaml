# The project folder is FORECAST_ASSETS_PROJECT, or the current folder.
load_from:
  - python_module:
      module_name: forecast_assets.definitions
      location_name: forecast_assets
