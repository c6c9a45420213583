"""What the files for people leave out of a large product, since nobody could open it."""

from collections.abc import Iterator

import polars as pl

from forecast_assets.intake.formats.raw import listed
from forecast_assets.pipeline.tables.published import Published, once
from forecast_assets.report.planner import series_served

MOST_HISTORY_VALUES, MOST_JSON_FORECASTS, MOST_CHARTS = 10_000_000, 1_000_000, 100_000


@once
def too_large(published: Published) -> dict[str, str]:
    """The files that are not written, each with the table that has the same."""
    if not published.design.is_of_sales:
        return {}
    calendar, firsts = published.config.calendar, published.panels.known_by(published.known_by)
    values = firsts.select((calendar.index_at(published.known_by) - calendar.index(pl.col("first"))).sum()).item()
    files = {"history.csv": "panel"} if values > MOST_HISTORY_VALUES else {}
    is_long = published.table("forecasts").height > MOST_JSON_FORECASTS
    return files | ({"forecasts.json": "forecasts", "series.json": "series"} if is_long else {})


@once
def charted(published: Published) -> pl.Series:
    """The series in the report: all, or else those with the largest forecasts."""
    series = pl.concat([published.panels.census["series"], series_served(published)["series"]]).unique()
    if len(series) <= MOST_CHARTS:
        return series
    volumes = series_served(published).group_by("series").agg(pl.sum("volume"))
    return volumes.sort(-pl.col("volume"), "series")["series"].head(MOST_CHARTS)


def left_out(published: Published) -> Iterator[str]:
    if files := too_large(published):
        yield (
            f"Too large to be written: {', '.join(files)}. `forecast-assets export {published.config.name} TABLE "
            f"--out FILE.parquet` gives the same, with the table {listed(files.values())}."
        )
    if len(charted(published)) < (count := series_served(published)["series"].n_unique()):
        yield f"The report charts the {MOST_CHARTS:,} largest of {count:,} series. forecasts.csv has them all."
