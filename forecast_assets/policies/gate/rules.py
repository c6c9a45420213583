"""What a candidate has to reach to show that it beats every reference.

The gate and its calibration both call these rules, so the published error rates are those of the code that decides.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from forecast_assets.core.config.gate import Rule
from forecast_assets.stats.arrays import Array, Mask
from forecast_assets.stats.sequential import proved

LEGACY_P = 0.05

Row = Mapping[str, Any]  # of the evidence table


@dataclass(frozen=True)
class Look:
    """The figures of a slice's eligible candidates (last axis), each against the reference that is hardest for it."""

    alpha: float
    log_e: Array
    retired: int
    betting_log_e: Array
    skill: Array
    classic_dm_p: Array
    mcs_p: Array
    references_mcs_p: Array  # the largest of any reference


@dataclass(frozen=True)
class GateRule:
    title: str
    proves: Callable[[Look], Mask]
    lacks: Callable[[Row, float], str]  # what an unproved candidate lacks at an alpha, in words
    sticky: bool  # whether a proof outlasts the look that made it
    staged: bool = False  # whether its threshold only starts a trial
    measured: str | None = None  # the false promotions in docs/calibration.md, for a rule that exceeds its alpha


def e_value(log_e: float) -> str:
    return "over a million" if log_e > np.log(1e6) else f"{np.exp(log_e):,.{0 if log_e > np.log(100) else 1}f}"


def _sequential_lacks(row: Row, alpha: float) -> str:
    return (
        f"its evidence against {row['hardest_reference']} is {e_value(row['log_e'])} after {row['common_rounds']} "
        f"rounds, and it needs {e_value(row['log_e_needed'])}"
    )


def _betting_lacks(row: Row, alpha: float) -> str:
    return f"its betting e-value is {e_value(row['betting_log_e'])}, and it needs {1 / alpha:g} against every reference"


def _mcs_lacks(row: Row, alpha: float) -> str:
    return "a reference is still in the confidence set" if row["in_mcs"] else "it is outside the confidence set"


def _legacy_lacks(row: Row, alpha: float) -> str:
    if row["skill"] is None or row["skill"] <= 0 or row["classic_dm_p"] is None:
        return "it has no tested gain over every reference"
    return f"its largest Diebold–Mariano p-value is {row['classic_dm_p']:.2g}, and it needs less than {LEGACY_P}"


RULES: dict[Rule, GateRule] = {
    "sequential": GateRule(
        "the sequential test",
        lambda look: proved(look.log_e, look.alpha, look.retired),
        _sequential_lacks,
        sticky=True,
        staged=True,
    ),
    "seq_mcs": GateRule(
        "the betting e-process",
        lambda look: look.betting_log_e >= -np.log(look.alpha),
        _betting_lacks,
        sticky=True,
        measured="7.5% of runs with independent errors, and 98% with autocorrelated ones",
    ),
    "mcs": GateRule(
        "the model confidence set",
        lambda look: (look.mcs_p >= look.alpha) & (look.references_mcs_p < look.alpha),
        _mcs_lacks,
        sticky=False,
        measured="23% of runs with independent errors and 37% with skewed ones, when read only every 50 rounds",
    ),
    "legacy": GateRule(
        "the classic Diebold–Mariano test",
        lambda look: (look.skill > 0) & (look.classic_dm_p < LEGACY_P),
        _legacy_lacks,
        sticky=False,
        measured="25% of runs with independent errors, and 78% with autocorrelated ones",
    ),
}
