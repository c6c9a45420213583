"""Each gate rule's false promotions and power, measured by simulation with the tests and rules that the gate uses.

A run counts if a candidate is put on trial, or proved, at any look, as it would be in a product that is read daily.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import ceil

import numpy as np
import polars as pl

from forecast_assets.core.identity import fingerprint
from forecast_assets.core.tables import Table
from forecast_assets.policies.gate.calibration_scenarios import SCENARIOS, Scenario, autoregressive
from forecast_assets.policies.gate.eligibility import MIN_CASES
from forecast_assets.policies.gate.rules import RULES, Look
from forecast_assets.policies.gate.stages import CYCLE, Stage, advance
from forecast_assets.stats.arrays import Array, Mask
from forecast_assets.stats.betting import Bets
from forecast_assets.stats.confidence_set import classic_confidence_set, confidence_set
from forecast_assets.stats.diebold_mariano import classic_diebold_mariano
from forecast_assets.stats.sequential import closure_threshold, log_evidences, proved

_SERIES_AT_ONCE = 1000  # bounds the memory
_FULL_RUNS_UP_TO = 8  # candidates; a larger field gets proportionally fewer runs
_CLASSIC = {name: rule for name, rule in RULES.items() if not rule.staged}

CALIBRATION = Table(
    "calibration",
    "The share of simulated runs in which each rule promoted a candidate.",
    {
        "scenario": (pl.String, "What is simulated."),
        "measures": (pl.String, "false promotions, or power."),
        "runs": (pl.Int32, "The runs of this scenario."),
        "sequential": (pl.Float64, "The share in which the sequential test started a trial."),
        "proved": (pl.Float64, "The share in which it went on to a proof."),
        **{name: (pl.Float64, f"The share proved by {rule.title}.") for name, rule in _CLASSIC.items()},
        "sequential_rounds": (pl.Float64, "The median round of the first trial."),
        "proved_rounds": (pl.Float64, "The median round of the proof."),
        "served_loss": (pl.Float64, "The loss of what the sequential test served, over the reference's."),
    },
)
SET_CALIBRATION = Table(
    "set_calibration",
    "The coverage and power of both model confidence sets among 10 methods, at one look.",
    {
        "scenario": (pl.String, "What is simulated."),
        "measures": (pl.String, "coverage: all tied methods are in. power: the worse method is out."),
        "runs": (pl.Int32, "The runs of this scenario."),
        "default": (pl.Float64, "The share with the long-run variance."),
        "classic": (pl.Float64, "The share with the block bootstrap."),
    },
)


def _generator(seed: int, name: str) -> np.random.Generator:
    """A scenario's draws do not depend on which others are run."""
    return np.random.default_rng([seed, int(fingerprint(name), 16)])


def _set_p_values(losses: Array, overlap: int, alpha: float, wanted: Mask) -> Array:
    p_values = np.full(losses.shape[:2], np.nan)
    for run in np.flatnonzero(wanted):
        p_values[run] = confidence_set(losses[run], overlap, stop_at=alpha)
    return p_values


@dataclass(frozen=True)
class Promotions:
    """A value per run. A round is infinite if it never came."""

    trial: Array  # the round of the first
    proof: Array
    served: Array  # the total loss of what was served


def _counted(scenario: Scenario) -> slice:
    return slice(1 if scenario.measures == "power" else None)


def staged_promotions(losses: Array, scenario: Scenario, alpha: float, min_rounds: int = 0) -> Promotions:
    """The default rule on daily rounds. Of the reference and the promoted, the lowest loss so far is served."""
    differences = losses[:, :1] - losses[:, 1:]
    gains, (runs, candidates, length) = differences.cumsum(axis=-1), differences.shape
    stage, at_promotion = np.full((runs, candidates), Stage.NONE), np.zeros((runs, candidates))
    (trial, proof), served = np.full((2, runs), np.inf), losses[:, 0].sum(axis=-1)
    for rounds in range(max(MIN_CASES, min_rounds), length + 1):
        gain, log_e = gains[..., rounds - 1], np.zeros(stage.shape)
        open_runs = ((gain > 0) & (stage != Stage.PROVED)).any(axis=1)  # in no other can a threshold be reached
        log_e[open_runs] = log_evidences(differences[open_runs, :, :rounds], scenario.overlap)
        at_promotion = np.where(stage == Stage.NONE, gain, at_promotion)
        stage = advance(
            stage,
            reached=proved(log_e, alpha),
            log_surplus=log_e - closure_threshold(log_e, alpha),
            behind=gain < at_promotion,
            whole_cycle=rounds >= CYCLE.days,
        )
        for first, least in ((trial, Stage.ON_TRIAL), (proof, Stage.PROVED)):
            first[np.isinf(first) & (stage[:, _counted(scenario)] >= least).any(axis=1)] = rounds
        if (issued := rounds + scenario.overlap - 1) < length:  # the first round that is issued after this look
            lead = np.where(stage >= Stage.ON_TRIAL, gain, 0)
            served -= differences[np.arange(runs), lead.argmax(axis=1), issued] * (lead.max(axis=1) > 0)
    return Promotions(trial, proof, served)


