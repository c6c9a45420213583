"""A product's results as Polars frames, under the id columns' own names and with local times."""

from dataclasses import replace
from difflib import get_close_matches
from functools import cached_property
from pathlib import Path
from typing import Any

import polars as pl

from forecast_assets.core.addresses import address_of
from forecast_assets.core.config import BAND
from forecast_assets.core.errors import InputError
from forecast_assets.core.tables import KEY, distinct, quantile_column
from forecast_assets.intake.spelling.ids import series_key
from forecast_assets.pipeline.tables.published import Published
from forecast_assets.pipeline.tables.stored_backtest import backtest_parts
from forecast_assets.report.outputs import write_outputs
from forecast_assets.report.planner import exceptions_table, forecasts_table, local_time, series_served, with_ids
from forecast_assets.report.planning.orders import orders_file
from forecast_assets.report.planning.totals import totals_file
from forecast_assets.report.plot import Plot, series_plot
from forecast_assets.report.words.answer import answer
from forecast_assets.store.delivery import RESULTS, refuse_taken


class Result:
    """What `evaluate` and `open_product` return. Each table is read on first use."""

    def __init__(self, published: Published) -> None:
        self._published, self._id_columns = published, published.manifest.id_columns

    def __repr__(self) -> str:
        return f"<Result: {answer(self._published).headline}>"

    @cached_property
    def forecasts(self) -> pl.DataFrame:
        """The rows of forecasts.csv."""
        return forecasts_table(self._published)

    @cached_property
    def backtest(self) -> pl.DataFrame:
        """Every method's past forecasts whose `actual` is known, with their 80% bands and their `issue_time`."""
        config = self._published.config
        rows = pl.concat(
            part.drop_nulls("truth").select(
                *KEY,
                "issue_time",
                local_time(config, pl.col("valid_time")).alias("time"),
                "lead",
                "method",
                "forecast",
                pl.col("truth").alias("actual"),
                lo_80=pl.col(quantile_column(BAND[0])).clip(upper_bound="forecast"),
                hi_80=pl.col(quantile_column(BAND[1])).clip(lower_bound="forecast"),
            )
            for part in backtest_parts(self._published)
        )
        return with_ids(self._published, rows.sort(*KEY, "method", "issue_time", "time"))

    @cached_property
    def leaderboard(self) -> pl.DataFrame:
        """Each method's scores at each lead, best first."""
        return self.table("leaderboard")

    @cached_property
    def history(self) -> pl.DataFrame:
        """The values as they were read: the rows of history.csv."""
        time = local_time(self._published.config, pl.col("time"))
        return with_ids(self._published, self.table("panel").with_columns(time=time))

    @cached_property
    def exceptions(self) -> pl.DataFrame:
        """The series that need a look, the largest first."""
        return exceptions_table(self._published)

    @cached_property
    def totals(self) -> pl.DataFrame:
        """The rows of totals.csv. There are none unless `totals` was asked for."""
        return totals_file(self._published)

    @cached_property
    def orders(self) -> pl.DataFrame:
        """The rows of orders.csv. There are none unless a lead time, a stock or another key of `orders` was given."""
        return orders_file(self._published)

    def table(self, name: str) -> pl.DataFrame:
        """Any table that the command `export` writes."""
        return pl.concat(backtest_parts(self._published)) if name == "backtest" else self._published.table(name)

    def plot(self, series: Any = None, variable: str | None = None, *, periods: int | None = None) -> Plot:
        """A series' last `periods` of history, its forecast and its 80% band. A notebook shows it.

        `series` is an id, or a tuple with a value for each id column. Default: the one with the largest forecast.
        """
        if periods is not None and periods < 1:
            raise InputError(f"`periods` must be at least 1, and is {periods}.")
        served = series_served(self._published).sort(-pl.col("volume"), *KEY)
        sold = self._published.panels.census.filter(pl.col("variable").is_in(self._published.panels.variables))
        known = pl.concat([served.select(*KEY), sold.select(*KEY).sort(*KEY)])
        if isinstance(series, tuple | list):
            if len(series) != len(self._id_columns):
                raise InputError(f"A series is named by a value for each of: {', '.join(self._id_columns)}.")
            ids = pl.DataFrame([series], schema=list(self._id_columns), orient="row")
            series = ids.select(series_key(self._id_columns)).item()
        for column, wanted in {"variable": variable, "series": series}.items():
            if wanted is not None:
                names, known = distinct(known, column), known.filter(pl.col(column) == str(wanted))
                if known.is_empty():
                    close = get_close_matches(str(wanted), names, n=3) or names.head(3).to_list()
                    raise InputError(f"There is no {column} '{wanted}'. There are, for example, {close}.")
        return series_plot(self._published, known["series"][0], known["variable"][0], periods)

    def save(self, folder: str | Path) -> Path:
        """Write the report, the workbook and the other files of the command `forecast`. Returns the report's path."""
        if address_of(folder):
            raise InputError("`save` takes a local folder. To write to a bucket, give a product the key `output`.")
        product, folder = self._published.product, Path(folder).expanduser().resolve()
        if folder.exists() and not folder.is_dir():
            raise InputError(f"{folder} is a file. `save` takes the folder for the results.")
        refuse_taken(folder, RESULTS)
        write_outputs(Published(replace(product, config=product.config.model_copy(update={"output": str(folder)}))))
        return folder / "report.html"
