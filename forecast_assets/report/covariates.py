"""Covariates as people read them: what each was worth, and each forecast's baseline and uplift."""

from collections.abc import Iterator
from functools import partial

import polars as pl

from forecast_assets.core.tables import KEY
from forecast_assets.intake.covariates.meanings import is_price
from forecast_assets.intake.formats.raw import listed
from forecast_assets.intake.periods.vintages import per_distinct
from forecast_assets.pipeline.tables.published import Published, once
from forecast_assets.report.planner import in_series_order, local_time, with_ids

_NEGLIGIBLE = 0.005
_PAID = " A price from the sales can be taken for a volume discount. If yours is not, give its history as a plan."
_USES = {
    "past": "Models may read its history. It has no uplift to measure.",
    "static": "Models may learn from series that are alike in it. It has no uplift to measure.",
    "in_stock": "Periods that ran out of stock are neither learned from nor scored.",
}


def _verdict(name: str, role: str, saved: float | None, *, closes: bool) -> str:
    closing = "It marks closed periods, which are forecast as 0." if closes else ""
    if saved is None:
        return _USES.get(role) or closing or "The backtest has no forecast that it moved." + _PAID * is_price(name)
    if abs(saved) < _NEGLIGIBLE:
        return closing or "It made no difference in the backtest."
    return f"It {'saved' if saved > 0 else 'added'} {abs(saved):.1%} of the backtest's error. {closing}".strip()


@once
def worth(published: Published) -> pl.DataFrame:
    """The most useful first, each with the share of error `saved` and a `verdict`."""
    rows = published.table("covariate_worth").with_columns(
        saved=(1 - pl.col("wape") / pl.col("wape_without")).fill_nan(0)
    )
    verdicts = [_verdict(*row, closes=closes) for *row, closes in rows["covariate", "role", "saved", "closes"].rows()]
    rows = rows.with_columns(verdict=pl.Series(verdicts, dtype=pl.String))
    return rows.sort("variable", -pl.col("saved"), nulls_last=True, maintain_order=True)


def plan_caveat(published: Published) -> str | None:
    if (rows := worth(published).filter(pl.col("assumed") > 0)).is_empty():
        return None
    assumed, origins = rows.select(pl.max("assumed", "origins")).row(0)
    where = "" if assumed == origins else f" at {assumed} of its {origins} origins"
    names = listed(rows["covariate"].unique(maintain_order=True))
    return (
        f"The backtest assumes a plan that was kept to: it takes {names} from what turned out{where}. "
        "Where plans change late, real errors will be larger."
    )


def covariate_lines(published: Published) -> Iterator[str]:
    several = len(published.panels.variables) > 1
    for row in worth(published).filter(pl.col("role").is_in(["known", "holidays"])).iter_rows(named=True):
        of = f" of {row['variable']}" if several else ""
        yield f"Covariate '{row['covariate']}'{of}: {row['verdict']}"
    yield from filter(None, [plan_caveat(published)])


@once
def total_uplift(published: Published) -> pl.DataFrame:
    """Each forecast with its `baseline`, its whole `uplift`, and the list of its `parts` by `covariate`."""
    cases = published.table("uplift").group_by(*KEY, "valid_time", maintain_order=True)
    return cases.agg(pl.first("forecast", "baseline"), pl.sum("uplift"), "covariate", parts="uplift")


def uplift_table(published: Published) -> pl.DataFrame:
    """With a column `uplift_NAME` for each covariate."""
    rows = total_uplift(published)
    time = per_distinct(rows["valid_time"], partial(local_time, published.config)).alias("time")
    names = rows["covariate"][0] if rows.height else ()
    parts = (pl.col("parts").list.get(place).alias(f"uplift_{name}") for place, name in enumerate(names))
    return with_ids(published, in_series_order(rows.select(*KEY, time, "forecast", "baseline", "uplift", *parts)))
