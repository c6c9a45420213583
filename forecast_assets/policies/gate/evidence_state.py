"""What the evidence carries from one look to the next.

A cursor marks the last round that a pair has bet on, so no round is bet twice and no bet is revised. It is dropped
when the config changes or either method is edited, and never for new data or an upgrade.
"""

from collections.abc import Mapping, Sequence
from dataclasses import fields

import numpy as np
from pydantic import BaseModel, ConfigDict

from forecast_assets.core.identity import unedited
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

    def continues(self, method: str, reference: str, config: str) -> bool:
        own, other, settings = self.identities
        return unedited(own, method) and unedited(other, reference) and settings == config


class SliceState(_Record):
    series: str | None
    variable: str
    lead_bucket: str | None
    cursors: tuple[Cursor, ...] = ()
    tried: dict[str, tuple[str, ...]] = {}  # an identity for each edition in which a method was an eligible candidate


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
        cursor, (own, other, _) = stored.get(pair), terms[row]
        if cursor and cursor.continues(own, other, config_fingerprint):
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
    """Add these candidates' identities, and count the earlier editions of the product's methods."""
    seen, retired = dict.fromkeys(candidates, ()) | dict(tried), 0
    for method, versions in seen.items():
        now = identities.get(method, "")
        earlier = {version for version in versions if not unedited(version, now)}
        if method in candidates or (method in identities and len(earlier) < len(versions)):
            seen[method] = tuple(sorted({*earlier, now}))
        retired += len(earlier) if method in identities else 0
    return dict(sorted(seen.items())), retired
