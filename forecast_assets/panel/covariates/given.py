"""All of a product's covariates, and what its models are given of them at an origin."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property
from importlib.metadata import version

import numpy as np
import polars as pl
from numpy.typing import NDArray

from forecast_assets.core.config import ProductConfig
from forecast_assets.core.holidays import region_fault
from forecast_assets.intake.covariates.meanings import is_discount, is_price
from forecast_assets.intake.covariates.rows import COVARIATES
from forecast_assets.intake.layouts.names import words_of
from forecast_assets.methods.base import Array, History, Mask
from forecast_assets.panel.covariates.closing import closed_by
from forecast_assets.panel.covariates.gaps import Filled, filled, filled_as_set
from forecast_assets.panel.covariates.holidays import NAME, holiday_covariates
from forecast_assets.panel.covariates.vintages import CovariateGrid, Vintages
from forecast_assets.panel.crossed import Crossed
from forecast_assets.panel.packed import Packed
from forecast_assets.panel.shape.engine import Shape
from forecast_assets.panel.shape.states import PeriodState, Stated
from forecast_assets.panel.truth import Cells, Truth

_FILLING = 3  # the version of what models get in gaps and for paid prices: folds of another are forecast anew


@dataclass(frozen=True)
class Frame:
    """The rows and columns of an origin's history."""

    as_of: datetime
    series: pl.Series
    sales: Array  # as recorded
    first: int
    end: int
    columns: Cells  # of each period from `first` through the horizon
    edges: NDArray[np.datetime64]  # of the columns, on the local clock
    new: pl.DataFrame  # the new items among the series


@dataclass
class Given:
    launches: Cells  # the column in which each new item starts; 0 for other series
    known: dict[str, Array] = field(default_factory=dict)
    past: dict[str, Array] = field(default_factory=dict)
    static: dict[str, Array] = field(default_factory=dict)
    categories: dict[str, tuple[str, ...]] = field(default_factory=dict)
    plans: dict[str, Filled] = field(default_factory=dict)
    out_of_stock: Mask | None = None

    def added_to(self, history: History) -> History:
        return replace(history, known=self.known, past=self.past, static=self.static, categories=self.categories)

    def state(self, stated: Stated, sales: Array) -> Stated:
        """Add launches, closed periods and stock-outs. Where columns account for those, none is guessed."""
        if self.launches.any():
            stated.states[np.arange(stated.states.shape[1]) < self.launches[:, None]] = PeriodState.NOT_LAUNCHED
        width, is_free = sales.shape[1], stated.states == PeriodState.LIVE
        if self.out_of_stock is not None:
            stated.states[:, :width][self.out_of_stock & is_free[:, :width]] = PeriodState.STOCK_OUT
            stated.detect[:, PeriodState.STOCK_OUT] = False
        if numbers := {name: values for name, values in self.known.items() if name not in self.categories}:
            closed = closed_by(numbers, sales)
            stated.states[closed & is_free] = PeriodState.CLOSED
            for plan in (plan for name, plan in self.plans.items() if "open" in words_of(name)):
                unsold = ~(np.abs(sales) > 0) & np.logical_or.accumulate(np.abs(sales) > 0, axis=1)
                explains = (closed[:, :width] & unsold).sum(axis=1) > 0.9 * (unsold & ~np.isnan(sales)).sum(axis=1)
                stated.detect[explains & ~plan.assumed[:, width:].any(axis=1), PeriodState.CLOSED] = False
        return replace(stated, planned=tuple(self.known.values()))

    def explain(self, shape: Shape, sales: Array) -> None:
        """A peak is no one-off order if a known covariate was out of the ordinary then. A new item has not ended."""
        shape.ended[self.launches > 0] = False
        row, column = np.nonzero(shape.states == PeriodState.ONE_OFF)
        rows, place = np.unique(row, return_inverse=True)
        is_explained = np.zeros(len(row), bool)
        for values in self.known.values() if len(row) else ():
            past, then = values[rows, : sales.shape[1]], values[row, column]
            low, usual, high = np.quantile(past, [0.1, 0.5, 0.9], axis=1, method="lower")
            is_steady = (past == usual[:, None]).mean(axis=1) >= 0.5
            is_explained |= np.where(is_steady[place], then != usual[place], (then < low[place]) | (then > high[place]))
        row, column = row[is_explained], column[is_explained]
        shape.states[row, column], shape.values[row, column] = PeriodState.LIVE, sales[row, column]


