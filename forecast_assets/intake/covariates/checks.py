"""What a covariate must not be: the truth under another name, or a plan that the history cannot speak to."""

from collections.abc import Iterator
from difflib import get_close_matches

import polars as pl

from forecast_assets.core.errors import InputError
from forecast_assets.core.holidays import region_fault
from forecast_assets.intake.covariates.reading import Context
from forecast_assets.intake.covariates.rows import GIVEN, shown, where
from forecast_assets.intake.formats.raw import listed, setting
from forecast_assets.intake.layouts.names import QUANTITY, RIVALS, is_level, words_of
from forecast_assets.intake.observations.quality import counted

_RESULTS = frozenset[str]().union(*QUANTITY, RIVALS, {"profit", "margin", "cogs", "total", "customers", "transactions"})
_INTENTIONS = {"plan", "planned", "forecast", "budget", "target", "expected", "booked", "bookings", "price", "last"}
_FEWEST_PAIRS = 12
_FAR = 10  # times beyond the history's range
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
    if labels := history["label"].drop_nulls().unique().sort().to_list():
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
    size, least = (1, 0) if is_flag else (_FAR * max(abs(low), abs(high)), low / _FAR if low > high / 100 else None)
    is_far = (_VALUE.abs() > size) | (pl.lit(least, pl.Float64) > _VALUE) & (_VALUE != 0)
    for row in ahead.filter(is_far | pl.col("label").is_not_null()).head(1).iter_rows(named=True):
        raise InputError(
            f"{where(row)}: {shown(row)} is like nothing that was seen in the history, which runs from {low:.6g} to "
            f"{high:.6g}. Check the cell and its unit."
        )


def _unlearnable(name: str, ahead: pl.DataFrame, history: pl.DataFrame) -> Iterator[str]:
    values = history["value"].drop_nulls().unique()
    if history.is_empty() or (len(values) == 1 and not ahead["value"].drop_nulls().is_in([0.0, values[0]]).all()):
        yield f"'{name}' never varies in the history, so its effect cannot be learned, and its plan changes nothing."


def unknown_series(rows: pl.DataFrame, series: pl.Series) -> pl.DataFrame:
    return rows.filter(~_SERIES.is_in(series.implode()))


def refuse_unknown(rows: pl.DataFrame, series: pl.Series) -> None:
    for row in rows.head(1).iter_rows(named=True):
        which = f"'{row['series']}' has" if row["series"] else "its id has"
        close = get_close_matches(row["series"], series.head(10_000).to_list(), n=1)
        raise InputError(
            f"{where(row)}: a plan for an unknown series: {which} no sales."
            + "".join(f" Did you mean '{each}'?" for each in close)
            + f" Correct the id. A new item needs attributes to find its likes by: see {setting('static')}."
        )


def _of_known_series(rows: pl.DataFrame, context: Context) -> pl.DataFrame:
    """A series with no sales is a new item if it has attributes and a plan."""
    strange = unknown_series(rows, context.series)
    described = strange.filter(_SERIES != "", role="static")["series"].unique()
    ahead = strange.filter(context.through <= _TIME, role="known")
    lost = unknown_series(ahead, described)
    sales_files = rows.filter(~pl.col("planned"), role="known")["file"].unique()
    refuse_unknown(lost.filter(GIVEN, ~pl.col("file").is_in(sales_files.implode())), context.series)
    if lost.height:
        context.warnings.append(
            f"No sales, so no forecast: {listed(lost['series'].unique().sort())}. "
            f"A new item is forecast from its likes if it has attributes: see {setting('static')}."
        )
    new = ahead.filter(_SERIES.is_in(described.implode()))["series"].unique()
    gone = unknown_series(strange, new).filter(context.through > _TIME, "planned")
    if gone.height:
        count, first = counted(gone.height, "planned value"), where(gone.row(0, named=True))
        context.warnings.append(f"Left out {count} of series with no sales. See {first}.")
    return rows.filter(_SERIES.is_in(pl.concat([context.series, new]).implode()).fill_null(True))


def checked(rows: pl.DataFrame, truth: pl.DataFrame, stored: pl.DataFrame, context: Context) -> pl.DataFrame:
    """The rows that belong to the product's series. `stored` adds to the history that they are held against."""
    rows = _of_known_series(rows, context)
    for (name, role), own in rows.partition_by("name", "role", as_dict=True).items():
        if role == "holidays":
            for row in own.unique(["value", "label"], keep="first", maintain_order=True).iter_rows(named=True):
                if fault := region_fault(shown(row).strip("'")):
                    raise InputError(f"{where(row)}: {fault}")
        for row in own.drop_nulls("label").head(role == "in_stock").iter_rows(named=True):
            raise InputError(f"{where(row)}: {shown(row)} is not true, false or a number.")
        if role == "known":
            _refuse_truth(name, own, truth)
            past = pl.concat([own.select(stored.columns), stored.filter(name=name)])
            history, ahead = past.filter(GIVEN, context.through > _TIME), own.filter(context.through <= _TIME)
            refuse_unseen(ahead, history)
            context.warnings += _unlearnable(name, ahead, history)
        elif own.filter(GIVEN).is_empty():
            raise InputError(f"{own['file'][0]}, column '{name}': has no values.")
    is_general = (pl.col("role") == "in_stock") & _SERIES.is_null()  # stock is looked up series by series
    each = rows.filter(is_general).drop("series").join(context.series.to_frame("series"), how="cross")
    return pl.concat([each.select(rows.columns), rows.filter(~is_general)])
