"""Series keys. Different ids never share a key, and an id is the same whether it was stored as text or as a number."""

from collections.abc import Sequence

import polars as pl

from forecast_assets.core.errors import InputError
from forecast_assets.intake.formats.raw import NUMBER_CELL, RawTable

TOTAL = "total"
_JOINT = " | "
_INVISIBLE = rf"[\x00\u200b\ufeff{NUMBER_CELL}]"
_OTHER_SPACE = r"[\t\r\n\u00a0\u202f]+"


def id_text(column: pl.Series) -> pl.Series:
    """A column as trimmed text. A blank is "", and 123, 123.0 and "123.0" are all "123", but "00123" stays."""
    distinct = column.unique()
    if column.dtype.is_float():
        whole = distinct.cast(pl.Int64, strict=False)
        text = whole.cast(pl.String).zip_with((whole == distinct).fill_null(False), distinct.fill_nan(None).cast(str))
    else:
        text = distinct.cast(pl.String).str.replace_all(_INVISIBLE, "").str.normalize("NFC")
        text = text.str.replace_all(_OTHER_SPACE, " ").str.strip_chars()
        # Only when the whole column is spelled so, as pandas writes integers with blanks: 1.0 beside 1.1 is a name.
        if text.filter(text != "").str.contains(r"^-?\d+\.0$").all():
            text = text.str.strip_suffix(".0")
    text = text.fill_null("")
    if column.dtype == pl.String and text.equals(distinct):
        return column
    return column.replace_strict(distinct, text, return_dtype=pl.String)


def id_cells(table: RawTable, column: str) -> pl.Series:
    cells = table.frame[column]
    if cells.dtype.is_nested() or cells.dtype in (pl.Binary, pl.Object, pl.Duration):
        raise InputError(f"{table.at(column)}: holds {cells.dtype}, which cannot name a series. Use text or numbers.")
    return cells


def parse_ids(table: RawTable, column: str) -> pl.Series:
    return id_text(id_cells(table, column))


def series_key(id_columns: Sequence[str]) -> pl.Expr:
    r"""The id values joined by " | ". Where there are several, a | or \ inside one is escaped with \."""
    parts = [pl.col(name).map_batches(id_text, return_dtype=pl.String) for name in id_columns]
    if len(parts) < 2:
        return (parts[0] if parts else pl.lit(TOTAL)).alias("series")
    escaped = (part.str.replace_many(["\\", "|"], ["\\\\", "\\|"]) for part in parts)
    return pl.concat_str(escaped, separator=_JOINT).alias("series")


def split_keys(keys: pl.Series, id_columns: Sequence[str]) -> pl.DataFrame:
    """The inverse of `series_key`: `series`, and each id column. Beside others, an id called series is `series_id`."""
    frame = keys.cast(pl.String).to_frame("series")
    key = pl.col("series")
    if len(id_columns) < 2:
        return frame.with_columns(key.alias(name) for name in id_columns)
    parts = (key + _JOINT).str.extract_all(r"(?s)(?:\\.|[^\\|])*\| ")
    return frame.with_columns(
        parts.list.get(place)
        .str.strip_suffix(_JOINT)
        .str.replace_all(r"\\(.)", "$1")
        .alias("series_id" if name == "series" else name)
        for place, name in enumerate(id_columns)
    )
