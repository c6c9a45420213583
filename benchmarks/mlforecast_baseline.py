"""What a user would write for daily sales: mlforecast and LightGBM, with four backtest windows, a fit and a forecast.

    python benchmarks/mlforecast_baseline.py SALES.parquet FORECASTS.csv

The file has series, time, value and known covariates. Its last rows have no value, and are the plan.
It needs `pip install '.[benchmarks]'`.
"""

import sys

import polars as pl
from lightgbm import LGBMRegressor
from mlforecast import MLForecast
from mlforecast.lag_transforms import RollingMean

WINDOWS = 4


def main(source: str, target: str) -> None:
    rows = pl.read_parquet(source).rename({"series": "unique_id", "time": "ds", "value": "y"})
    sales, plan = rows.drop_nulls("y"), rows.filter(pl.col("y").is_null()).drop("y")
    horizon = plan["ds"].n_unique()
    engine = MLForecast(
        {"forecast": LGBMRegressor(n_estimators=200, num_leaves=63, objective="tweedie", verbosity=-1)},
        freq="1d",
        lags=[1, 7, 14, 28, 364],
        lag_transforms={1: [RollingMean(7), RollingMean(28)], 7: [RollingMean(28)]},
        date_features=["weekday", "day", "month", "week"],
        num_threads=-1,
    )
    engine.cross_validation(sales, n_windows=WINDOWS, h=horizon, static_features=[])
    forecasts = engine.fit(sales, static_features=[]).predict(horizon, X_df=plan)
    forecasts.rename({"unique_id": "series", "ds": "time"}).write_csv(target)


if __name__ == "__main__":
    main(*sys.argv[1:])
