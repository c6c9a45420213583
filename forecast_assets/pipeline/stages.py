"""The stages of a run, the same for every kind of product. Orchestration makes one asset of each.

A stage does its work for one partition and returns figures that describe it. It makes for itself whatever an earlier
stage has not stored, so any stage can be run alone.
"""

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from typing import Any

import polars as pl

from forecast_assets.core.calendar import INSTANT
from forecast_assets.core.errors import ForecastAssetsError
from forecast_assets.core.tables import CASE, KEY, LEAD, METHOD, PANEL, SCORES, SOURCES, Table
from forecast_assets.panel.arrivals import STORED_TRUTH
from forecast_assets.pipeline.checks import served_in
from forecast_assets.pipeline.partitions import Partition
from forecast_assets.pipeline.published import TABLES, Published
from forecast_assets.pipeline.run import Run

Figures = Mapping[str, Any]
PREVIEW_ROWS = 8

FOLD_PLAN = Table(
    "fold_plan",
    "The origins at which methods are fitted.",
    {
        "variable": KEY["variable"],
        "origin": (INSTANT, "Methods learn from the truth known by this time."),
        "until": (INSTANT, "The fold's cases are issued up to this time."),
        "horizon": (pl.Int32, "Demand: the periods forecast."),
        "served": (pl.Boolean, "Demand: whether its models get the full search of a served forecast."),
        "fitted": (pl.Boolean, "False during the warm-up."),
        "layer": (pl.String, "Its part in the policy's decision."),
    },
)
FOLD_FORECASTS = Table(
    "fold_forecasts",
    "Every method's forecast of every case of a fold.",
    {**CASE, **LEAD, **METHOD, "forecast": (pl.Float64, "The point forecast.")},
)


@dataclass(frozen=True)
class Stage:
    name: str
    after: tuple[str, ...]
    description: str
    table: Table
    work: Callable[[Run, Partition], Figures]
    rows: Callable[[Run, Published], pl.DataFrame]  # the product's current table, or its first rows
    current: bool = False  # whether `rows` is whole, for users' own assets to read
    in_order: bool = False  # whether a partition depends on the one before it
    needs_evaluation: bool = True
    prepare: Callable[[Run], object] = lambda run: None  # once, before the partitions

    def __call__(self, run: Run, partition: Partition) -> Figures:
        outcome = run.outcome(partition)
        said = {"outcome": outcome.name} | ({"reason": outcome.reason} if outcome.reason else {})
        return said if self.needs_evaluation and outcome.name != "evaluated" else {**said, **self.work(run, partition)}


def _truth(run: Run, partition: Partition) -> Figures:
    known = run.ingested.archive.truth["known_at"]
    return {
        "rows known": (known <= partition.cutoff).sum(),
        "rows new": known.is_between(partition.start, partition.cutoff, "right").sum(),
    }


def _sources(run: Run, partition: Partition) -> Figures:
    issued = run.ingested.archive.sources.filter(
        pl.col("issue_time").is_between(partition.start, partition.cutoff, "right")
    )
    return {"rows issued": issued.height, "sources": issued["source"].n_unique()}


def _panel(run: Run, partition: Partition) -> Figures:
    archive = run.ingested.archive
    spans = [span for each in archive.variables.values() if (span := each.truth.span(partition.cutoff))]
    series = [each.truth.known_series(partition.cutoff) for each in archive.variables.values()]
    return {
        "series": pl.concat(series).n_unique() if series else 0,
        "variables": len(spans),
        "periods": max((end - first for first, end in spans), default=0),
    }


def _stop_if_all_failed(run: Run) -> None:
    if all(run.outcome(partition).name == "failed" for partition in run.partitions):
        raise ForecastAssetsError(
            f"{run.config.name} {run.partitions[-1].key}: {run.outcome(run.partitions[-1]).reason}"
        )


