"""Every series' history and forecast, in parts that the page opens one at a time.

The first part is the index for the search. A large panel shows a shorter history, and the browser never holds more
than one part's values.
"""

from collections.abc import Iterator

import polars as pl

from forecast_assets.core.tables import KEY, quantile_column
from forecast_assets.core.threads import in_threads
from forecast_assets.intake.periods.vintages import per_distinct
from forecast_assets.pipeline.tables.published import Published, candidates_where, histories
from forecast_assets.report.accuracy import series_scores
from forecast_assets.report.covariates import total_uplift
from forecast_assets.report.page.packing import pack, rounded
from forecast_assets.report.planner import period_label, reasons, series_candidates, variable_order
from forecast_assets.report.sizes import charted

PART = 1000  # series
_VALUES = 6_000_000
_FEWEST_PERIODS, _MOST_PERIODS = 24, 1_100


def _is_charted(published: Published) -> pl.Expr:
    return pl.col("series").is_in(charted(published).implode())


def _histories(published: Published) -> pl.DataFrame:
    values = pl.col("values")
    periods = min(max(_VALUES // max(len(charted(published)), 1), _FEWEST_PERIODS), _MOST_PERIODS)
    series = histories(published, charted(published), periods)
    flat = series["values"].explode()
    are_counts = ((flat == flat.floor()) & (flat.abs() < 2**31)).all()
    shown = values.cast(pl.List(pl.Int32)) if are_counts else values.list.eval(rounded(pl.element()))
    return series.with_columns(shown, size=values.list.eval(pl.element().abs()).list.sum())


def _forecasts(published: Published) -> pl.DataFrame:
    forecasts = published.table("forecasts").filter(_is_charted(published))
    columns = {"point": "forecast", "low": "lo_80", "high": "hi_80"}
    if {quantile_column(0.25), quantile_column(0.75)} <= set(forecasts.columns):
        columns |= {"innerLow": quantile_column(0.25), "innerHigh": quantile_column(0.75)}
    adjusted = ["adjustment_reason"] if forecasts["adjustment_reason"].count() else []
    columns |= {"statistical": "statistical"} if adjusted else {}
    if (uplift := total_uplift(published)).height:
        parts = uplift.select(*KEY, "valid_time", "baseline", "parts")
        forecasts = forecasts.join(parts, on=[*KEY, "valid_time"], how="left", maintain_order="left")
        columns |= {"baseline": "baseline"}
    rows = forecasts.select(
        *KEY,
        *adjusted,
        periods=per_distinct(forecasts["valid_time"], published.config.calendar.index),
        **{name: rounded(pl.col(column)) for name, column in columns.items()},
        **{"uplifts": pl.col("parts").list.eval(rounded(pl.element()))} if uplift.height else {},
    )
    return rows.group_by(*KEY).agg(pl.all())  # each series' rows come in the order of time


def _details(
    published: Published, why: pl.DataFrame, candidates: pl.DataFrame, texts: pl.Enum
) -> Iterator[pl.DataFrame]:
    """Methods and reasons are given by their places among the `texts`."""
    coded = why.with_columns(pl.col("method", "reason").cast(texts).to_physical())
    yield coded.group_by(*KEY).agg(reasons=pl.struct("method", "reason", "leads"))
    bias, mase = pl.col("error") / pl.col("actual"), pl.coalesce("compared_mase", "mase").round(2)
    scores = pl.col("baseline_mase", "wape").round(2)
    series = series_scores(published).filter(_is_charted(published))
    yield series.select(*KEY, "demand_class", scores, "note", mase=mase, bias=bias.round(2))
    each, field = pl.col("candidates").list.eval, pl.element().struct.field
    yield series_candidates(candidates).select(
        *KEY,
        rivals=each(field("method").cast(texts).to_physical()),
        rivalScores=each(field("mase").round(2)),
        rivalCases=each(field("n")),
    )


def series_parts(published: Published) -> Iterator[str]:
    config = published.config
    table = _histories(published).join(_forecasts(published), on=list(KEY), how="full", coalesce=True)
    why = reasons(published).filter(_is_charted(published))
    candidates = candidates_where(published, _is_charted(published))
    texts = pl.concat(each.unique() for each in (why["method"], why["reason"], candidates["method"])).unique().sort()
    for details in _details(published, why, candidates, pl.Enum(texts)):
        table = table.join(details, on=list(KEY), how="left")
    # Demand opens on its largest series. Sizes mean nothing across sensors' units, so those go by name.
    order = [-pl.col("size").fill_null(0)] if published.design.is_of_sales else variable_order(config)
    places = table.select(pl.arg_sort_by(pl.col("point").is_null(), pl.col("series") == "", *order, *KEY)).to_series()
    starts, ends = pl.col("start"), pl.col("start") + pl.col("values").list.len()
    first, last = table.select(
        first=pl.min_horizontal(starts.min(), pl.col("periods").list.min().min()).fill_null(0),
        last=pl.max_horizontal(ends.max(), pl.col("periods").list.max().max()).fill_null(0),
    ).row(0)
    labels = pl.select(period_label(config, config.calendar.start(pl.int_range(first, last + 1))))
    variable = " · " + pl.col("variable") if table["variable"].n_unique() > 1 else pl.lit("")
    yield pack(
        names=table.select(pl.col("series") + variable).to_series().gather(places).to_list(),
        rows=places.to_list(),
        texts=texts.to_list(),
        covariates=published.table("uplift")["covariate"].unique(maintain_order=True).to_list(),
        part=PART,
        first=first,
        labels=labels.to_series().to_list(),
        season=config.calendar.seasons[0],
    )
    table = table.drop(*KEY, "size").rechunk()
    yield from in_threads(lambda part: pack(series=part), table.iter_slices(PART))
