"""Taking in a product's covariates, and what its user has to know of them. Nothing here writes."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cache, cached_property, partial
from typing import NamedTuple

import numpy as np
import polars as pl

from forecast_assets.backtest.history import Origin
from forecast_assets.backtest.records import Window
from forecast_assets.core.shards import MOST_SHARDS, WHOLE, Shard, in_turn, shard_numbers
from forecast_assets.core.tables import distinct
from forecast_assets.core.threads import streamed
from forecast_assets.intake.covariates.checks import SEEN, Checks
from forecast_assets.intake.covariates.groups import Groups
from forecast_assets.intake.covariates.meanings import is_price
from forecast_assets.intake.covariates.reading import Context, by_name, from_sales, read_plans, with_plans
from forecast_assets.intake.covariates.rows import COVARIATES, GIVEN
from forecast_assets.intake.observations.export import Export, cut_for
from forecast_assets.intake.observations.identities import new_keys
from forecast_assets.intake.observations.quality import counted
from forecast_assets.panel.covariates.arrivals import in_time_for, merge_covariates
from forecast_assets.panel.inputs import COVARIATES_KEY, Extent, Inputs
from forecast_assets.panel.panel import Panel, VariablePanel
from forecast_assets.pipeline.ingestion.admission import Admission, lasting_archive
from forecast_assets.pipeline.partitions import Partition, last_complete
from forecast_assets.serving.ledger import Ledger
from forecast_assets.store.archives import Archive, Draft, is_before
from forecast_assets.store.project import Product
from forecast_assets.store.sharded import Piece, Spool, parts_of, read_shard

_SEEN = "seen"  # a label of the covariates
_SERIES = pl.col("series")


@dataclass(frozen=True)
class Admitted:
    covariates: Draft
    warnings: list[str]
    labels: dict[str, str]


class _Checked(NamedTuple):
    shard: Shard
    old: pl.DataFrame  # what the store holds
    new: pl.DataFrame  # what the files say
    names: tuple[set[str], set[str]]  # the covariates of each, in any shard


def _cut(keys: pl.DataFrame, context: Context) -> Piece:
    series = keys["series"].replace(context.renamed(keys["series"].drop_nulls()))
    return Piece.cut(keys, np.where(series.is_null(), -1, shard_numbers(series, MOST_SHARDS)))


def given_covariates(
    context: Context, export: Export | None, shards: Sequence[Shard]
) -> Iterator[tuple[Shard, dict[str, pl.DataFrame]]]:
    """What the files say of each shard, by covariate. `shards` are at least as fine as the export's."""
    plans, groups = None, Groups()
    for read in export.shards if export else [WHOLE]:
        sales = list(from_sales(context, export, read)) if export and context.config.covariates.roles else []
        if plans is None:
            named = [export.series] if export and read != WHOLE else [part["series"].unique() for part in sales]
            plans = read_plans(context, pl.concat([context.series.clear(), *named]))
            pieces = [_cut(keys, context) for _, keys in plans] if len(shards) > 1 else []
        cuts = [parts_of(part, read, len(shards)) for part in sales]
        for shard in in_turn(read.parts(len(shards)), "Checking the covariates"):
            parts = list(map(next, cuts))
            own = [(plan, pieces[place].of(shard) if pieces else keys) for place, (plan, keys) in enumerate(plans)]
            yield shard, by_name(context, with_plans(context, parts, own, groups))
    for plan, _ in plans or ():
        groups.refuse_unknown(plan)


def admit_covariates(product: Product, admission: Admission) -> Admitted:
    """All that the store is to hold: what the files say now, and the plans that earlier decisions were made with."""
    config, table = product.config, Inputs(product).covariates_table
    if not (config.covariates.roles or config.covariates.plan):
        (none := Spool()).add(WHOLE, COVARIATES.empty())
        return Admitted(Draft(table, none), [], {})
    return next(filter(None, (_admitted(product, admission, *each) for each in _attempts(product, admission))))


def _attempts(product: Product, admission: Admission) -> Iterator[tuple[list[Shard], Archive | None]]:
    """The shards to read in, and the archive to leave as it is. The last attempt keeps none, and so cannot fail."""
    shards = admission.shards
    if admission.truth.kept:  # then the shards are cut for the recent rows alone
        if archive := lasting_archive(product, Inputs(product).covariates_table):
            yield shards, archive
        rows = admission.truth.scan().select(pl.len()).collect().item()
        shards = max(shards, cut_for(product.config, rows, len(admission.series)), key=len)
    yield shards, None


def _reaches_into(archive: Archive | None, rows: pl.DataFrame) -> bool:
    return archive is not None and rows.select(is_before(archive.until).any()).item()


