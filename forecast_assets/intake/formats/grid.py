"""From a sheet of text cells to a table: find the header, and count every row that is not data.

A row is left out only on evidence in the row itself, and always with a reason, so nothing disappears unreported.
"""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from unicodedata import normalize

import polars as pl

from forecast_assets.core.errors import InputError
from forecast_assets.intake.formats.raw import EXAMPLES, RawTable, Skipped, folded, setting

TOTAL_WORDS = (
    r"(?:grand |sub-? ?)?(?:totals?|totale|totaal|totalt|sum|summe|gesamt|gesamtsumme|gesamtergebnis|somme|suma)"
)
TOTAL_LABEL = rf"(?i)\b{TOTAL_WORDS}\b|^all\b"  # a series' name that may stand for the sum of others
_TOTAL = rf"(?i)^{TOTAL_WORDS}(?: general| général)?\s*:?$"
_AMOUNT = r"^[-+−(]?\p{Sc}?\s?[\d.,'’\s]*\p{Sc}?[)%-]?$"
_HEAD = 200
_ROW = "row"

Row = Sequence[str | None]


def _is_label(row: Row) -> bool:
    """Whether a row starts like `Exported:` or `# comment`."""
    first = next(cell for cell in row if cell)
    return first.endswith(":") or first.startswith("# ")


def _has_digits(row: Row) -> bool:
    return any(cell and cell[0].isdigit() for cell in row)


def header_of(head: Sequence[Row]) -> int | None:
    """The position of the first row that has a name for the columns in use. One may be unnamed, as an index is."""
    filled = {at: {place for place, cell in enumerate(row) if cell} for at, row in enumerate(head)}
    filled = {at: places for at, places in filled.items() if len(places) > 1 and not _is_label(head[at])}
    uses = Counter(place for places in filled.values() for place in places)
    in_use = {place for place, count in uses.items() if 2 * count > len(filled)}
    may_be_unnamed = {min(in_use)} if len(in_use) > 2 else set()
    candidates = [at for at, places in filled.items() if in_use - may_be_unnamed <= places]
    for at, following in pairwise(candidates):
        stands_apart = any(not any(row) for row in head[at:following]) and not _has_digits(head[following])
        if not stands_apart or head[at] == head[following]:
            return at
    return candidates[-1] if candidates else None


def _names(header: Row) -> list[str]:
    names: list[str] = []
    taken: set[str] = set()
    for place, cell in enumerate(header, 1):
        name = " ".join(normalize("NFC", cell or "").split()) or f"column {place}"
        names.append(f"{name} (column {place})" if name in taken else name)
        taken.add(name)
    return names


def _refuse_spill(body: pl.DataFrame, beyond: Sequence[str], name: str) -> None:
    spilled = body.filter(pl.any_horizontal(False, *(pl.col(column) != "" for column in beyond)))
    if spilled.height:
        raise InputError(
            f"{name}, row {spilled[_ROW][0]}: the row has more cells than the header. Put quotes around a value that "
            f"contains the separator, or name the right separator with {setting('separator')}."
        )


def _reasons(body: pl.DataFrame, header: dict[str, str | None]) -> pl.Series:
    """Why each row below the header is not data; null where it is."""
    cells = [pl.col(column) for column in header]
    rows = body.select(
        filled=pl.sum_horizontal(cell.is_not_null() for cell in cells),
        first=pl.coalesce(cells),
        repeats=pl.all_horizontal(pl.col(column).eq_missing(text) for column, text in header.items()),
    ).with_columns(labelled=pl.col("first").str.contains(_TOTAL).fill_null(False))
    words = body.filter(rows["labelled"]).select(pl.sum_horizontal(~cell.str.contains(_AMOUNT) for cell in cells))
    amounts_only = rows["labelled"].clone().scatter(rows["labelled"].arg_true(), words.to_series() == 1)
    filled, first = pl.col("filled"), pl.col("first")
    # A series that is called Total fills its rows, and has many of them.
    is_total = pl.lit(amounts_only) & ((filled < filled.max()) | (pl.col("labelled").sum() == 1))
    is_last = (filled > 1).cum_sum(reverse=True) == 0
    is_note = (filled == 1) & ((is_last & first.str.contains(r"\p{L}{3}")) | first.str.starts_with("# "))
    return rows.select(
        pl.when(filled == 0)
        .then(pl.lit("empty row"))
        .when("repeats")
        .then(pl.lit("repeated header"))
        .when(is_total)
        .then(pl.lit("totals row"))
        .when(is_note)
        .then(pl.lit("note"))
    ).to_series()


def table_from_grid(grid: pl.DataFrame, name: str) -> tuple[RawTable, list[int]]:
    """The table in a grid of text, and the places of its columns in the grid.

    In the grid an empty cell is "" and a cell past the end of its row is null.
    """
    grid = grid.select(pl.all().str.strip_chars())
    head = grid.head(_HEAD).rows()
    at = header_of(head)
    if at is None:
        if not any(any(row) for row in head):
            raise InputError(f"{name}: the file is empty.")
        raise InputError(
            f"{name}: found no header row with two or more columns. "
            f"If the file has one, name its separator with {setting('separator')}."
        )
    header = dict(zip(grid.columns, head[at], strict=True))
    body = grid.with_row_index(_ROW, offset=1).slice(at + 1)
    _refuse_spill(body, [column for column, text in header.items() if text is None], name)
    body = body.with_columns(pl.col(grid.columns).replace("", None))
    places = [place for place, column in enumerate(header) if header[column] or body[column].count()]
    used = {grid.columns[place]: head[at][place] or None for place in places}
    reasons = _reasons(body, used)
    left_out = pl.DataFrame({"reason": reasons, _ROW: body[_ROW]}).drop_nulls()
    skipped = [Skipped("above the header", at, tuple(range(1, at + 1))[:EXAMPLES])] if at else []
    for (reason,), rows in left_out.group_by("reason", maintain_order=True):
        skipped.append(Skipped(str(reason), rows.height, tuple(rows[_ROW].head(EXAMPLES))))
    body = body.filter(reasons.is_null())
    names = _names(head[at])
    counts = Counter(text for text in used.values() if text)
    table = RawTable(
        name,
        body.select(pl.col(grid.columns[place]).alias(names[place]) for place in places),
        body[_ROW],
        skipped=tuple(skipped),
        repeated=frozenset(folded(text) for text, count in counts.items() if count > 1),
    )
    return table, places
