"""Covariates as rows of one shape, whichever table they came from: one value per name, series, period and vintage."""

from collections.abc import Collection

import polars as pl

from forecast_assets.core.calendar import INSTANT, Calendar
from forecast_assets.core.config.covariates import Role
from forecast_assets.core.errors import InputError
from forecast_assets.core.tables import Table, may_repeat
from forecast_assets.intake.periods.vintages import per_distinct
from forecast_assets.intake.spelling.ids import id_text
from forecast_assets.intake.spelling.numbers import NULL_TOKENS, is_number

COVARIATES = Table(
    "covariates",
    "Each covariate's values, as planned and as they turned out. A changed plan is a further row.",
    {
        "name": (pl.String, "The covariate's column."),
        "role": (pl.String, "known, past, static, holidays or in_stock."),
        "series": (pl.String, "The series; null for all of them."),
        "time": (INSTANT, "The start of the period; null for an attribute of the series."),
        "value": (pl.Float64, "The number. With a null label too, the cell is blank or was taken out of the plan."),
        "label": (pl.String, "The text, for a covariate that is text."),
        "planned": (pl.Boolean, "Whether it is from a plan, and not from a row of sales."),
        "known_at": (INSTANT, "When it became known; null for in time for every forecast that may use it."),
        "stated_at": (INSTANT, "The `known_at` that the file gave."),
    },
)
CELL = ("name", "series", "time", "planned")
GIVEN = pl.col("value").is_not_null() | pl.col("label").is_not_null()
UNTIMED: tuple[Role, ...] = ("static", "holidays")
_YES, _NO = ("true", "yes", "y", "t", "x", "ja", "wahr", "on"), ("false", "no", "n", "f", "nein", "falsch", "off")
_PERCENTAGE = r"^([-+]?\d+([.,]\d+)?\s*%|0)$"
_ANSWERS = dict.fromkeys((*_YES, "1"), 1.0) | dict.fromkeys((*_NO, "0"), 0.0)


def where(row: dict[str, object]) -> str:
    return f"{row['file']}, column '{row['name']}', row {row['row']}"


def shown(row: dict[str, object]) -> str:
    return f"{row['value']:.10g}" if row["label"] is None else f"'{row['label']}'"


def as_cells(column: pl.Series, role: Role, elsewhere: Collection[str] = ()) -> pl.DataFrame:
    """`value` and `label`. Yes and no are 1 and 0, unless it has other words, if only `elsewhere` in the files.

    20% is 0.2, as in a workbook. Stock is 1 where there is some.
    """
    value, label = pl.repeat(None, len(column), dtype=pl.Float64, eager=True), column.clear(len(column)).cast(str)
    if column.dtype != pl.String:
        value = column.cast(pl.Float64)
    else:
        texts = pl.Series([*column.drop_nulls().unique(), *elsewhere], dtype=pl.String)
        answers = texts.filter(~texts.str.contains(NULL_TOKENS))
        if role != "holidays" and answers.str.to_lowercase().is_in(list(_ANSWERS)).all():
            value = column.str.to_lowercase().replace_strict(_ANSWERS, default=None, return_dtype=pl.Float64)
        elif answers.str.contains(_PERCENTAGE).all() and len(answers):
            value = column.str.replace(r"\s*%", "").str.replace(",", ".").cast(pl.Float64, strict=False) / 100
        else:
            label = column.set(column.str.contains(r"(?i)^(#?n/a|nan|null|-*)$").fill_null(False), None)
    return pl.DataFrame({"value": (value > 0).cast(pl.Float64) if role == "in_stock" else value, "label": label})


def holds_words(texts: Collection[str]) -> bool:
    given = pl.Series(list(texts), dtype=pl.String)
    return not all(map(is_number, given.filter(~given.str.contains(NULL_TOKENS))))


def as_text(rows: pl.DataFrame, *, is_text: bool = False) -> pl.DataFrame:
    """One covariate's rows. Where some are text, so are the numbers among them, as 0 is beside a and b."""
    if not (is_text or rows["label"].count()) or rows["value"].count() == 0:
        return rows
    numbers = id_text(rows["value"]).replace("", None)
    return rows.with_columns(label=pl.coalesce("label", numbers), value=pl.lit(None, pl.Float64))


def refuse_two_values(rows: pl.DataFrame, calendar: Calendar) -> None:
    """`rows` are one covariate's, at their own stamps."""
    key = ["series", "time", "stated_at"]
    distinct = rows.filter(GIVEN).unique([*key, "value", "label"], keep="first", maintain_order=True)
    if (twice := distinct.filter(pl.len().over(key) > 1)).is_empty():
        return
    one, other = twice.join(twice.head(1), on=key, how="semi", nulls_equal=True).head(2).iter_rows(named=True)
    what = " ".join(filter(None, (one["series"] and f"of '{one['series']}'", _on(one["time"], calendar))))
    advice = "Keep one, or add a column known_at that says when each was planned."
    if one["role"] in UNTIMED:
        advice = "An attribute has one value for each series. One that changes is `known` or `past`."
    raise InputError(
        f"{where(other)}: two values {what or 'for all series'}: {shown(other)} here, "
        f"and {shown(one)} in {one['file']}, row {one['row']}. {advice}"
    )


def _on(time: object, calendar: Calendar) -> str | None:
    return None if time is None else f"for {calendar.date_at(time)}"  # type: ignore[arg-type]


def per_period(rows: pl.DataFrame, calendar: Calendar, role: Role) -> pl.DataFrame:
    """A period has the mean of its numbers, the commonest of its labels, and stock only if it never ran out."""
    key = ["series", "time", "planned", "stated_at"]
    if role not in UNTIMED:
        rows = rows.with_columns(time=per_distinct(rows["time"], lambda time: calendar.start(calendar.index(time))))
    if not may_repeat(rows.select(key).cast({"series": pl.Categorical})):
        return rows
    value, label = pl.col("value"), pl.col("label")
    is_one = value.min() == value.max()  # a mean of equal prices can differ from them in its last digit
    number = value.min() if role == "in_stock" else pl.when(is_one).then(value.min()).otherwise(value.sort().mean())
    text = label.drop_nulls().mode().min() if rows["label"].count() else label.first()
    merged = rows.group_by(key, maintain_order=True).agg(pl.exclude("value", "label").first(), value=number, label=text)
    return merged.select(rows.columns)
