"""The decision log: every step of a chain with its reason, accepted or not, and the units behind each verdict."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

import numpy as np
import polars as pl

from forecast_assets.core.calendar import INSTANT
from forecast_assets.core.config.chain import Thresholds
from forecast_assets.core.tables import KEY, Column, Table
from forecast_assets.policies.chain.acceptance import gains, series_variability
from forecast_assets.policies.chain.contest import Challenge, Contest
from forecast_assets.policies.chain.ranking import Standing

_STEP: dict[str, Column] = {
    "variable": KEY["variable"],
    "group": (pl.String, "The series that this chain decides for: dense or sparse."),
    "step": (pl.Int32, "0 for the start, then one per family."),
    "family": (pl.String, "The challenger's family."),
    "champion": (pl.String, "The champion before this step."),
    "challenger": (pl.String, "The family's finalist; at step 0, the best single model."),
}
CHAIN_DECISIONS = Table(
    "chain_decisions",
    "Every step of policy `chain`, accepted or not.",
    {
        **_STEP,
        "outcome": (pl.String, "start, accepted, rejected or skipped."),
        "reason": (pl.String, "Why, in words."),
        "profile": (pl.String, "The profile of thresholds."),
        "search_rank": (pl.Float64, "The challenger's mean rank among the structures on the search layer."),
        "search_error": (pl.Float64, "Its mean error there: MASE for dense series, RMSSE for sparse."),
        "units": (pl.Int32, "The units on which both were scored."),
        "coverage": (pl.Float64, "The share of all units that the challenger forecast."),
        "gain": (pl.Float64, "The median gain; under profile `pooled`, the gain of the mean error."),
        "wins": (pl.Float64, "The share of units that the challenger won."),
        "variability": (pl.Float64, "A correction's standard deviation over that of the errors it corrects."),
        "p_value": (pl.Float64, "The Wilcoxon test's; null unless `alpha` is set."),
    },
)
CHAIN_UNITS = Table(
    "chain_units",
    "Both errors on every unit of every challenge under policy `chain`.",
    {
        **_STEP,
        "series": KEY["series"],
        "origin": (INSTANT, "When the unit's forecasts were issued."),
        "champion_error": (pl.Float64, "MASE for dense series, RMSSE for sparse; null if it abstained."),
        "challenger_error": (pl.Float64, "Likewise."),
        "gain": (pl.Float64, "(champion − challenger) / champion."),
        "win": (pl.Boolean, "Whether the challenger's error is lower. A tie is no win."),
        "variability": (pl.Float64, "A hybrid's median for this series; null with no finite value."),
    },
)


def explain(challenge: Challenge, thresholds: Thresholds) -> str:
    verdict = challenge.verdict
    if challenge.finalist is None:
        return f"No {challenge.family} method forecast these series on the search layer."
    name = challenge.finalist.method.name
    if verdict is None:
        return f"{name}, the {challenge.family} finalist, is already the champion."
    if not verdict.accepted:
        return f"{name} did not replace {challenge.champion}: {'; '.join(verdict.failures)}."
    unchecked = challenge.family == "residual" and (verdict.variability is None or not thresholds.min_variability)
    return (
        f"{name} replaced {challenge.champion} with a {'mean' if thresholds.pooled else 'median'} gain of "
        f"{verdict.gain:.1%} and wins on {verdict.wins:.0%} of {verdict.units} units."
        f"{' The variability rule was not applied.' if unchecked else ''}"
    )


def explain_champion(contest: Contest, thresholds: Thresholds) -> str:
    judged = [(challenge, challenge.verdict) for challenge in contest.challenges if challenge.verdict]
    if accepted := [challenge for challenge, verdict in judged if verdict.accepted]:
        return explain(accepted[-1], thresholds)
    return f"{_explain_start(contest)} None of {len(judged)} challengers earned its place."


def _explain_start(contest: Contest) -> str:
    return f"{contest.start.method.name} is the best single model on the search layer."


def decision_rows(contest: Contest, thresholds: Thresholds) -> list[dict[str, Any]]:
    start = {"step": 0, "family": contest.start.method.family, "outcome": "start", "reason": _explain_start(contest)}
    rows = [start | _searched(contest.start)]
    for step, challenge in enumerate(contest.challenges, 1):
        row = {"step": step, "family": challenge.family, "champion": challenge.champion, "outcome": "skipped"}
        if verdict := challenge.verdict:
            row |= {key: value for key, value in vars(verdict).items() if key in CHAIN_DECISIONS.columns}
            row["outcome"] = "accepted" if verdict.accepted else "rejected"
        rows.append(row | _searched(challenge.finalist) | {"reason": explain(challenge, thresholds)})
    return rows


def _searched(standing: Standing | None) -> dict[str, Any]:
    if standing is None:
        return {}
    return {"challenger": standing.method.name, "search_rank": standing.rank, "search_error": standing.error}


def unit_rows(contest: Contest, series: pl.Series, origins: Sequence[datetime]) -> pl.DataFrame:
    """`origins` are those of the search and select layers, in order."""
    layer = contest.judged_on
    rows, columns = np.nonzero(layer.units)
    times = pl.Series(origins[-layer.units.shape[1] :], dtype=INSTANT)
    frames = []
    for step, challenge in enumerate(contest.challenges, 1):
        if challenge.verdict is None or challenge.finalist is None:
            continue
        name = challenge.finalist.method.name
        old, new = (layer.errors[method][layer.units] for method in (challenge.champion, name))
        units = {
            "step": step,
            "family": challenge.family,
            "champion": challenge.champion,
            "challenger": name,
            "series": series.gather(rows),
            "origin": times.gather(columns),
            "champion_error": old,
            "challenger_error": new,
            "gain": gains(old, new),
            "win": new < old,
            "variability": series_variability(layer, name)[rows] if name in layer.variability else None,
        }
        frames.append(pl.DataFrame(units, nan_to_null=True))
    return CHAIN_UNITS.concat(frames)
