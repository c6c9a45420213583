"""The answer that the report and the workbook open with: what is served, how accurate it is, and how sure that is.

Every sentence comes from a stored figure, and a loss to the baseline is said as plainly as a gain.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl

from forecast_assets.core.tables import KEY
from forecast_assets.intake.observations.quality import counted
from forecast_assets.pipeline.tables.published import Published, once
from forecast_assets.policies.gate.stages import ON_TRIAL, PROVED, with_stage
from forecast_assets.report.accuracy import GROUPS, IN_GROUP, demand_baseline, pooled, series_scores, served_accuracy
from forecast_assets.report.planner import period_label
from forecast_assets.report.words.exceptions import exception_counts
from forecast_assets.report.words.summary import (
    against,
    commonest,
    gain_words,
    method_counts,
    series_methods,
    served_ratios,
    tested_groups,
)
from forecast_assets.scoring.demand_scores import AVERAGE, NAIVE

SERVED, BETTER, SURE = "What is served", "How much better it is", "How sure we are"
ACCURATE, EXCEPTIONS = "How accurate it was", "Which series need a look"
_FEW_FOLDS = 3
_MANY_TIES = 0.05
_BASELINES = {
    AVERAGE: "the average of the history",
    "best_provider": "following the best provider",
    "persistence": "repeating the last reading",
    "equal_weight": "the plain average of the sources",
}


@dataclass(frozen=True)
class Point:
    question: str
    figure: str
    detail: str


@dataclass(frozen=True)
class Answer:
    headline: str
    points: tuple[Point, ...] = ()


def _in_words(published: Published, baseline: str) -> str:
    if baseline != NAIVE:
        return _BASELINES.get(baseline, baseline)
    calendar = published.config.calendar
    days = (calendar.seasons[0] * calendar.length).days
    return f"repeating {'last year' if days > 7 else 'last week' if days > 1 else 'the day before'}"


def _as_served(published: Published, table: str) -> pl.DataFrame:
    """The rows of the methods that the release serves, each with `len`, the count of slices that it stands for."""
    by = ["variable", "method"]
    if published.policy.follows_evidence:
        by += ["series", "lead_bucket"]
    return published.table(table).join(published.table("release").group_by(by).len(), on=by, nulls_equal=True)


def band_coverage(published: Published) -> float | None:
    """The share of backtest truth inside the 80% band of the methods that the release serves."""
    board = _as_served(published, "leaderboard").drop_nulls("band_coverage")
    weight = pl.col("n_quantiles") * pl.col("len")
    return board.select(((pl.col("band_coverage") * weight).sum() / weight.sum()).fill_nan(None)).item()


def coverage_with_ties_shared(published: Published) -> float | None:
    """A value on an end of the band counts only in part, as in the PIT. Right bands of small counts then hold 80%."""
    bins = _as_served(published, "diagnostics").filter(diagnostic="pit")
    weight, is_inner = pl.col("count") * pl.col("len"), pl.col("bin").is_between(pl.min("bin"), pl.max("bin"), "none")
    return bins.select((weight.filter(is_inner).sum() / weight.sum()).fill_nan(None)).item()


def _bands(published: Published) -> str:
    if (coverage := band_coverage(published)) is None:
        return ""
    shared = coverage_with_ties_shared(published) or coverage
    ties = f", or {shared:.0%} if those on its very edge count in part" if coverage - shared > _MANY_TIES else ""
    return f" The 80% band held {coverage:.0%} of actual values{ties}."


def _span(published: Published) -> str:
    forecasts, time = published.table("forecasts"), pl.col("valid_time")
    if forecasts.is_empty():
        return "No forecast is current."
    first, last = forecasts.select(
        first=period_label(published.config, time.min()), last=period_label(published.config, time.max())
    ).row(0)
    return f"Forecasts cover {first}." if first == last else f"Forecasts run from {first} to {last}."


def _range(ratios: list[float]) -> str:
    best, worst = gain_words(min(ratios), 1), gain_words(max(ratios), 1)
    if best == worst:
        return best
    if best.partition(" ")[2] != worst.partition(" ")[2]:
        return "mixed results"
    small, large = (worst, best) if max(ratios) < 1 else (best, worst)
    return f"{small.partition('%')[0]}–{large}"


def _comparisons(published: Published) -> tuple[dict[str, float], pl.DataFrame]:
    """A sentence for each group of series with the policy's error over the baseline's, and those series' scores."""
    tested, sentences, parts = tested_groups(published), {}, []
    several = len({each.variable for each in tested}) > 1
    for each in (each for each in tested if each.naive):
        series, score = (
            series_scores(published).filter(IN_GROUP[each.group], variable=each.variable),
            each.score.lower(),
        )
        parts.append(series.select(ours=f"compared_{score}", theirs=f"baseline_{score}").drop_nulls())
        which = f"{parts[-1].height or each.accuracy.series:,} {GROUPS[each.group]} series"
        which += f" of {each.variable}" if several else ""
        sentences[f"On {which}: {each.score} {each.ours:.2f} against {each.naive:.2f}."] = each.ours / (each.naive or 1)
    return sentences, pl.concat(parts or [pl.DataFrame()])


