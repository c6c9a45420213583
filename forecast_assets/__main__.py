"""`python -m forecast_assets` is the command line."""

from forecast_assets.cli import main

if __name__ == "__main__":
    main()
