"""What a covariate must not be: the truth under another name, or a plan that the history cannot speak to."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from difflib import get_close_matches

import polars as pl

from forecast_assets.core.config.covariates import Role
from forecast_assets.core.errors import InputError
from forecast_assets.core.holidays import region_fault
from forecast_assets.core.tables import distinct
from forecast_assets.intake.covariates.meanings import FAR, LEVELS
from forecast_assets.intake.covariates.prices import refuse_odd_prices, usual_prices
from forecast_assets.intake.covariates.reading import Context, refuse_absent
from forecast_assets.intake.covariates.rows import COVARIATES, GIVEN, as_text, holds_words, shown, where
from forecast_assets.intake.covariates.spans import elsewhere
from forecast_assets.intake.formats.raw import listed, setting
from forecast_assets.intake.layouts.names import QUANTITY, RIVALS, is_level, words_of
from forecast_assets.intake.observations.pooling import said_once
from forecast_assets.intake.observations.quality import counted

_RESULTS = frozenset[str]().union(*QUANTITY, RIVALS, {"profit", "margin", "cogs", "total", "customers", "transactions"})
_INTENTIONS = {"plan", "planned", "forecast", "budget", "target", "expected", "booked", "bookings", "price", "last"}
SEEN = pl.Schema({name: COVARIATES.schema[name] for name in ("name", "value", "label")})
_FEWEST_PAIRS = 12
_SLIGHTEST = 50  # times less than any discount so far: one day of a month is not that, and 0.2 for 20 is
_TIME, _SERIES, _VALUE = pl.col("time"), pl.col("series"), pl.col("value")


def restates(name: str, rows: pl.DataFrame, truth: pl.DataFrame, *, is_planned: bool) -> bool:
    """Whether a column is in proportion to the sales, or is named like a result of them and follows them closely.

    One that has a plan, or is a level such as a temperature, may simply be a very good predictor.
    """
    sales = truth.filter(_VALUE > 0).select("series", "variable", "time", sales="value")
    rows = rows.filter(_VALUE > 0).select(_SERIES.fill_null(sales["series"].first() or ""), "time", "value")
    pairs = sales.join(rows, on=["series", "time"])
    own, theirs = (
        pl.col(each).log() - pl.col(each).log().mean().over("series", "variable") for each in ("value", "sales")
    )
    figures = (
        pairs.with_columns(own=own, theirs=theirs)
        .group_by("variable")
        .agg(
            enough=(pl.len() >= _FEWEST_PAIRS) & (_VALUE.n_unique() > 3) & (pl.col("theirs").std() > 1e-9),
            likeness=pl.corr("own", "theirs").fill_nan(0),
            unexplained=(pl.col("own") - pl.col("theirs")).std() / pl.col("theirs").std(),
        )
    )
    is_result = bool(words_of(name) & _RESULTS) and not words_of(name) & _INTENTIONS
    slack = 0.01 if is_planned or is_level(name) or words_of(name) & _INTENTIONS else 0.4
    is_same = (pl.col("unexplained") < slack) | ((pl.col("likeness") > 0.7) & is_result)
    return bool(figures.select((pl.col("enough") & is_same).any()).item())


def _refuse_truth(name: str, rows: pl.DataFrame, truth: pl.DataFrame) -> None:
    if restates(name, rows, truth, is_planned=rows.filter(GIVEN)["planned"].any()):
        raise InputError(
            f"{rows['file'][0]}, column '{name}': it restates the sales, so it cannot be known ahead, and a backtest "
            f"would read the answer from it. Leave it out, or use {setting('past', name)}."
        )


def refuse_unseen(ahead: pl.DataFrame, history: pl.DataFrame) -> None:
    """Of one known covariate: what the history has nothing like is most likely a slip, and its effect is unknown."""
    labels = history["label"].drop_nulls().unique().sort().to_list()
    if history.height and not holds_words(labels):
        words = [each for each in ahead["label"].drop_nulls().unique() if holds_words([each])]
        for row in ahead.filter(pl.col("label").is_in(words)).head(1).iter_rows(named=True):
            raise InputError(f"{where(row)}: {shown(row)} is not a number, and the history has only numbers there.")
    if labels:
        for row in ahead.filter(~pl.col("label").is_in(labels)).head(1).iter_rows(named=True):
            close = get_close_matches(row["label"].casefold(), [each.casefold() for each in labels], n=1)
            hint = "".join(f" Did you mean '{each}'?" for each in labels if [each.casefold()] == close)
            raise InputError(
                f"{where(row)}: {shown(row)} was never seen in the history, so its effect is unknown.{hint} "
                f"Use the most similar of {listed(labels)}."
            )
    low, high = history.select(low=_VALUE.min(), high=_VALUE.max()).row(0)
    if low is None or low == high == 0:
        return
    is_flag = history["value"].drop_nulls().is_in([0.0, 1.0]).all()
    size, least = (1, 0) if is_flag else (FAR * max(abs(low), abs(high)), low / FAR if low > high / 100 else None)
    if least and ahead.height and elsewhere(ahead["name"][0], history["value"]) is not None:
        least = low / _SLIGHTEST
    is_far = (_VALUE.abs() > size) | (pl.lit(least, pl.Float64) > _VALUE) & (_VALUE != 0)
    for row in ahead.filter(is_far | pl.col("label").is_not_null()).head(1).iter_rows(named=True):
        raise InputError(
            f"{where(row)}: {shown(row)} is like nothing that was seen in the history, which runs from {low:.6g} to "
            f"{high:.6g}. Check the cell and its unit."
        )


def _unlearnable(name: str, ahead: pl.DataFrame, history: pl.DataFrame, *, is_list: bool) -> Iterator[str]:
    values = history["value"].drop_nulls().unique()
    is_constant = len(values) == 1 and not (is_list and values[0] and not words_of(name) & LEVELS)
    if history.is_empty() or (is_constant and not ahead["value"].drop_nulls().is_in([0.0, values[0]]).all()):
        yield f"'{name}' never varies in the history, so its effect cannot be learned, and its plan changes nothing."


def unknown_series(rows: pl.DataFrame, series: pl.Series) -> pl.DataFrame:
    named = distinct(rows, "series").drop_nulls()
    unknown = named.filter(~named.is_in(series.implode()))
    return rows.filter(_SERIES.is_in(unknown.implode())) if len(unknown) else rows.clear()


def refuse_unknown(rows: pl.DataFrame, series: pl.Series) -> None:
    for row in rows.head(1).iter_rows(named=True):
        which = f"'{row['series']}' has" if row["series"] else "its id has"
        close = get_close_matches(row["series"], series.head(10_000).to_list(), n=1)
        raise InputError(
            f"{where(row)}: a plan for an unknown series: {which} no sales."
            + "".join(f" Did you mean '{each}'?" for each in close)
            + f" Correct the id. A new item needs attributes to find its likes by: see {setting('static')}."
        )


def _of_known_series(given: Mapping[str, pl.DataFrame], context: Context, warnings: list[str]) -> pl.Series | None:
    """The series that have no sales and are no new items, if there are any. A new item has attributes and a plan."""
    if not given or (strange := pl.concat(unknown_series(each, context.series) for each in given.values())).is_empty():
        return None
    described = strange.filter(_SERIES != "", role="static")["series"].unique()
    ahead = strange.filter(context.through <= _TIME, role="known")
    lost = unknown_series(ahead, described)
    sales_files = pl.concat(each.filter(~pl.col("planned"), role="known")["file"].unique() for each in given.values())
    refuse_unknown(lost.filter(GIVEN, ~pl.col("file").is_in(sales_files.implode())), context.series)
    if lost.height:
        warnings.append(
            f"No sales, so no forecast: {listed(lost['series'].unique().sort())}. "
            f"A new item is forecast from its likes if it has attributes: see {setting('static')}."
        )
    strange = unknown_series(strange, ahead.filter(_SERIES.is_in(described.implode()))["series"].unique())
    if (gone := strange.filter(context.through > _TIME, "planned")).height:
        count, first = counted(gone.height, "planned value"), where(gone.row(0, named=True))
        warnings.append(f"Left out {count} of series with no sales. See {first}.")
    return strange["series"].unique()


def _extremes(rows: pl.DataFrame) -> pl.DataFrame:
    """A row for each label and for the outermost numbers, which is all that the checks of a plan look at."""
    values = rows["value"].unique().drop_nulls().sort()
    outer = _VALUE.is_in(pl.concat([values.head(2), values.tail(2)]).implode()) | pl.col("label").is_not_null()
    return rows.filter(outer).unique(["value", "label"], keep="first", maintain_order=True)


@dataclass
class Checks:
    """Takes the shards one by one. A plan is held against the history of them all, at the end."""

    context: Context
    archived: pl.DataFrame = field(default_factory=SEEN.to_frame)  # what `seen` gave when the old rows were put away
    warnings: list[list[str]] = field(default_factory=list)  # by shard
    _files: dict[str, str] = field(default_factory=dict)  # of each covariate that has rows
    _given: set[str] = field(default_factory=set)
    _history: dict[str, list[pl.DataFrame]] = field(default_factory=dict)
    _ahead: dict[str, list[pl.DataFrame]] = field(default_factory=dict)
    _stored: set[str] = field(default_factory=set)
    _lists: set[str] = field(default_factory=set)  # that name only some periods, so one value is not all that they have

    def passed(self, given: Mapping[str, pl.DataFrame], truth: pl.DataFrame, stored: pl.DataFrame) -> pl.DataFrame:
        """COVARIATES of the product's series. `stored` adds to the history that they are held against."""
        context, passed = self.context, []
        self.warnings.append([])
        self._stored.update(distinct(stored, "name"))
        strangers = _of_known_series(given, context, self.warnings[-1])
        for name, own in given.items():
            self._files.setdefault(name, own["file"][0])
            own = own if strangers is None else own.filter(~_SERIES.is_in(strangers.implode()).fill_null(False))
            self._check(name, role := context.config.covariates.roles[name], own, truth, stored)
            if role == "in_stock" and own["series"].has_nulls():  # stock is looked up series by series
                general = own.filter(_SERIES.is_null()).drop("series")
                passed.append(general.join(truth.select(_SERIES.unique().sort()), how="cross"))
                own = own.drop_nulls("series")
            passed.append(own)
        return COVARIATES.concat(passed)

    def _check(self, name: str, role: Role, own: pl.DataFrame, truth: pl.DataFrame, stored: pl.DataFrame) -> None:
        if role == "holidays":
            for row in own.unique(["value", "label"], keep="first", maintain_order=True).iter_rows(named=True):
                if fault := region_fault(shown(row).strip("'")):
                    raise InputError(f"{where(row)}: {fault}")
        for row in own.drop_nulls("label").head(1).iter_rows(named=True) if role == "in_stock" else ():
            raise InputError(f"{where(row)}: {shown(row)} is not true, false or a number.")
        if role == "known" or own.is_empty() or own.select(GIVEN.any()).item():
            self._given.add(name)
        if role == "known" and own.height:
            if name not in self._history:  # one shard shows that
                _refuse_truth(name, own, truth)
            is_past, cells = self.context.through > _TIME, ("name", "series", "value", "label")
            both = (own.lazy().filter(is_past), stored.lazy().filter(is_past, name=name))
            past = pl.concat(each.select(cells) for each in both).collect()
            refuse_odd_prices(own.filter(~is_past), usual_prices(past))
            if own.filter(is_past, GIVEN)["time"].n_unique() < truth["time"].n_unique():
                self._lists.add(name)
            self._history.setdefault(name, []).append(_extremes(past.drop("name", "series")))
            self._ahead.setdefault(name, []).append(_extremes(own.filter(~is_past)))

    @property
    def seen(self) -> pl.DataFrame:
        """The extremes of each known covariate's history."""
        parts = (
            _extremes(pl.concat(each)).select(pl.lit(name).alias("name"), pl.all())
            for name, each in self._history.items()
        )
        return pl.concat([self.archived, *parts]).unique(maintain_order=True)

    def conclude(self) -> list[str]:
        """Gives the warnings on the covariates as a whole."""
        refuse_absent(self.context, self._files, self._stored | set(self.archived["name"]))
        for name in self._files.keys() - self._given:
            raise InputError(f"{self._files[name]}, column '{name}': has no values.")
        warnings, seen = [*dict.fromkeys(self.context.warnings), *said_once(self.warnings)], self.seen
        for name, parts in self._ahead.items():
            ahead, history = pl.concat(parts), seen.filter(name=name).drop("name")
            is_text = history["label"].count() > 0
            ahead, history = as_text(ahead, is_text=is_text), as_text(history)
            refuse_unseen(ahead, history)
            warnings += _unlearnable(name, ahead, history, is_list=name in self._lists)
        return warnings
