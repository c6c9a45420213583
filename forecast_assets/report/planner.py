"""Tables as a planner reads them: under the id columns' own names, with local times."""

import polars as pl

from forecast_assets.core.config import ProductConfig
from forecast_assets.pipeline.published import Published


def local_time(config: ProductConfig, instant: pl.Expr) -> pl.Expr:
    """A period's start: a date, or below a day the local time, with its zone unless that is UTC."""
    calendar = config.calendar
    if calendar.minutes is None:
        return calendar.local(instant).dt.date()
    return calendar.local(instant) if config.timezone == "UTC" else instant.dt.convert_time_zone(config.timezone)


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