def _demand_certainty(published: Published, scores: pl.DataFrame) -> Point:
    wins = scores.filter(pl.col("ours") < pl.col("theirs")).height
    folds = max((each.accuracy.folds for each in tested_groups(published)), default=0)
    caution = "That is little evidence." if folds < _FEW_FOLDS else "The gain in future can differ."
    return Point(
        SURE,
        f"Better on {wins:,} of {scores.height:,} series" if scores.height else counted(folds, "test date"),
        f"Tested from {counted(folds, 'past date')}, using only what was known then. {caution}{_bands(published)}",
    )


def _accuracy(published: Published) -> Iterator[tuple[str, Point]]:
    """Each variable's WAPE and bias, as a clause and as a point."""
    variables = served_accuracy(published)
    for variable in variables:
        if (found := pooled(published, variable)) is None:
            continue
        series, of = series_scores(published).filter(variable=variable), f" of {variable}" * (len(variables) > 1)
        overruled = int(series["overruled"].sum())
        left_out = {"too young to test": series.height - found.series - overruled, "pinned or demoted": overruled}
        detail = (
            f"In the backtest of {found.series:,} series, the errors came to {found.wape:.0%} of the actual values, "
            f"and the forecasts ran {found.lean} in total."
        ) + "".join(f" Left out as {why}: {count:,}." for why, count in left_out.items() if count)
        clause = f"the WAPE{of} was {found.wape:.0%} and the forecasts ran {found.lean}"
        yield (
            clause,
            Point(ACCURATE + f": {variable}" * bool(of), f"WAPE {found.wape:.0%}, bias {found.bias:+z.0%}", detail),
        )


def _exceptions(published: Published) -> Iterator[Point]:
    if count := published.table("exceptions").select(*KEY).n_unique():
        several = " A series can be listed more than once." if count < published.table("exceptions").height else ""
        detail = f"By kind: {exception_counts(published)}. The list under Exceptions starts with the largest.{several}"
        yield Point(EXCEPTIONS, f"{count:,} series", detail)


