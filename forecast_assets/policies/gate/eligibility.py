"""Which methods have forecast enough of a slice to be served in it.

Coverage is a share of the cases that a reference forecast, so no other method can change it. It leaves out the
warm-up before a method could start, and counts at most a year's worth of rounds before a late source's first.
"""

from dataclasses import dataclass

import numpy as np

from forecast_assets.scoring.score_sums import Indexes
from forecast_assets.scoring.slice_losses import SliceLosses

MIN_CASES = 8
MIN_VALID_TIMES = 8
_LATE_START_ROUNDS = 365


@dataclass(frozen=True)
class Eligibility:
    n: int
    coverage: float | None
    why_not: str | None  # None for an eligible method


def _distinct_valid_times(valid: Indexes) -> int:
    """A lower bound, from cells' first and last valid times and their counts. It may stop once there are enough."""
    seen: set[int] = set()
    for first, last, _ in valid.T:
        seen |= {first, last}
        if len(seen) >= MIN_VALID_TIMES:
            return MIN_VALID_TIMES
    # Spans that do not touch share no valid time. Find the best such chain, in order of last valid time.
    best: dict[int, int] = {}
    for last, first, count in np.unique(valid[[1, 0, 2]], axis=1).T:
        before = max((total for end, total in best.items() if end < first), default=0)
        best[last] = max(best.get(last, 0), before + count)
    return int(max([len(seen), *best.values()]))


def _why_not(cases: int, coverage: float | None, valid: Indexes, min_coverage: float) -> str | None:
    if cases < MIN_CASES:
        return f"it has {cases} of the {MIN_CASES} scored cases needed"
    if coverage is not None and coverage < min_coverage:
        return f"it covers {int(100 * coverage + 1e-9)}% of the cases, and needs {100 * min_coverage:g}%"
    if (times := _distinct_valid_times(valid)) < MIN_VALID_TIMES:
        return f"it has {times} of the {MIN_VALID_TIMES} distinct valid times needed"
    return None


def eligibilities(losses: SliceLosses, min_coverage: float) -> list[Eligibility]:
    """One for each of the slice's methods."""
    if not losses.present.any():
        return [Eligibility(0, None, _why_not(0, None, losses.valid, min_coverage)) for _ in losses.methods]
    references = losses.rows(losses.references)
    anchors = losses.present[references] if losses.present[references].any() else losses.present
    expected = anchors.any(axis=0)
    first_round = losses.round[losses.present.argmax(axis=1)]
    warmed_up = first_round[references].max(initial=losses.round[0])
    latest_start = max(warmed_up, np.unique(losses.round[expected])[-_LATE_START_ROUNDS:][0])

    found = []
    for present, start in zip(losses.present, np.minimum(first_round, latest_start), strict=True):
        wanted = losses.cases * (expected & (losses.round >= start))
        coverage = float(wanted[present].sum() / wanted.sum()) if wanted.any() else 0.0
        cases = int(losses.cases[present].sum())
        found.append(Eligibility(cases, coverage, _why_not(cases, coverage, losses.valid[:, present], min_coverage)))
    return found
