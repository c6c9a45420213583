"""What the evidence carries from one look to the next.

A cursor marks the last round that a pair has bet on, so no round is bet twice and no bet is revised. It is dropped
when the config or either method's code changes, and never for new data.
"""

from collections.abc import Mapping, Sequence
from dataclasses import fields

import numpy as np
from pydantic import BaseModel, ConfigDict

from forecast_assets.scoring.score_sums import Indexes
from forecast_assets.stats.arrays import Array
from forecast_assets.stats.betting import Bets

_BEFORE_ALL_ROUNDS = -(2**62)
_FIGURES = tuple(field.name for field in fields(Bets))


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Cursor(_Record):
    method: str
    reference: str
    identities: tuple[str, str, str]  # of the method, the reference and the config
    last_round: int  # microseconds since the epoch
    log_e: float
    stake: float
    curvature: float
    scale: float


class SliceState(_Record):
    series: str | None
    variable: str
    lead_bucket: str | None
    cursors: tuple[Cursor, ...] = ()
    tried: dict[str, tuple[str, ...]] = {}  # every identity under which a method has been an eligible candidate


class EvidenceState(_Record):
    slices: tuple[SliceState, ...] = ()


def place_bets(
    cursors: Sequence[Cursor],
    pairs: Sequence[tuple[str, str]],
    differences: Array,
    rounds: Indexes,
    identities: Mapping[str, str],
    config_fingerprint: str,
) -> tuple[Array, tuple[Cursor, ...]]:
    """Bet on each pair's rounds after its cursor. Gives each pair's log e-value, and all cursors, absent pairs' too."""
    stored = {(cursor.method, cursor.reference): cursor for cursor in cursors}
    terms = [(identities.get(method, ""), identities.get(other, ""), config_fingerprint) for method, other in pairs]
    bets, last = Bets.fresh(len(pairs)), np.full(len(pairs), _BEFORE_ALL_ROUNDS)
    for row, pair in enumerate(pairs):
        if (cursor := stored.get(pair)) and cursor.identities == terms[row]:
            last[row] = cursor.last_round
            for name in _FIGURES:
                getattr(bets, name)[row] = getattr(cursor, name)

    new = (rounds > last[:, None]) & ~np.isnan(differences)
    bets = bets.after(np.where(new, differences, np.nan)[:, new.any(axis=0)])
    for row in np.flatnonzero(new.any(axis=1)).tolist():
        stored[pairs[row]] = Cursor(
            method=pairs[row][0],
            reference=pairs[row][1],
            identities=terms[row],
            last_round=int(rounds[new[row]][-1]),
            **{name: float(getattr(bets, name)[row]) for name in _FIGURES},
        )
    return bets.log_e, tuple(stored[pair] for pair in sorted(stored))


def record_tries(
    tried: Mapping[str, tuple[str, ...]], candidates: Sequence[str], identities: Mapping[str, str]
) -> tuple[dict[str, tuple[str, ...]], int]:
    """Add these candidates' identities, and count the earlier versions of the product's methods."""
    seen = dict(tried)
    for method in candidates:
        seen[method] = tuple(sorted({*seen.get(method, ()), identities.get(method, "")}))
    retired = sum(version != identities[method] for method in seen if method in identities for version in seen[method])
    return dict(sorted(seen.items())), retired