def _demand(published: Published) -> Answer:
    methods, accuracy = series_methods(published), dict(_accuracy(published))
    counts = commonest(methods)
    which = f"All use {counts[0][0]}." if len(counts) == 1 else f"Methods: {method_counts(counts)}."
    served = Point(SERVED, f"{len(methods):,} series", f"{_span(published)} {which if counts else ''}")
    first, clauses = (*accuracy.values(), *_exceptions(published), served), list(accuracy)[:1]
    opening = f"{len(methods):,} series {'is' if len(methods) == 1 else 'are'} forecast"
    compared, scores = _comparisons(published)
    if not compared:
        why = "No baseline has an error to compare with" if tested_groups(published) else "No backtest has a score"
        rest = (
            f". In the backtest, {clauses[0]}."
            if clauses
            else ", but the history is too short or too flat to say how well."
        )
        return Answer(
            opening + rest, (*first, Point(BETTER, "Not measured", f"{why}. Treat the forecasts as a first guess."))
        )
    baseline, gain = demand_baseline(published), _range(list(compared.values()))
    link = {"mixed results": "against", "about the same": "error as"}.get(gain, "than")
    short = "" if baseline == NAIVE else ", as the history is too short to repeat a season"
    detail = f"The baseline is {_in_words(published, baseline)} ({baseline}){short}. {' '.join(compared)}"
    if scores.height and (others := series_scores(published).height - scores.height):
        detail += f" Left out as too young or too flat to compare: {others:,}."
    versus = f"with {gain} {link} {_in_words(published, baseline)}"
    return Answer(
        f"{opening}. In the backtest, {clauses[0]}, {versus}." if clauses else f"{opening}, {versus} in the backtest.",
        (*first, Point(BETTER, gain.capitalize(), detail), _demand_certainty(published, scores)),
    )


def _certainty(published: Published, slices: pl.DataFrame) -> Point:
    config = published.config
    clear = slices.filter(pl.col("ratio") < 1, pl.col("dm_q") < config.gate.alpha).height
    trials, proved = ((slices["stage"] == stage).sum() for stage in (ON_TRIAL, PROVED))
    stages = f"A challenger is proved in {proved:,}." if proved else "No challenger is served on proof."
    if trials:
        stages += f" A challenger is on trial in {trials:,}, and goes back if it falls behind."
    return Point(
        SURE,
        f"Clear in {clear:,} of {counted(slices.height, 'slice')}" if clear else "No clear gain yet",
        f"A gain is clear when it is unlikely to be luck. {stages}{_bands(published)}",
    )


def _gated(published: Published) -> Answer:
    slices = served_ratios(published)
    counts = commonest(pl.Series([with_stage(*row) for row in slices.select("method", "stage").iter_rows()]))
    alone, method = len(counts) == 1, counts[0][0]
    which = "It serves every slice" if alone else f"Slices: {method_counts(counts)}"
    served = Point(
        SERVED,
        method if alone else f"{len(counts)} methods",
        f"{_span(published)} {which}. A slice is one variable at one range of lead times.",
    )
    opening = f"{method} is served" if alone else f"{len(counts)} methods are served"
    scored = slices.drop_nulls("ratio")
    if scored.is_empty():
        return Answer(
            f"{opening}. There are too few scored forecasts to measure a gain.",
            (served, Point(BETTER, "Not measured", "The backtest has no case in common with the baseline yet.")),
        )
    names = scored["reference"].unique().sort().to_list()
    if (scored["method"] == scored["reference"]).all():
        detail = "No other method has earned its place, so the baseline itself is served."
        return Answer(
            f"{opening}: nothing has been promoted yet.", (served, Point(BETTER, "It is the baseline", detail))
        )
    baseline = _in_words(published, names[0]) if len(names) == 1 else "each variable's baseline"
    ratio, best, worst = scored.select(mean=pl.mean("ratio"), best=pl.min("ratio"), worst=pl.max("ratio")).row(0)
    spread = f", from {gain_words(worst, 1)} to {gain_words(best, 1)}" if worst - best >= 0.01 else ""
    return Answer(
        f"{opening}, with {against(ratio, baseline)} in the backtest.",
        (
            served,
            Point(
                BETTER,
                gain_words(ratio, 1).capitalize(),
                f"Against {' and '.join(names)} on the same cases. "
                f"It is the mean over {counted(scored.height, 'slice')}{spread}.",
            ),
            _certainty(published, slices),
        ),
    )


@once
def answer(published: Published) -> Answer:
    if published.table("release").is_empty():
        return Answer("Nothing is served yet. The data has been read, and the first release is pending.")
    return _gated(published) if published.policy.follows_evidence else _demand(published)
