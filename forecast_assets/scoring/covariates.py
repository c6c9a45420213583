"""What each covariate was worth in the backtest, and what it adds to each forecast."""

from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from forecast_assets.backtest.backtest import Backtest
from forecast_assets.backtest.history import Origin
from forecast_assets.backtest.records import Fold, FoldForecasts
from forecast_assets.core.tables import CASE, KEY, Table
from forecast_assets.methods.base import Array
from forecast_assets.panel.covariates import holidays
from forecast_assets.panel.covariates.closing import closed_by

HOLIDAYS = "holidays"
WORTH = Table(
    "covariate_worth",
    "How much of the default method's backtest error each covariate saved.",
    {
        "variable": KEY["variable"],
        "covariate": (pl.String, "Its column, or `holidays`."),
        "role": (pl.String, "known, past, static, holidays or in_stock."),
        "wape": (pl.Float64, "The backtest's WAPE."),
        "wape_without": (pl.Float64, "The same with its uplift spread evenly over each series; null if it has none."),
        "closes": (pl.Boolean, "Whether it marks closed periods, whose forecast is 0."),
        "origins": (pl.Int32, "The backtest's origins."),
        "assumed": (pl.Int32, "Those of them whose plan is not on record, so that it is taken to have been kept to."),
    },
)
UPLIFT = Table(
    "uplift",
    "What each known covariate adds to each current forecast. A forecast is its baseline plus all of its uplifts.",
    {
        **KEY,
        "valid_time": CASE["valid_time"],
        "forecast": (pl.Float64, "The forecast before any adjustment."),
        "baseline": (pl.Float64, "The forecast with no promotion or holiday, at the regular price."),
        "covariate": WORTH.columns["covariate"],
        "uplift": (pl.Float64, "What the covariate adds; below 0 if it takes away."),
    },
)


def uplifts(forecasts: FoldForecasts, method: str) -> dict[str, Array]:
    """By covariate as the user named it, so with all that a holiday does as one."""
    found: dict[str, Array] = {}
    for name, effect in forecasts.effects_of(method).items():
        name = HOLIDAYS if name in holidays.NAMES else name
        found[name] = found.get(name, 0) + effect
    return found


def _errors(backtest: Backtest) -> tuple[float, float, dict[str, float]]:
    """The truth, and the default method's errors with and without each covariate. Blind, it keeps the mean uplift."""
    method = backtest.config.default_method
    parts = [
        fold.columns("series").with_columns(
            *(pl.Series(f"of {name}", each) for name, each in uplifts(fold, method).items()),
            truth=fold.truth,
            point=fold.points[method],
        )
        for fold in backtest.folds
        if method in fold.points
    ]
    cases = pl.concat(parts, how="diagonal").drop_nans(["truth", "point"]).fill_null(0) if parts else None
    if cases is None or not (total := cases["truth"].abs().sum()):
        return 0, 0, {}
    point = pl.col("point")

    def error(forecast: pl.Expr) -> float:
        return float(cases.select((forecast - pl.col("truth")).abs().sum()).item())

    def blind(uplift: str) -> pl.Expr:
        rest = point - pl.col(uplift)
        return rest * (point.sum() / rest.sum()).over("series").fill_nan(1).clip(0, 10)

    return (
        float(total),
        error(point),
        {name[3:]: error(blind(name)) for name in cases.columns if name.startswith("of ")},
    )


def _facts(backtest: Backtest, tested: Sequence[Fold]) -> Iterator[dict[str, object]]:
    """What each known covariate is like, for which the first shard speaks."""
    last = backtest.plan[-1]
    origin = Origin.at(backtest.panel, last.origin, last.window, reads_shapes=False)
    plans = {column.name: column for column in backtest.panel.covariates.of_role("known")}
    for name in plans.keys() | ({HOLIDAYS} if backtest.config.covariates.holidays else set()):
        grid, plan = name if name in plans else holidays.HOLIDAY, plans.get(name)
        is_number = grid in origin.history.known and grid not in origin.history.categories
        yield {
            "covariate": name,
            "closes": is_number and bool(closed_by({grid: origin.history.known[grid]}, origin.recorded).any()),
            "assumed": sum(not (fold.issued or plan.is_dated(fold.origin)) for fold in tested) if plan else 0,
        }


def covariate_worth(backtest: Backtest) -> pl.DataFrame:
    """One shard's part in WORTH, with sums of errors in place of WAPEs, beside that of the `truth`."""
    truth, error, without = _errors(backtest)
    tested = [fold.fold for fold in backtest.folds if not np.isnan(fold.truth).all()]
    facts = {each["covariate"]: each for each in _facts(backtest, tested)} if backtest.part.shard.number == 0 else {}
    roles = {HOLIDAYS if role == "holidays" else name: role for name, role in backtest.config.covariates.roles.items()}
    shared = {"variable": backtest.panel.name, "wape": error, "origins": len(tested), "closes": False, "assumed": 0}
    rows = (
        shared | {"covariate": name, "role": role, "wape_without": without.get(name)} | facts.get(name, {})
        for name, role in roles.items()
    )
    return WORTH.of(rows).with_columns(truth=pl.lit(truth, pl.Float64))


def pooled_worth(shards: pl.DataFrame) -> pl.DataFrame:
    truth, without = pl.sum("truth"), pl.col("wape_without")
    pooled = shards.group_by("variable", "covariate", "role", maintain_order=True).agg(
        pl.max("closes", "origins", "assumed"),
        wape=pl.when(truth > 0).then(pl.sum("wape") / truth),
        wape_without=pl.when(without.count() > 0).then(without.fill_null(pl.col("wape")).sum() / truth),
    )
    return WORTH.conform(pooled)