def _admitted(product: Product, admission: Admission, shards: list[Shard], archive: Archive | None) -> Admitted | None:
    """None if the `archive` cannot stay as it is, because the files or a new id change its rows."""
    config, head, extent, kept = product.config, Ledger(product.store).head(), admission.extent, Spool()
    seen = json.loads(product.store.labels(archive.key)[_SEEN]) if archive else []
    renamed = partial(new_keys, config.observations, admission.known.renamed, id_columns=admission.id_columns)
    context = Context(config, product.root, admission.id_columns, admission.series, extent.through, renamed)
    checks = Checks(context, pl.DataFrame(seen, SEEN, orient="row"))
    cutoff, later = last_complete(config, extent).cutoff, 0
    has_stored = (head or config.observations.delete_ingested) and product.store.exists(COVARIATES_KEY)
    stored = _Stored(product, renamed(Inputs(product).ids()["series"]), archive) if has_stored else None
    if stored and _reaches_into(archive, stored.moved):
        return None
    stored_names = cache(partial(_stored_names, product))

    def checked() -> Iterator[_Checked]:
        """It stops at the first shard that reaches into the archive."""
        for shard, given in given_covariates(context, admission.export, shards):
            old = stored.of(shard) if stored else COVARIATES.empty()
            new = checks.passed(given, (admission.truth.rows if archive else admission.truth).of(shard), old)
            if _reaches_into(archive, new):
                return
            names = set(distinct(old, "name"))
            if stored and shard != WHOLE and names < config.covariates.roles.keys():
                names = stored_names()
            yield _Checked(shard, old, new, (names, set(context.found)))

    def merged(each: _Checked) -> tuple[Shard, pl.DataFrame, int]:
        """With the number of planned values that came after the cutoff."""
        new = in_time_for(each.new, cutoff, Partition.at(config, cutoff).cutoff)
        is_own = _SERIES.is_not_null() | (each.shard.number == 0)
        late = new.select((pl.col("planned") & (pl.col("known_at") > cutoff) & is_own).sum()).item()
        rows = merge_covariates(each.old, new, each.names, head, cutoff, extent.through) if each.names[0] else new
        return each.shard, rows, late

    waiting = set(shards)
    for shard, rows, late in streamed(merged, checked()):
        kept.add(shard, rows)
        waiting.discard(shard)
        later += late
    if waiting:
        return None
    warnings = checks.conclude()
    if later:
        warnings.append(
            f"The sales end too long before {counted(later, 'planned value')} became known. Those count once the "
            "sales have caught up. Until then, `predict --plan FILE` shows their effect."
        )
    return Admitted(
        Draft(Inputs(product).covariates_table, kept, archive), warnings, {_SEEN: json.dumps(checks.seen.rows())}
    )


def _stored_names(product: Product) -> set[str]:
    """Of the covariates that still have their role."""
    stored = Inputs(product).scan_covariates().select("name", "role").unique().collect(engine="streaming")
    return {name for name, role in stored.iter_rows() if product.config.covariates.roles.get(name) == role}


@dataclass(frozen=True)
class _Stored:
    """The covariates that still have their role, under the ids that the series go by now, less a `kept` archive."""

    product: Product
    keys: dict[str, str]  # the new id of each series that has one
    kept: Archive | None

    @cached_property
    def moved(self) -> pl.DataFrame:
        if not self.keys:
            return COVARIATES.empty()
        rows = Inputs(self.product).scan_covariates().filter(_SERIES.is_in(list(self.keys)))
        return rows.with_columns(_SERIES.replace(self.keys)).collect(engine="streaming")

    def of(self, shard: Shard) -> pl.DataFrame:
        product, roles = self.product, self.product.config.covariates.roles
        rows = read_shard(product.store, COVARIATES_KEY, shard) if self.kept else Inputs(product).covariates(shard)
        if self.moved.height:
            rows = pl.concat([rows.filter(~_SERIES.is_in(list(self.keys)).fill_null(False)), shard.of(self.moved)])
        return rows.filter(pl.col("role") == pl.col("name").replace_strict(roles, default="", return_dtype=pl.String))


def _reaches(panel: Panel, variable: VariablePanel, window: Window, cutoff: datetime) -> bool:
    """Whether the plan plainly has every known covariate of every series through the horizon."""
    config, calendar = variable.config, variable.config.calendar
    start, end = map(calendar.start_at, (window.end, window.end + window.horizon))
    is_ahead = pl.col("time").is_between(start, end, "left")
    rows = panel.stored.covariates.filter(is_ahead).filter("planned", (pl.col("known_at") <= cutoff).fill_null(True))
    is_blank = pl.col("name").is_in(list(filter(is_price, config.covariates.known))) & (pl.col("value") == 0)
    if not rows.select((GIVEN & ~is_blank).all()).item() or rows["series"].has_nulls():
        return False
    series = pl.concat([variable.truth.series, rows["series"]]).n_unique()
    return rows.n_unique(["name", "series", "time"]) == len(config.covariates.known) * series * window.horizon


def short_plans(panel: Panel, extent: Extent) -> Iterator[str]:
    """What is assumed where the plan does not reach through the horizon."""
    variable = next(iter(panel.variables.values()), None)
    if variable is None or not variable.config.covariates.known:
        return
    cutoff = last_complete(variable.config, extent).cutoff
    if (span := variable.truth.span(cutoff)) is None:
        return
    window = Window(span[1], variable.config.horizon)
    if _reaches(panel, variable, window, cutoff):
        return
    origin = Origin.at(variable, cutoff, window, reads_shapes=True)
    width, calendar = origin.recorded.shape[1], variable.config.calendar
    is_open = True if origin.history.open is None else origin.history.open[:, width:]
    for name, plan in origin.plans.items():
        if (assumed := (plan.assumed[:, width:] & is_open)[:, origin.steps]).any():
            first = calendar.date_at(calendar.start_at(window.end + int(assumed.any(axis=0).argmax())))
            lacking = pl.Series(np.asarray(assumed.any(axis=1)))
            whom = (
                ""
                if lacking.all()
                else f" for {counted(int(lacking.sum()), 'series')}, such as '{origin.series.filter(lacking)[0]}'"
            )
            yield f"The plan has no '{name}' from {first}{whom}. Where it is silent, {plan.assumption} is assumed."