@dataclass(frozen=True)
class PanelCovariates:
    config: ProductConfig
    read: Callable[[], Packed]  # COVARIATES
    dated: Mapping[str, datetime] | None = None  # of a shard: from when each has plans on record, in any shard

    def __bool__(self) -> bool:
        return bool(self.config.covariates.roles)

    @cached_property
    def columns(self) -> list[Vintages]:
        columns, everything = [], self.read() if self else Packed(COVARIATES.empty())
        for name, role in self.config.covariates.roles.items():
            own = everything.named("name", name)
            own = replace(own, rows=own.rows.filter(role=role))
            is_elsewhere = self.dated is not None and (role != "holidays" or region_fault(name))  # in another shard
            if own.rows.height or own.runs.height or is_elsewhere:
                columns.append(Vintages(self.config, name, own, (self.dated or {}).get(name)))
        return columns

    @cached_property
    def _planned(self) -> dict[str, Vintages]:
        """Of each known price and discount, the rows that are from a plan."""
        names = [name for name in self.config.covariates.known if is_price(name) or is_discount(name)]
        rows = self.read().rows.filter("planned", role="known") if names else COVARIATES.empty()
        return {name: Vintages(self.config, name, Packed(rows.filter(name=name))) for name in names}

    def __getstate__(self) -> dict[str, object]:
        """A worker gets the columns, since it may not reach the store."""
        return {"config": self.config, "columns": self.columns, "_planned": self._planned}

    def of_role(self, role: str) -> list[Vintages]:
        is_named = role in self.config.covariates.roles.values()
        return [column for column in self.columns if column.role == role] if is_named else []

    def digest(self, as_of: datetime, end: int) -> list[object]:
        """Identifies all that an origin sees whose history stops before period `end`."""
        calendar = [version("holidays")] if self.config.covariates.holidays else []
        filling = [_FILLING] if self.of_role("known") or self.of_role("past") else []
        return [*(column.digest(as_of, end) for column in self.columns), *calendar, *filling]

    @cached_property
    def _stock(self) -> list[Truth]:
        rows = (each.stock.drop_nulls("series") for each in self.of_role("in_stock") if each.stock is not None)
        dated = (each.with_columns(known_at=pl.coalesce("known_at", "time")) for each in rows if each.height)
        return [Truth(self.config, "", Packed(each.sort("series", "time", "known_at")), None) for each in dated]

    def scored(self, cases: pl.DataFrame | Crossed, truth: Array, as_of: datetime) -> Array:
        """Sales that ran out of stock are only a lower bound on demand, so no forecast is scored on them."""
        for stock in self._stock:
            truth = np.where(stock.at(stock.locate(cases), as_of) == 0, np.nan, truth)
        return truth

    def new_items(self, as_of: datetime, end: int, sellers: pl.Series) -> pl.DataFrame:
        """Each `series` with attributes and a plan that is none of the sellers, and its `first` planned period."""
        plans = [pl.DataFrame(schema={"series": pl.String, "first": pl.Int64})]
        if not self.of_role("static"):
            return plans[0]
        plans += (column.first_planned(as_of, end) for column in self.of_role("known"))
        described = pl.concat([sellers.clear(), *(column.series for column in self.of_role("static"))])
        is_new = pl.col("series").is_in(described.implode()) & ~pl.col("series").is_in(sellers.implode())
        return pl.concat(plans).filter(is_new).group_by("series").min().sort("series")

    def _groupings(self, frame: Frame) -> Iterator[Cells]:
        """Each series' group: the whole panel, then by each part of the id and by each attribute."""
        parts = frame.series.cast(pl.String).str.split(" | ").list
        keys = [parts.get(place, null_on_oob=True).rank("dense") for place in range(parts.len().to_numpy().max())]
        for column in self.of_role("static"):
            grid = column.grid(frame.as_of, frame.series, frame.first, frame.end, np.zeros(1, np.int64))
            keys.append(pl.Series(grid.values[:, 0]))
        yield np.zeros(len(frame.series), np.int64)
        codes = (np.unique(key, return_inverse=True)[1] for key in keys)
        yield from (each for each in codes if 0 < each.max() < len(each) - 1)

    def at(self, frame: Frame) -> Given:
        given = Given(np.zeros(count := len(frame.series), np.int64))
        given.launches[frame.series.search_sorted(frame.new["series"])] = frame.columns[
            frame.new["first"] - frame.first
        ]
        codes = [name for name in self.config.covariates.holidays if name not in {each.name for each in self.columns}]
        regions, amounts = [tuple(codes)] * count, dict[str, CovariateGrid]()
        for column in self.columns:
            name, is_timed = column.name, column.role not in ("static", "holidays")
            periods = (len(frame.columns) if column.role == "known" else frame.end - frame.first) if is_timed else 1
            places = frame.columns[:periods] * is_timed
            grid = column.grid(frame.as_of, frame.series, frame.first, frame.end, places)
            values, labels = np.broadcast_to(grid.values, (count, grid.values.shape[1])), grid.labels
            if column.role == "holidays":
                own = (() if np.isnan(code) else (labels[int(code)],) for code in values[:, 0])
                regions = [before + more for before, more in zip(regions, own, strict=True)]
                continue
            if column.role == "in_stock":
                given.out_of_stock = (values == 0) | (False if given.out_of_stock is None else given.out_of_stock)
            elif column.role == "static":
                given.static[name] = values[:, 0]
            elif name in self._planned and not labels:
                given.known[name], amounts[name] = values, grid
            else:
                whole = filled(name, grid, frame.sales, self._groupings(frame))
                getattr(given, column.role)[name], labels = np.broadcast_to(whole.values, values.shape), whole.labels
                given.plans |= {name: whole} if column.role == "known" else {}
            given.categories |= {name: labels} if labels else {}
        for name in sorted(amounts, key=is_price):  # after the promotions and discounts that explain them
            planned = self._planned[name].grid(frame.as_of, frame.series, frame.first, frame.end, frame.columns).values
            whole = filled_as_set(name, amounts[name], planned, given.plans, frame.sales, self._groupings(frame))
            given.plans[name], given.known[name] = whole, np.broadcast_to(whole.values, given.known[name].shape)
        given.plans = {name: given.plans[name] for name in given.known}
        if self.config.covariates.holidays and count:
            days, given.categories[NAME] = holiday_covariates(regions, frame.edges)
            given.known |= {name: np.broadcast_to(each, (count, each.shape[1])) for name, each in days.items()}
        return given
