"""Tables as a planner reads them: under the id columns' own names, with local times."""

import polars as pl

from forecast_assets.core.config import ProductConfig
from forecast_assets.core.tables import KEY
from forecast_assets.pipeline.published import Published
from forecast_assets.selection.demand_scores import NAIVE

_LABELS = {"year": "%Y", "quarter": "%Y Q%q", "month": "%b %Y", "week": "%-d %b %Y", "day": "%-d %b %Y"}


def local_time(config: ProductConfig, instant: pl.Expr) -> pl.Expr:
    """A period's start: a date, or below a day the local time, with its zone unless that is UTC."""
    calendar = config.calendar
    if calendar.minutes is None:
        return calendar.local(instant).dt.date()
    return calendar.local(instant) if config.timezone == "UTC" else instant.dt.convert_time_zone(config.timezone)


def period_label(config: ProductConfig, instant: pl.Expr) -> pl.Expr:
    return config.calendar.local(instant).dt.to_string(_LABELS.get(config.frequency, "%-d %b %Y %H:%M"))


def with_ids(published: Published, table: pl.DataFrame) -> pl.DataFrame:
    """The id columns in place of `series`, and `variable` only where there are several.

    An id column that has the name of another column gets `_id` after it.
    """
    several = len(published.archive.variables) > 1
    rest = [name for name in table.columns if name != "series" and (name != "variable" or several)]
    ids = table.select("series").join(published.inputs.ids(), on="series", how="left", maintain_order="left")
    stored = zip(ids.columns[1:] or ["series"], published.manifest.id_columns, strict=False)
    return pl.DataFrame(
        [*(ids[column].alias(f"{name}_id" if name in rest else name) for column, name in stored), *table[rest]]
    )


def forecasts_table(published: Published, forecasts: pl.DataFrame | None = None) -> pl.DataFrame:
    """The current forecasts, or the given served rows."""
    served = published.table("forecasts") if forecasts is None else forecasts
    time = local_time(published.config, pl.col("valid_time")).alias("time")
    return with_ids(published, served.select("series", "variable", time, "forecast", "lo_80", "hi_80", "method"))


def history_table(published: Published) -> pl.DataFrame:
    return with_ids(published, published.table("panel").with_columns(time=local_time(published.config, pl.col("time"))))


def reasons(published: Published) -> pl.DataFrame:
    """Each method behind a series' current forecasts, with the `leads` that it serves (null for all) and why."""
    gated, release = published.config.policy == "gate", published.table("release")
    bucket = pl.col("lead_bucket") if gated else pl.lit(None, pl.String).alias("lead_bucket")
    served = published.table("forecasts").select(*KEY, bucket, "method", "note").unique(maintain_order=True)
    on = ["variable", "method", *(name for name in ("series", "lead_bucket") if release[name].count())]
    served = served.join(release.select(*on, "reason").unique(on), on=on, how="left", maintain_order="left")
    why = pl.coalesce("note", "reason", pl.lit("It was chosen by an earlier release."))
    if not gated:
        return served.select(*KEY, "method", reason=why, leads="lead_bucket")
    return served.group_by(*KEY, "method", why.alias("reason"), maintain_order=True).agg(
        leads=pl.col("lead_bucket").str.join(", ")
    )


def series_scores(published: Published) -> pl.DataFrame:
    """Each demand series' class and backtest scores, beside seasonal naive's MASE."""
    naive = published.table("candidates").filter(method=NAIVE).select(*KEY, naive_mase="mase")
    series = published.table("series").drop("method", "reason")
    return series.join(naive, on=list(KEY), how="left", maintain_order="left").fill_nan(None)
