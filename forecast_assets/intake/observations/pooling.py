"""What has been found in each shard of an export, said once for all of them."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TypeVar

from pydantic import BaseModel

from forecast_assets.intake.formats.raw import EXAMPLES
from forecast_assets.intake.observations.quality import QualityReport, counted

Counts = TypeVar("Counts", bound=BaseModel)
_PARTICULARS = re.compile(r"'[^']*'(, '[^']*')*( and [\d,]+ more)?|\d[\d,.:-]*|s\b")


def said_once(by_shard: Sequence[Iterable[str]]) -> list[str]:
    """Of sentences that differ only in their names and figures, the first stands for the others, and says so."""
    kinds: dict[str, list[str]] = {}
    for texts in by_shard:
        for text in dict.fromkeys(texts):
            kinds.setdefault(_PARTICULARS.sub("", text) if len(by_shard) > 1 else text, []).append(text)
    said = []
    for texts in kinds.values():
        general = [text for text, count in Counter(texts).items() if count == len(by_shard) or not _has_figures(text)]
        said += general
        if others := [text for text in texts if text not in general]:
            more = f", and there are {len(others) - 1:,} more findings like it" if len(others) > 1 else ""
            said.append(f"{others[0]} That is in one of the {len(by_shard)} shards of the series{more}.")
    return said


def _has_figures(text: str) -> bool:
    return any(map(str.isdigit, text)) or "'" in text


def _added(parts: Sequence[Counts]) -> Counts:
    """Numbers add up, flags must all hold, and examples are cut short. Any other field is the first's."""
    update: dict[str, object] = {}
    for name, first in parts[0]:
        values = [getattr(part, name) for part in parts]
        if isinstance(first, int | float):
            update[name] = all(values) if isinstance(first, bool) else sum(values)
        elif name == "examples":
            update[name] = sum(values, ())[:EXAMPLES]
    return parts[0].model_copy(update=update)


def _added_by(parts: Iterable[Counts], key: str) -> tuple[Counts, ...]:
    groups: dict[str, list[Counts]] = {}
    for part in parts:
        groups.setdefault(getattr(part, key), []).append(part)
    return tuple(map(_added, groups.values()))


def pooled_report(reports: Sequence[QualityReport]) -> QualityReport:
    if len(reports) == 1:
        return reports[0]
    partial = [report.partial_period for report in reports if report.partial_period]
    returns = [report.returns for report in reports if report.returns]
    whole = _added(reports).model_copy(
        update={
            "files": tuple(sorted({file for report in reports for file in report.files})),
            "first": min(report.first for report in reports),
            "set_aside": _added_by((each for report in reports for each in report.set_aside), "reason"),
            "totals": _added_by((each for report in reports for each in report.totals), "variable"),
            "partial_period": _added(sorted(partial, key=lambda each: each.last_row)[::-1]) if partial else None,
            "returns": _added(returns) if returns else None,
            "ended": _added([report.ended for report in reports]),
        }
    )
    warnings = said_once([[text for text in each.warnings if text != each.gaps_in_words] for each in reports])
    if whole.partial_period and not reports[0].partial_period:
        rows = counted(whole.partial_period.rows, "row")
        warnings.append(f"Few series reach past the last complete period, so {rows} beyond it are left out.")
    on_gaps = [whole.gaps_in_words] * any(each.gaps_in_words in each.warnings for each in reports)
    return whole.model_copy(update={"warnings": (*warnings, *on_gaps)})
