"""A product's results as they stand in its store, by table name. Reading takes no lock and changes nothing."""

import threading
from collections.abc import Callable, Iterator
from datetime import datetime
from difflib import get_close_matches
from functools import cached_property, partial, wraps
from typing import TypeVar, cast

import polars as pl

from forecast_assets.backtest.designs import DESIGNS
from forecast_assets.backtest.designs.base import Design
from forecast_assets.core.calendar import INSTANT
from forecast_assets.core.config import ProductConfig
from forecast_assets.core.errors import InputError
from forecast_assets.core.tables import CANDIDATES, KEY, PANEL, SCORES, SERIES, SOURCES, Table, distinct, in_parts, lean
from forecast_assets.core.threads import streamed
from forecast_assets.intake.covariates.rows import COVARIATES
from forecast_assets.intake.periods.sensors import FLAGS
from forecast_assets.intake.sources.periods import SOURCE_FLAGS, source_flags
from forecast_assets.panel.arrivals import STORED_TRUTH
from forecast_assets.panel.covariates.given import PanelCovariates
from forecast_assets.panel.inputs import Inputs, Manifest, successors
from forecast_assets.panel.packed import Packed
from forecast_assets.panel.panel import VariablePanel
from forecast_assets.panel.panels import Panels
from forecast_assets.panel.shape.table import SHAPES
from forecast_assets.pipeline.steps.inputs import current_panels
from forecast_assets.pipeline.tables.exceptions import EXCEPTIONS, exceptions
from forecast_assets.pipeline.tables.reading import read_lean
from forecast_assets.pipeline.tables.uplift import uplift
from forecast_assets.planning.adjustments import (
    ADJUSTED,
    MEMBERS,
    RULE,
    adjusted,
    members_of,
    moves,
    rules_in_force,
    unadjusted,
)
from forecast_assets.planning.levels import Levels
from forecast_assets.planning.merges import Merges
from forecast_assets.planning.orders.tables import ORDER_REPLAY, ORDERS, current_orders
from forecast_assets.planning.stored import kept
from forecast_assets.planning.totals.tables import BANDS, TOTALS, TOTALS_ACCURACY, reconciled, totals_table
from forecast_assets.planning.track_record import OUTCOMES, TRACK_RECORD, TRACK_SCORES, Record, record_of, track_scores
from forecast_assets.planning.value_added import ADJUSTMENTS, VALUE_ADDED, adjustments, rule_log, value_added
from forecast_assets.policies.catalog import policy_of
from forecast_assets.policies.chain.log import CHAIN_DECISIONS, CHAIN_UNITS
from forecast_assets.policies.gate.choice import PRICE, PROOFS
from forecast_assets.policies.gate.evidence import EVIDENCE
from forecast_assets.policies.gate.policy import EVIDENCE_HISTORY
from forecast_assets.policies.gate.promotions import as_stored
from forecast_assets.policies.near_misses import NEAR_MISSES
from forecast_assets.policies.policy import Policy
from forecast_assets.scoring.covariates import UPLIFT, WORTH
from forecast_assets.scoring.fold_scores import join_folds
from forecast_assets.scoring.leaderboard import COMPARISONS, DIAGNOSTICS, LEADERBOARD
from forecast_assets.serving import served
from forecast_assets.serving.evaluations import Evaluation, Evaluations
from forecast_assets.serving.history import HISTORY, history, history_before
from forecast_assets.serving.ledger import Entry, Ledger
from forecast_assets.serving.live_gate import VERDICTS, live_ledger
from forecast_assets.serving.releases import (
    APPROVALS,
    RELEASE,
    RELEASES,
    approval_log,
    approved_selections,
    load_release,
)
from forecast_assets.serving.verification import VERIFICATION, columns_to_verify, verify, with_truth
from forecast_assets.store.project import Product
from forecast_assets.store.store import table_key, table_keys

Result = TypeVar("Result")


