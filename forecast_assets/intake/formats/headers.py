"""Which rows of a sheet are its header, and what they call each column. A row of data is never part of it."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise

from forecast_assets.intake.spelling.dates import grain_of, parts_in, periods_in, read_part
from forecast_assets.intake.spelling.numbers import is_null, is_number

Row = Sequence[str | None]

_SAMPLE = 12  # rows
_JOINT = " / "
_PLANS = re.compile(r"(?i)(budget|forecast|fcst|plan|target|projection|projected|prognose)(s|ed|ned)?")
_METADATA = re.compile(r"(?i)\b(units?|type|id|code|series|frequency|measure|einheit)\b")
_CORNERS = ("time", "date", "period", "year", "month")


@dataclass(frozen=True)
class Header:
    rows: range
    main: int  # the row that names the most columns. The others group or describe them.
    names: list[str]  # "" where there is none
    measures: dict[int, tuple[str, str]]  # by place, where each period heads several columns: it, and their own name


def _is_label(row: Row) -> bool:
    """Whether a row starts like `Exported:` or `# comment`."""
    first = next((cell for cell in row if cell), "")
    return first.endswith(":") or first.startswith("# ")


def _has_digits(row: Row) -> bool:
    return any(cell and cell[0].isdigit() for cell in row)


def _amounts(row: Row) -> set[int]:
    return {place for place, cell in enumerate(row) if cell and is_number(cell)} - set(periods_in(row))


def _marks_plans(row: Row) -> bool:
    """Whether a row says which of the periods beside it are sales, and which a budget."""
    words = {cell for cell in row[1:] if cell}
    return 1 < len(words) <= 4 and any(map(_PLANS.fullmatch, words)) and not _has_digits(row[1:])


def _first_full_row(head: Sequence[Row]) -> int | None:
    """The first row that fills the columns in use. One may be unnamed, as an index is."""
    filled = {at: {place for place, cell in enumerate(row) if cell} for at, row in enumerate(head)}
    filled = {at: places for at, places in filled.items() if len(places) > 1 and not _is_label(head[at])}
    uses = Counter(place for places in filled.values() for place in places)
    in_use = {place for place, count in uses.items() if 2 * count > len(filled)}
    needed = in_use - {min(in_use)} if len(in_use) > 2 else in_use
    above_periods = {at for at, row in enumerate(head[:-1]) if _marks_plans(row) and periods_in(head[at + 1])}
    candidates = [at for at, places in filled.items() if needed <= places and at not in above_periods]
    for at, following in pairwise(candidates):
        stands_apart = any(not any(row) for row in head[at:following])
        only_groups = (
            filled[at] < filled[following] and min(filled[at]) == min(filled[following]) and not _has_digits(head[at])
        )
        if not (stands_apart or only_groups) or _has_digits(head[following]) or head[at] == head[following]:
            return at
    return candidates[-1] if candidates else None


def main_row(head: Sequence[Row]) -> int | None:
    """The first full row or, if that holds amounts, the nearest above it that has names for them."""
    if (full := _first_full_row(head)) is None or not (amounts := _amounts(head[full])) or parts_in(head[full]):
        return full
    for at in reversed(range(full)):
        named = sum(bool(head[at][place]) for place in amounts)
        is_title = _is_label(head[at]) or (bool(head[at][0]) and not any(head[at][1:]))
        if 2 * named >= len(amounts) and not is_title and (parts_in(head[at]) or not _amounts(head[at])):
            return at
    return full


def _columns(sample: Sequence[Row], test: Callable[[str], object]) -> list[int]:
    """The columns in which most values pass a test."""
    values = ([cell for cell in column if cell and not is_null(cell)] for column in zip(*sample, strict=True))
    return [place for place, cells in enumerate(values) if 2 * sum(bool(test(cell)) for cell in cells) > len(cells)]


def _is_year(text: str | None) -> bool:
    return grain_of(text or "") == "year"


def _end(head: Sequence[Row], main: int, numbers: list[int], dates: list[int]) -> int:
    """The row after the last that describes the columns, as a unit, a code or a month under its year does."""
    is_across = bool(periods_in(head[main]) or parts_in(head[main]))
    years = [cell for cell in head[main] if _is_year(cell)]
    amounts, end = set(numbers) - set(dates), main + 1
    for at, row in enumerate(head[main + 1 :], main + 1):
        cells = [cell for place in amounts if (cell := row[place]) and not is_null(cell)]
        labels = [place for place, cell in enumerate(row) if cell and place not in amounts]
        if row == head[main] or any(map(grain_of, (row[place] or "" for place in dates))):
            break
        if labels and labels[0] in dates:  # a word where the other rows have their date
            describes = not any(map(str.isdigit, row[labels[0]] or "")) and not is_null(row[labels[0]] or "")
        elif parts_in(row) and len(set(years)) < len(years):
            describes = True
        elif parts_in(head[main]) and cells and not labels and all(map(_is_year, cells)):
            describes = 3 * len(set(cells)) <= len(cells)
        elif is_across and labels and not cells:  # the labels' own name, where the corner names the periods
            describes = (head[main][labels[0]] or "").lower() in _CORNERS
        else:
            is_text = bool(cells) and not any(map(is_number, cells))
            describes = is_text and (not labels or (is_across and not _has_digits(cells)))
        if describes:
            end = at + 1
        elif cells or (labels and not is_across):
            break
    return end


def _spread(row: Row) -> list[str]:
    """A merged cell has its text in its first column only."""
    cells = [""]
    for cell in row:
        cells.append(cell or cells[-1])
    return cells[1:]


def _periods(levels: Sequence[Row]) -> dict[int, str]:
    """Each column's period, from the row or the pair of a year's and a month's row that names the most."""
    found = [{place: row[place] or "" for place in periods_in(row)} for row in levels]
    for years in levels:
        for row in levels:
            places = [place for place in parts_in(row) if _is_year(years[place])]
            found.append({place: f"{years[place]} {row[place]}" for place in places})
    return max(found, key=lambda periods: len(set(periods.values())))


