"""Tables as a planner reads them: under the id columns' own names, with local times."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import polars as pl

from forecast_assets.core.config import ProductConfig
from forecast_assets.core.tables import KEY, in_parts, quantile_column
from forecast_assets.intake.periods.vintages import continues, per_distinct
from forecast_assets.pipeline.tables.published import Published, histories, once
from forecast_assets.report.export import iso

_HISTORY_ROWS = 500_000
_LABELS = {"year": "%Y", "quarter": "%Y Q%q", "month": "%b %Y", "week": "%-d %b %Y", "day": "%-d %b %Y"}


def local_time(config: ProductConfig, instant: pl.Expr) -> pl.Expr:
    """A period's start: a date, or below a day the local time, with its zone unless that is UTC."""
    calendar = config.calendar
    if calendar.minutes is None:
        return calendar.local(instant).dt.date()
    return calendar.local(instant) if config.timezone == "UTC" else instant.dt.convert_time_zone(config.timezone)


def period_label(config: ProductConfig, instant: pl.Expr) -> pl.Expr:
    calendar = config.calendar
    is_fiscal = calendar.weeks or (calendar.first_month > 1 and config.frequency in ("quarter", "year"))
    return calendar.local(instant).dt.to_string(
        _LABELS.get("day" if is_fiscal else config.frequency, "%-d %b %Y %H:%M")
    )


def period_titles(config: ProductConfig, times: pl.Series) -> list[str]:
    """The headers of consecutive periods. An hour comes twice when the clocks go back."""
    label = period_label(config, pl.col("time"))
    titles = pl.when(label.is_first_distinct()).then(label).otherwise(label + " (again)")
    return times.to_frame("time").select(titles).to_series().to_list()


def variable_title(published: Published) -> list[pl.Expr]:
    """A column for the variable, where there are several."""
    return [pl.col("variable").alias("Variable")] if len(published.panels.variables) > 1 else []


def variable_order(config: ProductConfig) -> list[pl.Expr]:
    """Sort keys for the order of the config, where people tend to put first what matters most."""
    places = {name: place for place, name in enumerate(config.variables)}
    return [pl.col("variable").replace_strict(places, default=len(places), return_dtype=pl.Int32), pl.col("variable")]


@once
def _ids(published: Published) -> pl.DataFrame:
    return published.inputs.ids()


def with_ids(published: Published, table: pl.DataFrame) -> pl.DataFrame:
    """The id columns in place of `series`, and `variable` only where there are several.

    An id column that has the name of another column gets `_id` after it.
    """
    several = len(published.panels.variables) > 1
    rest = [name for name in table.columns if name != "series" and (name != "variable" or several)]
    names, ids = published.manifest.id_columns, table.select("series")  # a lone id is the key itself
    if len(names) > 1:
        repeats, series = table["series"].rle().struct.unnest()
        ids = series.to_frame("series").join(_ids(published), on="series", how="left", maintain_order="left")
        ids = ids.drop("series")[np.repeat(np.arange(ids.height), repeats.to_numpy())]
    named = (column.alias(f"{name}_id" if name in rest else name) for column, name in zip(ids, names, strict=False))
    return pl.DataFrame([*named, *table[rest]])


@once
def series_served(published: Published) -> pl.DataFrame:
    """Each series' `volume` of current forecasts, with the `method` and `note` of the first."""
    parts = (
        rows.group_by(*KEY).agg(pl.col("method", "note").first(), volume=pl.col("forecast").abs().sum())
        for rows in in_parts(published.table("forecasts"))
    )
    return pl.concat(parts).group_by(*KEY).agg(pl.col("method", "note").first(), pl.sum("volume"))


def shown_quantiles(config: ProductConfig, served: pl.DataFrame) -> list[str]:
    """The columns that the config asks for. A new level is there from the next decision on."""
    names = map(quantile_column, sorted({round(level, 6) for level in config.output_quantiles}))
    return [name for name in names if name in served.columns]


def _run_starts(rows: pl.DataFrame, *columns: str) -> pl.DataFrame:
    """The rows that differ in these columns from the one before, and a few more."""
    return pl.concat(part.filter(~continues(*columns)) for part in in_parts(rows))