class Published:
    def __init__(self, product: Product, ledger: Ledger | None = None) -> None:
        self.product, self.store, self.ledger = product, product.store, ledger or Ledger(product.store)
        self.evaluations, self.inputs = Evaluations(self.store), Inputs(product)
        self._derived: dict[object, object] = {}
        self._locks: dict[object, threading.Lock] = {}

    @cached_property
    def manifest(self) -> Manifest:
        if (manifest := self.inputs.manifest()) is None:
            raise InputError(f"{self.product.name} has not been run yet: `forecast-assets run {self.config.name}`.")
        return manifest

    @cached_property
    def panels(self) -> Panels:
        return current_panels(self.product, self.manifest)

    @cached_property
    def latest(self) -> Evaluation | None:
        """The newest evaluation that is whole. The boards come from it."""
        return self.evaluations.latest()

    @cached_property
    def evaluation(self) -> Evaluation | None:
        """The one behind what is served. It differs from the latest after a decided partition is run with an edit."""
        name = self.head.evaluation if self.head else None
        if name is None or (self.latest and self.latest.id == name) or self.evaluations.faults(name):
            return self.latest
        return self.evaluations.record(name)

    @property
    def known_by(self) -> datetime:
        """The time as of which the panel is shown."""
        return self.evaluation.cutoff if self.evaluation else self.manifest.ingested_at

    @cached_property
    def config(self) -> ProductConfig:
        """With the policy that made what is served."""
        policy = self.evaluation.policy if self.evaluation else self.product.config.policy
        return self.product.config.model_copy(update={"policy": policy})

    @property
    def policy(self) -> Policy:
        return policy_of(self.config)

    @property
    def design(self) -> type[Design]:
        return DESIGNS[self.config.kind]

    @cached_property
    def head(self) -> Entry | None:
        """The last committed partition."""
        return next(reversed(self.ledger.decisions().values()), None)

    def table(self, name: str) -> pl.DataFrame:
        if name not in TABLES:
            close = get_close_matches(name, TABLES, n=1)
            hint = f"Did you mean '{close[0]}'? " if close else ""
            raise InputError(f"There is no table '{name}'. {hint}The tables are {', '.join(TABLES)} and backtest.")
        return self.once(TABLES[name][1]).clone()

    def once(self, derive: Callable[["Published"], Result]) -> Result:
        """What several outputs need is made by the first to ask, while the others wait."""
        with self._locks.setdefault(derive, threading.Lock()):
            if derive not in self._derived:
                self._derived[derive] = derive(self)
        return cast(Result, self._derived[derive])


def _evaluated(table: Table) -> tuple[Table, Callable[[Published], pl.DataFrame]]:
    def read(published: Published) -> pl.DataFrame:
        evaluation = published.evaluation if table in (SERIES, CANDIDATES, SHAPES, NEAR_MISSES) else published.latest
        if evaluation is None or table.name not in evaluation.tables:
            return table.empty()
        return lean(table.conform(published.evaluations.table(evaluation.id, table.name)))

    return table, read


def once(derive: Callable[[Published], Result]) -> Callable[[Published], Result]:
    return wraps(derive)(lambda published: published.once(derive))


def candidates_where(published: Published, which: pl.Expr) -> pl.DataFrame:
    """Some rows of the table `candidates`, which has many for each series."""
    if (evaluation := published.evaluation) is None or CANDIDATES.name not in evaluation.tables:
        return CANDIDATES.empty()
    rows = published.store.scan(published.evaluations.table_key(evaluation.id, CANDIDATES.name))
    return lean(CANDIDATES.conform(rows.filter(which).collect(engine="streaming")))


def _variables(published: Published, doing: str) -> Iterator[VariablePanel]:
    for panel in published.panels.each(published.known_by, doing):
        yield from panel.variables.values()


def _panel(published: Published) -> pl.DataFrame:
    return PANEL.concat(
        each.truth.panel(published.known_by).with_columns(variable=pl.lit(each.name))
        for each in _variables(published, "Reading the panel")
    )


def histories(published: Published, series: pl.Series | None = None, periods: int | None = None) -> pl.DataFrame:
    """The panel with a row per series and variable: its `start` period and its list of `values`, or the last ones."""
    schema = pl.Schema({"series": pl.String(), "start": pl.Int64(), "values": pl.List(float), "variable": pl.String()})
    variables, as_of = _variables(published, "Reading the panel"), published.known_by
    if series is not None and len(series) < len(published.panels.shards(as_of)):  # some shards have none of them
        parts = published.panels.beside(series.to_frame("series"), as_of)
        variables = (each for panel, _ in parts for each in panel.variables.values())

    def of(each: VariablePanel) -> pl.DataFrame:
        return each.truth.histories(as_of, series, periods).with_columns(variable=pl.lit(each.name))

    return pl.concat([pl.DataFrame(schema=schema), *streamed(of, variables)])


def _exceptions(published: Published) -> pl.DataFrame:
    if not published.design.is_of_sales or published.head is None:
        return EXCEPTIONS.empty()
    shapes = published.table("shapes")
    sums = (rows.group_by(*KEY).agg(pl.sum("forecast"), pl.len()) for rows in in_parts(published.table("forecasts")))
    forecasts = pl.concat(sums).group_by(*KEY).agg(pl.sum("forecast") / pl.sum("len"))

    def of(each: VariablePanel) -> pl.DataFrame:
        truth = each.truth
        own = pl.col("series").is_in(truth.series.implode()) & (pl.col("variable") == truth.variable)
        return exceptions(truth, published.known_by, shapes.filter(own), forecasts.filter(own))

    rounded = forecasts.cast({"forecast": pl.Float32})  # the last bits of a sum follow the order of the threads
    found = published.panels.remembered(
        "exceptions",
        (published.known_by, shapes.hash_rows().sum(), rounded.hash_rows().sum()),
        lambda: EXCEPTIONS.concat(streamed(of, _variables(published, "Finding the exceptions"))),
    )
    return found.sort(-pl.col("volume"), "series", "variable", "exception", "time")