def _fold_plan(run: Run, partition: Partition) -> Figures:
    look = run.look(partition)
    return {"folds": sum(len(folds.plan) for folds in look.folds.values()), "methods": len(look.identities())}


def _plan_rows(run: Run, _: Published) -> pl.DataFrame:
    looks = [run.look(partition) for partition in run.evaluated()[-1:]]
    return FOLD_PLAN.of(
        {"variable": name, **asdict(fold)}
        for look in looks
        for name, folds in look.folds.items()
        for fold in folds.plan[::-1]
    )


def _fit_all_at_once(run: Run) -> None:
    """The last partition's folds include the others', and fitting them together keeps every core busy."""
    if run.config.kind != "demand" and len(evaluated := run.evaluated()) > 1:
        run.look(evaluated[-1]).fit()


def _forecasts(run: Run, partition: Partition) -> Figures:
    fits = run.look(partition).fit()
    if partition == run.partitions[-1]:
        run.workers.close()  # their memory is of more use to the later stages
    return {"fits": fits}


def _forecast_rows(run: Run, _: Published) -> pl.DataFrame:
    everyone = [folds for partition in run.evaluated()[-1:] for folds in run.look(partition).folds.values()]
    return FOLD_FORECASTS.concat(
        first.with_columns(method=pl.lit(method), forecast=pl.lit(points[0]).fill_nan(None))
        for folds in everyone[:1]
        for last in [folds.forecasts(folds.plan[-1])]
        for first in [last.cases.head(1)]
        for method, points in last.points.items()
        if len(points)
    ).drop_nulls("forecast")


def _scores(run: Run, partition: Partition) -> Figures:
    if len(run.partitions) == 1:  # of a range, only the latest look is kept
        run.look(partition).expect_evaluation()
    scores = run.look(partition).scores
    return {"forecasts scored": scores["n"].cast(pl.Int64).sum(), "rounds": scores["round"].n_unique()}


def _leaderboard(run: Run, partition: Partition) -> Figures:
    board = run.look(partition).leaderboard
    default = (
        board.filter(method=run.config.default_method)
        .group_by("variable")
        .agg(mae=pl.col("mae").dot("n") / pl.col("n").sum())
    )
    return {"rows": board.height} | {
        f"{name}: {run.config.default_method} MAE": mae for name, mae in default.sort("variable").iter_rows()
    }


def _evidence(run: Run, partition: Partition) -> Figures:
    evaluation = run.look(partition).evaluation
    evidence = run.evaluations.table(evaluation.id, "evidence")
    figures = {
        "evaluation": evaluation.id,
        "proved": evidence[run.config.gate.rule].sum(),
        "largest log e": evidence["log_e"].max(),
    }
    return figures | {f"{name}: policy MASE": groups["all"].mase for name, groups in evaluation.accuracy.items()}


def _of_last_look(name: str) -> Callable[[Run, Published], pl.DataFrame]:
    """A backfill of the past does not replace a current table."""

    def rows(run: Run, published: Published) -> pl.DataFrame:
        newest = published.latest
        if (evaluated := run.evaluated()) and (newest is None or newest.cutoff <= evaluated[-1].cutoff):
            return run.evaluations.table(run.look(evaluated[-1]).id, name)
        return published.table(name)

    return rows


def _release(run: Run, partition: Partition) -> Figures:
    entry = run.decide(partition)
    if entry is None:
        return {"decision": "None: the ledger had passed this partition."}
    ledger = "replay" if run.ledger_for(partition).replay else "real"
    return {
        "release_id": entry.release_id,
        "approvals": int(entry.approval is not None),
        "ledger": ledger,
        "change": entry.reason or None,
    }


def _served(run: Run, partition: Partition) -> Figures:
    status, band = served_in(run, partition).select("status", "lo_80")
    return {
        "forecasts": len(status),
        "degraded": (status == "degraded").sum(),
        "fallbacks": (status == "fallback").sum(),
        "with no band": band.null_count(),
    }


