"""The chain itself: start from the best single model, then let each family challenge once, simplest first.

The search layer names each family's one finalist, so the select layer sees a handful of challenges however many
configurations were tried. Neither this module nor those below it is ever handed the sealed test.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from forecast_assets.core.config.chain import Thresholds
from forecast_assets.methods.base import Method
from forecast_assets.policies.chain.acceptance import Verdict, judge
from forecast_assets.policies.chain.layers import Layer
from forecast_assets.policies.chain.ranking import Standing, rank_structures

SINGLE_FAMILIES = ("statistical", "linear", "kernel", "tree", "neural", "intermittent")
COMPOSITE_FAMILIES = ("residual", "decomposition", "combination", "ensemble", "dynamic")
_ONLY_WHEN_USED = ("intermittent", "ensemble")


@dataclass(frozen=True)
class Challenge:
    family: str
    champion: str  # at the time
    finalist: Standing | None
    verdict: Verdict | None  # None with no finalist, or when the finalist is the champion


@dataclass(frozen=True)
class Contest:
    start: Standing
    challenges: list[Challenge]
    champion: str
    judged_on: Layer


def family_order(used: Collection[str]) -> list[str]:
    """Users' own families come after the single models, in order of name."""
    own = sorted(set(used) - {*SINGLE_FAMILIES, *COMPOSITE_FAMILIES})
    families = (*SINGLE_FAMILIES, *own, *COMPOSITE_FAMILIES)
    return [family for family in families if family in used or family not in _ONLY_WHEN_USED]


def judged_layer(search: Layer, select: Layer, thresholds: Thresholds) -> Layer:
    return search.then(select) if thresholds.pooled else select


def run_contest(methods: Mapping[str, Method], search: Layer, select: Layer, thresholds: Thresholds) -> Contest | None:
    """None when no single model was scored on the search layer, or the select layer has no unit."""
    standings = rank_structures(methods.values(), search)
    start = next((standing for standing in standings if _is_single(standing.method)), None)
    if start is None or not select.units.any():
        return None
    judged_on = judged_layer(search, select, thresholds)
    champion, challenges = start.method.name, []
    for family in family_order({method.family for method in methods.values()}):
        finalist = next((standing for standing in standings if standing.method.family == family), None)
        if finalist is None or finalist.method.name == champion:
            challenges.append(Challenge(family, champion, finalist, None))
            continue
        verdict = judge(champion, finalist.method.name, judged_on, thresholds)
        challenges.append(Challenge(family, champion, finalist, verdict))
        if verdict.accepted:
            champion = finalist.method.name
    return Contest(start, challenges, champion, judged_on)


def _is_single(method: Method) -> bool:
    return method.family not in COMPOSITE_FAMILIES and method.scope != "combiner"