def _uplift(published: Published) -> pl.DataFrame:
    covariates = published.config.covariates
    if published.evaluation is None or not (covariates.known or covariates.holidays):
        return UPLIFT.empty()
    return uplift(published.evaluations, published.evaluation.id, published.table("forecasts"))


def _scores(published: Published) -> pl.DataFrame:
    files = published.latest.scores.values() if published.latest else ()
    return SCORES.concat(join_folds(published.evaluations.scores(names)) for names in files)


def _release(published: Published) -> pl.DataFrame:
    return lean(load_release(published.store, published.ledger.release_id()))


@once
def as_served(published: Published) -> pl.DataFrame:
    """From the last entry that served anything, and the earlier ones whose forecasts reach into its partition."""
    config, entries = published.product.config, [entry for entry in published.ledger.entries() if entry.served]
    design, last_cutoff = DESIGNS[config.kind], max((entry.cutoff for entry in entries if entry.cutoff), default=None)
    if design.issues_at_cutoffs and entries:  # it replaced all that stood before it
        key = table_key("served", str(entries[-1].served))
        return lean(design.current(read_lean(published.store, key, served.SERVED), config))
    tables: list[pl.DataFrame] = []
    for entry in reversed(entries):
        if not tables or entry.served_until >= last_cutoff - 2 * config.partitions.length:  # type: ignore[operator]
            tables.insert(0, served.served_by(published.store, entry))
        if entry.cutoff is None:  # so did this
            break
    return lean(design.current(served.together(tables), config))


def is_planned(config: ProductConfig) -> bool:
    """Totals, adjustments and orders need every series to be forecast at once."""
    return DESIGNS[config.kind].issues_at_cutoffs


def levels(published: Published) -> Levels:
    """Of the series that have sold, and of the new items that are forecast."""
    series = pl.concat([published.inputs.ids()["series"], distinct(as_served(published), "series")])
    covariates = PanelCovariates(published.config, lambda: Packed(published.inputs.attributes()))
    return Levels.of(series, published.manifest.id_columns, covariates, published.ledger.head() or published.known_by)


@once
def statistical(published: Published) -> pl.DataFrame:
    return reconciled(published.store, published.config, as_served(published))


def _planned(table: Table, key: str) -> Callable[[Published], pl.DataFrame]:
    """What the step for a config key has stored for the current forecasts."""

    def read(published: Published) -> pl.DataFrame:
        issued = published.ledger.head() if getattr(published.config, key) else None
        return table.empty() if (found := kept(published.store, issued, table.name)) is None else found

    return read


def _totals(published: Published) -> pl.DataFrame:
    if not published.config.totals or (forecasts := published.table("forecasts")).is_empty():
        return TOTALS.empty()
    return totals_table(published.config, published.once(levels), forecasts, _planned(BANDS, "totals")(published))


@once
def adjusted_members(published: Published) -> pl.DataFrame:
    """The series of the totals that are adjusted in a period ahead."""
    if (rules := rules_in_force(published.ledger).drop_nulls("level")).height:
        rules = rules.filter(pl.col("valid_time") >= pl.lit(as_served(published)["valid_time"].min(), INSTANT))
    return members_of(published.ledger, rules, published.once(levels)) if rules.height else MEMBERS.empty()


def _moves(published: Published, forecasts: pl.DataFrame, rules: pl.DataFrame) -> pl.DataFrame:
    first = min(rules["adjustment"], default=len(published.ledger.entries()))
    return moves(forecasts, rules, adjusted_members(published), Merges.of(published.ledger, published.config, first))


def with_adjustments(published: Published, forecasts: pl.DataFrame) -> pl.DataFrame:
    if (rules := rules_in_force(published.ledger)).is_empty():
        return unadjusted(forecasts)
    return adjusted(forecasts, _moves(published, forecasts, rules), rules, published.config)


@once
def _record(published: Published) -> Record:
    if (cutoff := published.ledger.head()) is None or not is_planned(published.config):
        return Record(TRACK_RECORD.empty(), pl.DataFrame(schema=OUTCOMES), pl.DataFrame())
    return record_of(published.ledger, published.panels, partial(published.once, levels), published.config, cutoff)


