"""What a user would write instead: statsforecast's cross-validation and forecast with the classic batteries.

    python benchmarks/baseline.py SALES.parquet FORECASTS.csv

It backtests four windows of six months, three apart, takes each series' lowest MASE, and refits only that model, on
all cores. It has no store, audit, bands or report, all of which would only slow it down.
"""

import sys

import polars as pl
from statsforecast import StatsForecast, models

SEASON, HORIZON, WINDOWS, STEP = 12, 6, 4, 3


def battery(sparse: bool) -> list[object]:
    shared = [models.CrostonSBA(), models.HistoricAverage(), models.SeasonalNaive(SEASON)]
    if sparse:
        return [*shared, models.CrostonClassic(), models.TSB(0.2, 0.2), models.ADIDA(), models.IMAPA(), models.Naive()]
    arima = models.AutoARIMA(max_p=2, max_q=2, max_P=1, max_Q=1, nmodels=20, approximation=True, season_length=SEASON)
    return [*shared, models.AutoETS(SEASON), models.AutoTheta(SEASON), arima]


def engine(members: list[object]) -> StatsForecast:
    return StatsForecast(members, freq="1mo", n_jobs=-1, fallback_model=models.HistoricAverage())


def champions(sales: pl.DataFrame, members: list[object]) -> list[pl.DataFrame]:
    backtest = engine(members).cross_validation(HORIZON, sales, n_windows=WINDOWS, step_size=STEP)
    # A series has one MASE scale for all models, so the lowest MAE is the lowest MASE.
    errors = backtest.group_by("unique_id").agg((pl.col(str(each)) - pl.col("y")).abs().mean() for each in members)
    best = errors.unpivot(index="unique_id").sort("value", nulls_last=True).unique("unique_id", keep="first")
    return [
        engine([each]).forecast(HORIZON, won).rename({str(each): "forecast"})
        for each in members
        if (won := sales.join(best.filter(variable=str(each)), on="unique_id", how="semi")).height
    ]


def main(source: str, target: str) -> None:
    sales = pl.read_parquet(source).rename({"series": "unique_id", "time": "ds", "value": "y"})
    sales = sales.with_columns(sparse=(pl.len() / (pl.col("y") != 0).sum() >= 1.32).over("unique_id"))
    groups = sales.partition_by("sparse", include_key=False, as_dict=True)
    forecasts = [part for (sparse,), group in groups.items() for part in champions(group, battery(bool(sparse)))]
    pl.concat(forecasts).rename({"unique_id": "series", "ds": "time"}).write_csv(target)


if __name__ == "__main__":
    main(*sys.argv[1:])