def classic_promotions(
    losses: Array, scenario: Scenario, alpha: float, mcs_every: int, min_rounds: int = 0
) -> dict[str, Array]:
    """For each classic rule, the round of each run's first promotion; infinite if there is none."""
    differences, totals = losses[:, :1] - losses[:, 1:], losses.cumsum(axis=-1)
    first: dict[str, Array] = {name: np.full(len(losses), np.inf) for name in _CLASSIC}
    start = max(MIN_CASES, min_rounds)
    bets = Bets.fresh(*differences.shape[:2]).after(differences[..., : start - 1])
    for rounds in range(start, losses.shape[-1] + 1):
        bets = bets.after(differences[..., rounds - 1 : rounds])
        # A rule's test is not computed again for a run in which it has promoted.
        log_e, dm_p = np.zeros((2, *differences.shape[:2]))
        waiting = {name: np.isinf(first[name]) for name in _CLASSIC}
        outcome = classic_diebold_mariano(differences[waiting["legacy"], :, :rounds], scenario.overlap)
        dm_p[waiting["legacy"]] = outcome.p_value
        mcs_p = _set_p_values(losses[..., :rounds], scenario.overlap, alpha, waiting["mcs"] & (rounds % mcs_every == 0))
        look = Look(
            alpha=alpha,
            log_e=log_e,
            retired=0,
            betting_log_e=bets.log_e,
            skill=1 - totals[:, 1:, rounds - 1] / totals[:, :1, rounds - 1],
            classic_dm_p=dm_p,
            mcs_p=mcs_p[:, 1:],
            references_mcs_p=mcs_p[:, :1],
        )
        for name, rule in _CLASSIC.items():
            first[name][waiting[name] & rule.proves(look)[:, _counted(scenario)].any(axis=1)] = rounds
    return first


def _median(rounds: Array) -> float | None:
    return float(np.median(rounds[np.isfinite(rounds)])) if np.isfinite(rounds).any() else None


def calibrate_gate(
    runs: int,
    looks: int = 1000,
    seed: int = 0,
    *,
    alpha: float = 0.1,
    min_rounds: int = 0,
    mcs_every: int = 50,
    scenarios: Sequence[Scenario] = SCENARIOS,
    progress: Callable[[str], object] | None = None,
) -> pl.DataFrame:
    """Read the gate at every round up to `looks`, but rule `mcs`, which is far dearer, every `mcs_every` rounds.

    `progress` is called with each scenario's name as it starts.
    """
    if min(runs, looks, mcs_every) < 1 or not 0 < alpha < 1:
        raise ValueError("runs, looks and mcs_every must be at least 1, and alpha between 0 and 1")
    rows = []
    for scenario in scenarios:
        if progress:
            progress(scenario.name)
        generator = _generator(seed, scenario.name)
        count = min(runs, ceil(runs * _FULL_RUNS_UP_TO / scenario.candidates))
        batch = ceil(_SERIES_AT_ONCE / scenario.candidates)
        batches, served, unchanged = [], 0.0, 0.0
        for done in range(0, count, batch):
            losses = scenario.draw(generator, min(batch, count - done), looks)
            staged = staged_promotions(losses, scenario, alpha, min_rounds)
            classic = classic_promotions(losses, scenario, alpha, mcs_every, min_rounds)
            batches.append({"sequential": staged.trial, "proved": staged.proof, **classic})
            served, unchanged = served + staged.served.sum(), unchanged + losses[:, 0].sum()
        first = {name: np.concatenate([rounds[name] for rounds in batches]) for name in batches[0]}
        rows.append(
            {
                "scenario": scenario.name,
                "measures": scenario.measures,
                "runs": count,
                **{name: float(np.isfinite(rounds).mean()) for name, rounds in first.items()},
                **{f"{name}_rounds": _median(first[name]) for name in ("sequential", "proved")},
                "served_loss": served / unchanged,
            }
        )
    return CALIBRATION.of(rows)


def calibrate_confidence_sets(runs: int, rounds: int = 365, seed: int = 0, *, alpha: float = 0.1) -> pl.DataFrame:
    """Ten methods with AR(1) losses, independent of each other: all tied, or one worse by some standard deviations."""
    rows = []
    for correlation, worse in ((0, 0), (0.8, 0), (0, 0.2), (0.8, 0.2), (0.8, 0.6)):
        name = f"AR({correlation}) losses, " + (f"one worse by {worse} deviations" if worse else "all tied")
        simulated = autoregressive(_generator(seed, name), (runs, 10, rounds), correlation)
        simulated[:, 0] += worse
        row: dict[str, object] = {"scenario": name, "measures": "power" if worse else "coverage", "runs": runs}
        for form, p_values in (("default", confidence_set), ("classic", classic_confidence_set)):
            inside = np.array([p_values(losses, stop_at=alpha) >= alpha for losses in simulated])
            row[form] = float((~inside[:, 0] if worse else inside.all(axis=1)).mean())
        rows.append(row)
    return SET_CALIBRATION.of(rows)