def _track_scores(published: Published) -> pl.DataFrame:
    record = _record(published)
    return track_scores(record, published.once(levels)) if record.rows.height else TRACK_SCORES.empty()


@once
def _rule_log(published: Published) -> pl.DataFrame:
    return rule_log(published.ledger)


def _adjustments(published: Published) -> pl.DataFrame:
    if (log := _rule_log(published)).is_empty():
        return ADJUSTMENTS.empty()
    current, rules = statistical(published), rules_in_force(published.ledger)
    moved = _moves(published, current, rules)
    ahead = rules[RULE][moved["rule"]].hstack(moved["before", "after"])
    rows = adjustments(log, _record(published).outcomes, ahead, current.select(pl.min("valid_time")).item())
    return rows.with_columns(pl.col("series").replace(successors(published.store)))


def _verification(published: Published) -> pl.DataFrame:
    if published.head is None or published.head.cutoff is None:
        return VERIFICATION.empty()
    cutoff, losses = published.head.cutoff, published.evaluation.losses.values() if published.evaluation else ()
    rows = history_before(
        published.ledger, cutoff, columns_to_verify(published.config, losses), published.panels.watched(cutoff)
    )
    return verify(with_truth(rows, published.panels, cutoff))


def _flags(published: Published) -> pl.DataFrame:
    if all(map(published.config.is_demand, published.panels.variables)):  # only samples are checked
        return FLAGS.empty()
    return FLAGS.concat(each.flags for each in published.panels.each(published.known_by, "Reading"))


def _named(published: Published, table: Table, name: str | None) -> pl.DataFrame:
    return table.empty() if name is None else table.conform(published.store.get(table.name, name))


def _evidence_history(published: Published) -> pl.DataFrame:
    names = (entry.evidence for entry in published.ledger.decisions().values())
    return published.store.stack(table_keys(EVIDENCE_HISTORY.name, names), EVIDENCE_HISTORY.schema)


TABLES: dict[str, tuple[Table, Callable[[Published], pl.DataFrame]]] = {
    "forecasts": (ADJUSTED, lambda published: with_adjustments(published, statistical(published))),
    "served": (HISTORY, lambda published: history(published.ledger)),
    "totals": (TOTALS, _totals),
    "totals_accuracy": (TOTALS_ACCURACY, _planned(TOTALS_ACCURACY, "totals")),
    "orders": (ORDERS, lambda each: current_orders(each.store, each.config, each.table("forecasts"))),
    "order_replay": (ORDER_REPLAY, _planned(ORDER_REPLAY, "orders")),
    "adjustments": (ADJUSTMENTS, _adjustments),
    "value_added": (VALUE_ADDED, lambda published: value_added(_rule_log(published), _record(published).outcomes)),
    "track_record": (TRACK_RECORD, lambda published: _record(published).rows),
    "track_scores": (TRACK_SCORES, _track_scores),
    "release": (RELEASE, _release),
    "releases": (RELEASES, lambda published: approved_selections(published.ledger)),
    "approvals": (APPROVALS, lambda published: approval_log(published.ledger)),
    **{
        table.name: _evaluated(table)
        for table in (LEADERBOARD, COMPARISONS, DIAGNOSTICS, EVIDENCE, SERIES, CANDIDATES, CHAIN_DECISIONS, CHAIN_UNITS)
    },
    "shapes": _evaluated(SHAPES),
    "exceptions": (EXCEPTIONS, _exceptions),
    "near_misses": _evaluated(NEAR_MISSES),
    "proofs": (PROOFS, lambda published: as_stored(_named(published, PROOFS, published.ledger.state().proofs))),
    "price": (PRICE, lambda published: _named(published, PRICE, published.head.price if published.head else None)),
    "evidence_history": (EVIDENCE_HISTORY, _evidence_history),
    "verification": (VERIFICATION, _verification),
    "live_ledger": (VERDICTS, lambda published: live_ledger(published.ledger)),
    "replay_served": (HISTORY, lambda published: history(Ledger(published.store, replay=True))),
    "replay_releases": (RELEASES, lambda published: approved_selections(Ledger(published.store, replay=True))),
    "panel": (PANEL, _panel),
    "truth": (STORED_TRUTH, lambda published: published.inputs.truth_table.read()),
    "sources": (SOURCES, lambda published: published.panels.any.stored.sources),
    "covariates": (COVARIATES, lambda published: published.inputs.covariates()),
    "covariate_worth": _evaluated(WORTH),
    "uplift": (UPLIFT, _uplift),
    "flags": (FLAGS, _flags),
    "source_flags": (
        SOURCE_FLAGS,
        lambda published: source_flags(published.panels.any.stored.sources, published.config),
    ),
    "scores": (SCORES, _scores),
}
