"""From a sheet of text cells to a table: find the header, and count every row that is not data.

A row is left out only on evidence in the row itself, and always with a reason, so nothing disappears unreported.
"""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise, takewhile
from pathlib import Path
from unicodedata import normalize

import polars as pl

from forecast_assets.core.errors import InputError
from forecast_assets.intake.formats.headers import read_header
from forecast_assets.intake.formats.raw import EXAMPLES, RawTable, Skipped, folded, listed, setting

TOTAL_WORDS = (
    r"(?:grand |sub-? ?)?(?:totals?|totale|totaal|totalt|sum|summe|gesamt|gesamtsumme|gesamtergebnis|somme|suma)"
)
TOTAL_LABEL = rf"(?i)\b{TOTAL_WORDS}\b|^all\b"  # a series' name that may stand for the sum of others
_TOTAL = rf"(?i)^(?:{TOTAL_WORDS}(?: general| général)?|average|avg\.?|mittelwert|durchschnitt)\s*:?$"
_PERIOD = r"(?:(?:fy ?)?(?:19|20)\d\d|q(?:tr)? ?[1-4])"
_PERIOD_TOTAL = rf"(?i)^(?:{_PERIOD} {TOTAL_WORDS}|{TOTAL_WORDS} {_PERIOD})$"
_AMOUNT = r"^[-+−(]?\p{Sc}?\s?[\d.,'’\s]*\p{Sc}?[)%-]?$"
HEAD = 200  # the rows in which a header is looked for
_ROW = "row"


def column_names(header: Sequence[str]) -> list[str]:
    names: list[str] = []
    taken: set[str] = set()
    for place, cell in enumerate(header, 1):
        name = " ".join(normalize("NFC", cell).split()) or f"column {place}"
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
        last=pl.coalesce(cells[::-1]),
        repeats=pl.all_horizontal(pl.col(column).eq_missing(text) for column, text in header.items()),
    ).with_columns(labelled=pl.col("first").str.contains(_TOTAL).fill_null(False))
    words = body.filter(rows["labelled"]).select(pl.sum_horizontal(~cell.str.contains(_AMOUNT) for cell in cells))
    amounts_only = rows["labelled"].clone().scatter(rows["labelled"].arg_true(), words.to_series() == 1)
    filled, first = pl.col("filled"), pl.col("first")
    # A series that is called Total fills its rows, and has many of them.
    is_total = pl.lit(amounts_only) & ((filled < filled.max()) | pl.when("labelled").then(first).is_unique())
    # Under a broad table, a legend has two cells: a sign and its meaning.
    is_legend = (filled == 2) & (len(cells) > 5) & pl.col("last").str.contains(r"^\p{L}{3}\D*$")
    is_last = ((filled > 1) & ~is_legend).cum_sum(reverse=True) == 0
    is_remark = (filled == 1) & ((is_last & first.str.contains(r"\p{L}{3}")) | first.str.starts_with("# "))
    is_note = is_remark | (is_legend & is_last)
    return rows.select(
        pl.when((filled == 0) | ((filled == 1) & ~first.str.contains(r"[\p{L}\p{N}]")))
        .then(pl.lit("empty row"))
        .when("repeats")
        .then(pl.lit("repeated header"))
        .when(is_total | first.str.contains(_PERIOD_TOTAL))
        .then(pl.lit("totals row"))
        .when(is_note)
        .then(pl.lit("note"))
    ).to_series()


def _merged_columns(cells: pl.DataFrame) -> list[str]:
    """The first columns, if they name each group on its first row only, as merged cells and pivot tables do.

    Each name then stands once, and the next column tells a group's rows apart by labels that recur in other groups.
    """
    if cells.width < 3 or cells.height < 4 or cells[0, 0] is None or cells[:, 0].null_count() < 0.4 * cells.height:
        return []
    cells = cells.filter(~pl.coalesce(cells.columns).str.contains(rf"(?i)\b{TOTAL_WORDS}\b"))
    groups = list(takewhile(lambda name: cells[name].has_nulls(), cells.columns))
    if not groups or len(groups) > cells.width - 2 or None in cells.row(0)[: len(groups)]:
        return []
    names, labels = cells[groups[0]].drop_nulls(), cells[:, len(groups)]
    nests = not any((cells[outer].is_not_null() & cells[inner].is_null()).any() for outer, inner in pairwise(groups))
    recurs = len(names) == 1 or labels.n_unique() <= 0.75 * len(labels)
    keys = cells.select(pl.col(groups).forward_fill(), labels)
    return groups if nests and recurs and names.is_unique().all() and keys.n_unique() == keys.height else []


def table_from_grid(grid: pl.DataFrame, name: str) -> tuple[RawTable, list[int]]:
    """The table in a grid of text, and the places of its columns in the grid.

    In the grid an empty cell is "" and a cell past the end of its row is null.
    """
    grid = grid.select(pl.all().str.strip_chars())
    head = grid.head(HEAD).rows()
    if (header := read_header(head)) is None:
        if not any(any(row) for row in head):
            raise InputError(f"{name}: the file is empty.")
        raise InputError(
            f"{name}: found no header row with two or more columns. "
            f"If the file has one, name its separator with {setting('separator')}."
        )
    columns, main, top = grid.columns, head[header.main], header.rows.start
    body = grid.with_row_index(_ROW, offset=1).slice(header.rows.stop)
    _refuse_spill(
        body, [column for at, column in enumerate(columns) if main[at] is None and not header.names[at]], name
    )
    body = body.with_columns(pl.col(columns).replace("", None))
    counts = body.select(columns).count().row(0)
    places = [place for place, count in enumerate(counts) if header.names[place] or count]
    reasons = _reasons(body, {columns[place]: main[place] or None for place in places})
    left_out = pl.DataFrame({"reason": reasons, _ROW: body[_ROW]}).drop_nulls()
    skipped = [Skipped("above the header", top, tuple(range(1, top + 1))[:EXAMPLES])] if top else []
    if further := [at + 1 for at in header.rows if at != header.main]:
        skipped.append(Skipped("part of the header", len(further), tuple(further[:EXAMPLES])))
    for (reason,), rows in left_out.group_by("reason", maintain_order=True):
        skipped.append(Skipped(str(reason), rows.height, tuple(rows[_ROW].head(EXAMPLES))))
    body = body.filter(reasons.is_null())
    names = column_names(header.names)
    cells = pl.DataFrame([body[columns[place]].alias(names[place]) for place in places])
    merged = _merged_columns(cells)
    table = RawTable(
        name,
        cells.with_columns(cells[column].forward_fill() for column in merged),
        body[_ROW],
        skipped=tuple(skipped),
        notes=(f"{Path(name).name}: a blank in {listed(merged)} is read as the cell above it.",) if merged else (),
        repeated=frozenset(folded(text) for text, count in Counter(header.names).items() if text and count > 1),
        measures={names[place]: measure for place, measure in header.measures.items()},
    )
    return table, places
