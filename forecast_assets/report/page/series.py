"""Every series' history and forecast, in parts that the page opens one at a time.

The first part is the index for the search. The parts are made as they are written, and a large panel shows a shorter
history, so neither the writer nor the browser ever holds more than a bounded number of values.
"""

from collections.abc import Iterator

import polars as pl

from forecast_assets.core.tables import KEY, quantile_column
from forecast_assets.pipeline.published import Published
from forecast_assets.report.page.packing import pack, rounded
from forecast_assets.report.planner import period_label, reasons, series_scores, variable_order

PART = 500  # series
_VALUES = 6_000_000
_FEWEST_PERIODS, _MOST_PERIODS = 24, 1_100


def _histories(published: Published) -> pl.DataFrame:
    """The panel has no hole within a series, so a start and a list of values say it all."""
    panel, calendar = published.table("panel"), published.config.calendar
    if panel.height:
        count = published.manifest.observations["series"] * len(published.archive.variables)
        periods = min(max(_VALUES // max(count, 1), _FEWEST_PERIODS), _MOST_PERIODS)
        end = calendar.index_at(panel.select(pl.max("time")).item())
        if end - calendar.index_at(panel.select(pl.min("time")).item()) >= periods:
            panel = panel.filter(pl.col("time") > calendar.start_at(end - periods))
    # Its rows lie together too, and numbering the runs is much cheaper than hashing millions of ids.
    opens = pl.any_horizontal(pl.col(name).ne_missing(pl.col(name).shift()) for name in KEY)
    panel = panel.with_columns(opens=opens)
    values = panel.select("value", run=pl.col("opens").cum_sum().set_sorted()).group_by("run", maintain_order=True)
    firsts = panel.filter("opens").select(*KEY, start=calendar.index(pl.col("time")))
    return firsts.hstack(values.agg(values="value", size=pl.col("value").abs().sum()).drop("run"))


def _forecasts(published: Published) -> pl.DataFrame:
    forecasts = published.table("forecasts")
    columns = {"point": "forecast", "low": "lo_80", "high": "hi_80"}
    if {quantile_column(0.25), quantile_column(0.75)} <= set(forecasts.columns):
        columns |= {"innerLow": quantile_column(0.25), "innerHigh": quantile_column(0.75)}
    rows = forecasts.select(
        *KEY,
        periods=published.config.calendar.index(pl.col("valid_time")),
        **{name: rounded(pl.col(column)) for name, column in columns.items()},
    )
    return rows.sort("periods", maintain_order=True).group_by(*KEY).agg(pl.all())


def _details(published: Published) -> Iterator[pl.DataFrame]:
    yield reasons(published).group_by(*KEY).agg(reasons=pl.struct("method", "reason", "leads"))
    scores = pl.col("mase", "naive_mase", "wape").round(2)
    yield series_scores(published).select(*KEY, "demand_class", scores, "note")
    candidates = published.table("candidates").fill_nan(None).drop_nulls("mase")
    yield candidates.group_by(*KEY).agg(rivals="method", rivalScores=pl.col("mase").round(2))


def series_parts(published: Published) -> Iterator[str]:
    config = published.config
    table = _histories(published).join(_forecasts(published), on=list(KEY), how="full", coalesce=True)
    for details in _details(published):
        table = table.join(details, on=list(KEY), how="left")
    # Demand opens on its largest series. Sizes mean nothing across sensors' units, so those go by name.
    order = [-pl.col("size").fill_null(0)] if config.kind == "demand" else variable_order(config)
    table = table.sort(pl.col("point").is_null(), *order, *KEY)
    starts, ends = pl.col("start"), pl.col("start") + pl.col("values").list.len()
    first, last = table.select(
        first=pl.min_horizontal(starts.min(), pl.col("periods").list.min().min()).fill_null(0),
        last=pl.max_horizontal(ends.max(), pl.col("periods").list.max().max()).fill_null(0),
    ).row(0)
    labels = pl.select(period_label(config, config.calendar.start(pl.int_range(first, last + 1))))
    variable = " · " + pl.col("variable") if table["variable"].n_unique() > 1 else pl.lit("")
    yield pack(
        names=table.select(pl.col("series") + variable).to_series().to_list(),
        part=PART,
        first=first,
        labels=labels.to_series().to_list(),
        season=config.calendar.seasons[0],
    )
    for part in table.drop("series", "size").iter_slices(PART):
        yield pack(series=part.with_columns(pl.col("values").list.eval(rounded(pl.element()))))