def _live_ledger(run: Run, partition: Partition) -> Figures:
    entry = run.entry(partition)
    if entry is None or entry.verdicts is None:
        return {"verdicts": 0, "demotions": 0}
    verdicts = run.store.get("verdicts", entry.verdicts)
    worst = verdicts.select((pl.col("live_error") / pl.col("backtest_error")).max()).item()
    return {
        "verdicts": verdicts.height,
        "demotions": (verdicts["verdict"] == "demoted").sum(),
        "worst served ÷ backtest": worst,
    }


def _published(name: str) -> Callable[[Run, Published], pl.DataFrame]:
    return lambda _, published: published.table(name)


STAGES = (
    Stage(
        "truth",
        (),
        "Observations as they were read, each with the time at which it became known. Revisions are appended.",
        STORED_TRUTH,
        _truth,
        lambda run, _: run.ingested.archive.stored.truth.tail(PREVIEW_ROWS),
        needs_evaluation=False,
    ),
    Stage(
        "sources",
        (),
        "Other people's forecasts, as issued.",
        SOURCES,
        _sources,
        lambda run, _: run.ingested.archive.sources.tail(PREVIEW_ROWS),
        needs_evaluation=False,
    ),
    Stage(
        "panel",
        ("truth", "sources"),
        "Every series and period as known at the cutoff, after quality control.",
        PANEL,
        _panel,
        lambda run, _: PANEL.conform(
            run.ingested.archive.truth.lazy()
            .filter(pl.col("known_at") <= run.partitions[-1].cutoff)
            .tail(PREVIEW_ROWS)
            .collect()
        ),
        needs_evaluation=False,
    ),
    Stage(
        "fold_plan",
        ("panel",),
        "The origins of the backtest.",
        FOLD_PLAN,
        _fold_plan,
        _plan_rows,
        prepare=_stop_if_all_failed,
    ),
    Stage(
        "forecasts",
        ("fold_plan",),
        "Every method's forecasts at every origin, audited for leakage. Stored ones are not fitted again.",
        FOLD_FORECASTS,
        _forecasts,
        _forecast_rows,
        prepare=_fit_all_at_once,
    ),
    Stage(
        "scores",
        ("forecasts",),
        "Errors against the truth known at the cutoff, summed per slice and round.",
        SCORES,
        _scores,
        lambda run, _: SCORES.concat(
            run.look(partition).scores.tail(PREVIEW_ROWS) for partition in run.evaluated()[-1:]
        ),
    ),
    Stage(
        "leaderboard",
        ("scores",),
        "Each method's scores by variable and lead bucket. The top of it is not always served: see `evidence`.",
        TABLES["leaderboard"][0],
        _leaderboard,
        _of_last_look("leaderboard"),
        current=True,
    ),
    Stage(
        "evidence",
        ("scores",),
        "What the tests say of each method, and what the policy makes of each series.",
        TABLES["evidence"][0],
        _evidence,
        _of_last_look("evidence"),
        current=True,
        in_order=True,
    ),
    Stage(
        "release",
        ("leaderboard", "evidence"),
        "The method that serves each slice, after the policy and the live gate. A change is a new, approved release.",
        TABLES["release"][0],
        _release,
        _published("release"),
        current=True,
        in_order=True,
    ),
    Stage(
        "served",
        ("release",),
        "The forecasts issued in the partition, each under the release in force. Downstream assets get the newest.",
        TABLES["forecasts"][0],
        _served,
        _published("forecasts"),
        current=True,
    ),
    Stage(
        "live_ledger",
        ("served",),
        "The live gate's verdicts: served error against backtest error, demotions and re-hearings.",
        TABLES["live_ledger"][0],
        _live_ledger,
        _published("live_ledger"),
        current=True,
    ),
)


def run_stages(run: Run) -> None:
    """Everything up to the served forecasts, without Dagster. The leakage audit is part of the work itself."""
    for stage in STAGES:
        stage.prepare(run)
        for partition in run.partitions:
            stage(run, partition)