def _series_order(rows: pl.DataFrame) -> pl.DataFrame:
    """Each row's `place`, by variable and series. What is made in shards is stored shard after shard."""
    runs = _run_starts(rows.select(*KEY).with_row_index("start"), *KEY)
    runs = runs.with_columns(end=pl.col("start").shift(-1, fill_value=rows.height))
    if runs.select(((pl.col("series").shift() > pl.col("series")) & continues("variable")).any()).item():
        runs = runs.sort("variable", "series", maintain_order=True)
    return runs.select(place=pl.int_ranges("start", "end", dtype=pl.UInt32)).explode("place")


def in_series_order(rows: pl.DataFrame) -> pl.DataFrame:
    return rows[_series_order(rows)["place"]]


def forecasts_tables(published: Published) -> Iterator[pl.DataFrame]:
    """The current forecasts, in parts."""
    served = published.table("forecasts")
    method = ["method", "stage"] if published.policy.follows_evidence else ["method"]
    adjusted = ["statistical", "adjustment_reason"] if served["adjustment_reason"].count() else []
    further = [*method, *shown_quantiles(published.config, served), *adjusted]
    served = served.select(*KEY, pl.col("valid_time").alias("time"), "forecast", "lo_80", "hi_80", *further)
    for part in in_parts(_series_order(served)):
        rows = served[part["place"]]
        yield with_ids(
            published, rows.with_columns(time=per_distinct(rows["time"], partial(local_time, published.config)))
        )


def forecasts_table(published: Published) -> pl.DataFrame:
    return pl.concat(forecasts_tables(published))


def exceptions_table(published: Published) -> pl.DataFrame:
    exceptions = published.table("exceptions").with_columns(time=local_time(published.config, pl.col("time")))
    return with_ids(published, exceptions)


def history_tables(published: Published) -> Iterator[pl.DataFrame]:
    """The panel in parts, with its times as text, since few differ and writing one is slow."""
    series, length = histories(published).sort("variable", "series"), pl.col("values").list.len()
    first, end, longest = (
        series.select(first=pl.min("start"), end=(pl.col("start") + length).max(), most=length.max())
        .fill_null(0)
        .row(0)
    )
    starts = published.config.calendar.start(pl.int_range(first, end))
    times = iso(pl.select(local_time(published.config, starts))).to_series().cast(pl.String)
    size = max(1, _HISTORY_ROWS // max(longest, 1))
    for offset in range(0, max(series.height, 1), size):
        place = pl.col("start") - first
        part = series.slice(offset, size).select(*KEY, time=pl.int_ranges(place, place + length), value="values")
        rows = with_ids(published, part).explode("time", "value")
        yield rows.with_columns(time=times.gather(rows["time"]))


def stand_in_cause(published: Published) -> pl.Expr:
    """Why a served row is not from the method that the release selects; null where it is."""
    note = pl.col("note").str.strip_suffix(".")
    if not (approvals := published.ledger.approvals()):
        return note
    early = (pl.col("status") == "degraded") & (pl.col("issue_time") < approvals[0].visible_at)
    return pl.when(early).then(pl.lit("the first release came after the time of issue")).otherwise(note)


@once
def reasons(published: Published) -> pl.DataFrame:
    """Each method behind a series' current forecasts, with the `leads` that it serves (null for all) and why."""
    gated, release = published.policy.follows_evidence, published.table("release")
    bucket = pl.col("lead_bucket") if gated else pl.lit(None, pl.String).alias("lead_bucket")
    served = published.table("forecasts").select(*KEY, bucket, "method", note=stand_in_cause(published))
    served = _run_starts(served, *served.columns).unique(maintain_order=True)
    on = ["variable", "method", *(name for name in ("series", "lead_bucket") if release[name].count())]
    served = served.join(release.select(*on, "reason").unique(on), on=on, how="left", maintain_order="left")
    served = served.sort(pl.col("note").is_not_null(), maintain_order=True)
    stand_in = pl.format("This is a stand-in: {}.", "note")
    why = pl.coalesce(stand_in, "reason", pl.lit("It was chosen by an earlier release."))
    if not gated:
        return served.select(*KEY, "method", reason=why, leads="lead_bucket")
    return served.group_by(*KEY, "method", why.alias("reason"), maintain_order=True).agg(
        leads=pl.col("lead_bucket").str.join(", ")
    )


def series_candidates(candidates: pl.DataFrame) -> pl.DataFrame:
    """Each demand series' list of `candidates`."""
    by_series = candidates.fill_nan(None).lazy().group_by(*KEY, maintain_order=True)
    return by_series.agg(candidates=pl.struct(pl.exclude(*KEY))).collect(engine="in-memory")