def _telling(names: dict[int, str], levels: Iterable[Row]) -> dict[int, list[str]]:
    """Each name, and its column's cells in those rows that are needed to tell equal names apart."""
    parts = {place: [name] for place, name in names.items()}
    for row in levels:
        longer = {place: [*own, row[place] or ""] for place, own in parts.items()}
        if len(set(map(tuple, longer.values()))) > len(set(map(tuple, parts.values()))):
            parts = longer
    return parts


def read_header(head: Sequence[Row]) -> Header | None:
    if (main := main_row(head)) is None:
        return None
    sample = [row for row in head[main + 1 :] if sum(map(bool, row)) > 1][-_SAMPLE:]
    numbers = _columns(sample, is_number)
    dates = _columns(sample, lambda cell: grain_of(cell) and not is_number(cell))
    years = _columns([row[:3] for row in sample], _is_year)
    years = [place for place in years if not any(map(str.isdigit, head[main][place] or ""))]
    years = [place for place in years if not read_part(head[main][place] or "")]
    if main and len(numbers) > 1 and dates == [len(numbers)] == [numbers[-1] + 1]:
        # The dates stand last, and the row that names the series leaves their column blank.
        main -= all(head[main - 1][: dates[0]]) and bool(_METADATA.search(head[main][dates[0]] or ""))
    top, end = main, _end(head, main, numbers, dates or years[:1])
    levels: list[Row] = list(head[main:end])

    def is_unclear() -> bool:
        repeats = len({tuple(row[place] for row in levels) for place in numbers}) < len(numbers)
        return repeats or (bool(parts_in(head[main])) and not years and not _periods(levels))

    while top and numbers and any(head[top - 1][numbers[0] :]) and is_unclear():
        top -= 1
        levels.insert(0, _spread(head[top]))
    names = [cell or "" for cell in head[main]]
    measures: dict[int, tuple[str, str]] = {}
    is_down = bool(dates) and not any(any(row[: dates[0]]) for row in sample)
    if not is_down and (periods := _periods(levels)):
        above = head[top - 1] if top else ()
        has_labels = min(periods) > 1 and all(above[: min(periods)]) and not _is_label(above)
        beside = head[top - bool(above and has_labels) : end]
        for place in range(len(names)):  # a label's name is in any of the rows, and nearest to its values
            cells = [row[place] for row in beside if row[place]]
            names[place] = (cells[-1] or "") if cells and place < min(periods) else names[place]
        told = _telling(periods, levels)
        for row in filter(_marks_plans, map(_spread, (above, *levels))):
            told = {at: own if row[at] in own else [*own, row[at]] for at, own in told.items()}
        for place, (period, *own) in told.items():
            names[place] = _JOINT.join([period, *own])
            measures |= {place: (period, _JOINT.join(own))} if own else {}
    else:
        for place, parts in _telling({place: names[place] for place in numbers}, levels).items():
            names[place] = _JOINT.join(filter(None, parts))
    for place, name in enumerate(names):
        others = (
            row[place] for row in (*head[top:main], *head[main + 1 : end]) if place in numbers or not any(row[1:])
        )
        names[place] = name or next(filter(None, others), "")
    return Header(range(top, end), main, names, measures)
