"""Another plan laid over the stored one, for a forecast that is not kept."""

from dataclasses import replace
from datetime import datetime
from pathlib import Path

import polars as pl

from forecast_assets.core.config.covariates import Plan
from forecast_assets.core.errors import InputError
from forecast_assets.core.shards import Shard
from forecast_assets.intake.covariates.checks import refuse_unknown, refuse_unseen, unknown_series
from forecast_assets.intake.covariates.groups import Groups, grouped
from forecast_assets.intake.covariates.plans import PlanTable, read_plan
from forecast_assets.intake.covariates.prices import refuse_odd_prices, usual_prices
from forecast_assets.intake.covariates.reading import (
    Context,
    from_launch,
    is_dated,
    launches,
    placed,
    plan_rows,
    priced,
)
from forecast_assets.intake.covariates.rows import CELL, COVARIATES, GIVEN, as_text
from forecast_assets.intake.formats.raw import listed, setting
from forecast_assets.panel.panel import Panel
from forecast_assets.panel.panels import Panels
from forecast_assets.pipeline.ingestion.ingest import Ingested
from forecast_assets.store.project import Product


def _read(product: Product, file: Path, id_columns: tuple[str, ...]) -> PlanTable:
    config, covariates = product.config, product.config.covariates

    def read(flag: str | None) -> PlanTable:
        source, names = Plan(path=str(file.absolute()), flag=flag), (*covariates.known, *covariates.static)
        return grouped(read_plan(source, config, product.root, id_columns, names), covariates.static)

    plan, flags = read(None), [each.flag for each in covariates.plan if each.flag]
    if not plan.columns and len(flags) == 1:  # a list of dates, like the product's own
        plan = read(flags[0])
    if not plan.columns:
        raise InputError(
            f"{plan.file}: has none of the known covariates, {listed(covariates.known)}. It has {listed(plan.unused)}."
        )
    return replace(plan, groups=()) if len(plan.ids) == len(id_columns) else plan


def with_plan(product: Product, ingested: Ingested, file: Path, cutoff: datetime) -> tuple[Panels, list[str]]:
    """The panel in which the file's values for the periods ahead became known at the cutoff, and notes on the file."""
    config, panels, manifest = product.config, ingested.panels, ingested.manifest
    known, calendar = config.covariates.known, config.calendar
    if not known:
        raise InputError(f"{config.name} has no covariate that a plan could change. Name one with {setting('known')}.")
    plan = _read(product, file, manifest.id_columns)
    context = Context(config, product.root, manifest.id_columns, panels.census["series"], manifest.through)
    named, seen, prices, attributes, unsold = [context.series], [], [], [], []
    beside = [COVARIATES.empty()]  # they give the regular price around a dated one
    for stored in (panel.stored.covariates for panel in panels.each(cutoff, "Reading the covariates")):
        named.append(stored["series"].unique().drop_nulls())
        past = stored.filter(GIVEN, pl.col("time") < manifest.through)
        seen.append(past.select("name", "value", "label", "planned").unique())
        attributes.append(stored.filter(role="static").sort("known_at"))
        unsold.append(launches(stored, context))
        prices.append(usual_prices(past))
        if plan.has_dated_prices:
            standing = stored.filter((pl.col("known_at") <= cutoff).fill_null(True), role="known")
            beside.append(standing.sort("known_at").unique(CELL, keep="last", maintain_order=True))
    series = pl.concat(named).unique().sort()
    context.recorded.update(pl.concat(seen).filter(planned=False)["name"])
    keys = (groups := Groups()).members(plan, placed(context, plan, series), pl.concat(attributes))
    groups.refuse_unknown(plan)
    end = calendar.start_at(calendar.index_at(manifest.through) + config.horizon)
    parts = []
    for read in plan_rows(context, plan, keys):
        rows = priced(context, plan, read, COVARIATES.concat(beside)) if is_dated(read) else read
        ahead = rows.filter(GIVEN, pl.col("time").is_between(manifest.through, end, "left"))
        refuse_unknown(unknown_series(ahead, series), series)
        history = pl.concat(seen).filter(pl.col("name").is_in(ahead["name"].unique().implode()))
        ahead = as_text(ahead, is_text=history["label"].count() > 0)
        refuse_odd_prices(ahead, pl.concat(prices).unique(["name", "series"]))
        refuse_unseen(ahead, history)
        general = ahead.filter(pl.col("series").is_null()).drop("series").join(series.to_frame("series"), how="cross")
        own = ahead.drop_nulls("series").sort("stated_at")
        is_broad = len(plan.ids) < len(manifest.id_columns)
        parts += [from_launch(general, pl.concat(unsold)), from_launch(own, pl.concat(unsold)) if is_broad else own]
    if (new := COVARIATES.concat(parts).unique(CELL, keep="last", maintain_order=True)).is_empty():
        first, last = map(calendar.date_at, (manifest.through, calendar.start_at(calendar.index_at(end) - 1)))
        raise InputError(f"{plan.file}: has no value for a period that is forecast, from {first} to {last}.")
    new = COVARIATES.conform(new.with_columns(known_at=cutoff, stated_at=None))

    def load(shard: Shard) -> Panel:
        stored, own = (panel := panels.load(shard)).stored, shard.of(new)
        kept = stored.covariates.join(own, on=[*CELL, "known_at"], how="anti", maintain_order="left")
        changed = replace(stored, covariates=pl.concat([kept, own]))
        return Panel.of(config, lambda: changed, stored.zeros_until, panel.packed, panel.sources, panel.flags)

    notes = [*plan.notes, *([f"{plan.file}: not used: {listed(plan.unused)}."] if plan.unused else [])]
    return replace(panels, load=load), notes
