"""The panel in the store: the inputs at the product's periods, packed, so that a shard opens quickly.

What is made from an archive has tables of its own, and stays as long as that archive does.
"""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from functools import cache, partial

import polars as pl

from forecast_assets.core.config.fingerprints import reading_fingerprint
from forecast_assets.core.errors import StoreError
from forecast_assets.core.identity import fingerprint
from forecast_assets.core.shards import WHOLE, Shard, in_turn
from forecast_assets.core.tables import SOURCES
from forecast_assets.core.threads import streamed
from forecast_assets.intake.covariates.rows import COVARIATES
from forecast_assets.panel.covariates.vintages import pack_covariates
from forecast_assets.panel.inputs import Inputs, Manifest
from forecast_assets.panel.packed import RUNS, Packed
from forecast_assets.panel.panel import Panel, Stored
from forecast_assets.panel.truth import pack_truth
from forecast_assets.store.sharded import Spool, parts_of, read_shard, stored_starts
from forecast_assets.store.store import Store

Prepare = Callable[[Stored, Shard], Panel]
Pack = Callable[[pl.DataFrame, Shard], Mapping[str, pl.DataFrame]]  # a shard's tables, by the ends of their names
_MADE_FROM, _TABLES = "made_from", "tables"
_INDEX = "panel/sources.parquet"  # it is written last, and its labels list the other tables with what each is made from


def _made_from(store: Store, key: str) -> str | None:
    with suppress(StoreError):
        return store.labels(key).get(_MADE_FROM)
    return None


def _listed(store: Store) -> dict[str, str]:
    return dict(each.split("=") for each in store.labels(_INDEX).get(_TABLES, "").split())


def panel_label(store: Store) -> str | None:
    """What the stored panel was made from, if it is whole."""
    label = _made_from(store, _INDEX)
    tables = _listed(store) if label else {}
    return label if tables and all(_made_from(store, key) == own for key, own in tables.items()) else None


def _put_packed(store: Store, source: str, name: str, pack: Pack, label: str, count: int) -> Iterator[tuple[str, str]]:
    """Gives each table's key with its label."""
    keys = {end: f"panel/{name}{end}.parquet" for end in pack(store.scan(source).head(0).collect(), WHOLE)}
    if any(_made_from(store, key) != label for key in keys.values()):
        spools, shards = {end: Spool() for end in keys}, WHOLE.parts(len(stored_starts(store, source)) - 1)
        packed = streamed(lambda each: pack(read_shard(store, source, each), each), in_turn(shards, "Making the panel"))
        for shard, tables in zip(shards, packed, strict=True):
            for end, rows in tables.items():
                for part, own in zip(shard.parts(count), parts_of(rows, shard, count), strict=True):
                    spools[end].add(part, own)
        for end, spool in spools.items():
            spool.put(store, keys[end], {_MADE_FROM: label})
    return ((key, label) for key in keys.values())


def store_panel(inputs: Inputs, manifest: Manifest, prepare: Prepare, label: str, count: int) -> None:
    """It is cut into at least `count` shards, so that opening one of so many reads no other's rows."""
    store, config = inputs.store, inputs.product.config

    def truth(rows: pl.DataFrame, shard: Shard) -> dict[str, pl.DataFrame]:
        panel = prepare(Stored(rows, SOURCES.empty(), manifest.zeros_until), shard)
        packed = pack_truth(config, panel.truth)
        return {"": packed.rows, "_runs": packed.runs, "_flags": panel.flags}

    def covariates(rows: pl.DataFrame, shard: Shard) -> dict[str, pl.DataFrame]:
        packed = pack_covariates(config, rows)
        return {"": packed.rows, "_runs": packed.runs}

    tables: dict[str, str] = {}
    for name, table, pack in (
        ("truth", inputs.truth_table, truth),
        ("covariates", inputs.covariates_table, covariates),
    ):
        if archive := table.archive:
            settings = fingerprint(archive.key, reading_fingerprint(config))
            tables.update(_put_packed(store, archive.key, f"archived_{name}", pack, settings, count))
        if store.exists(table.key):
            tables.update(_put_packed(store, table.key, name, pack, label, count))
    none = store.scan(inputs.truth_table.key).head(0).collect()
    sources = prepare(Stored(none, inputs.sources(manifest), None), WHOLE).sources
    store.put(_INDEX, sources, {_MADE_FROM: label, _TABLES: " ".join(map("=".join, tables.items()))})


def read_panel(inputs: Inputs, manifest: Manifest, variables: Collection[str], shard: Shard) -> Panel:
    """A shard's archived truth is read on first use, if its later periods show that it has all the `variables`."""
    store, listed = inputs.store, _listed(inputs.store)

    def read(name: str, *otherwise: pl.DataFrame, prefixes: tuple[str, ...] = ("", "archived_")) -> pl.DataFrame:
        keys = (key for key in listed if key in {f"panel/{prefix}{name}.parquet" for prefix in prefixes})
        return inputs.unchanged(
            manifest, shard, pl.concat([read_shard(store, key, shard) for key in keys] or otherwise)
        )

    stored: Callable[[], Stored] = partial(inputs.stored, manifest, shard)

    @cache
    def covariates() -> Packed:
        return Packed(read("covariates", COVARIATES.empty()), read("covariates_runs", RUNS.empty()))

    if shard == WHOLE:  # it is read at once, so that a later ingestion does not disturb the run
        stored = cache(stored)
        stored(), covariates()
    config, sources, flags = inputs.product.config, store.read(_INDEX), read("truth_flags")

    def panel_of(truth: Packed) -> Panel:
        return Panel.of(config, stored, manifest.zeros_until, truth, sources, flags, covariates)

    def whole() -> Packed:
        return Packed(read("truth"), read("truth_runs"))

    if shard != WHOLE and "panel/archived_truth.parquet" in listed:
        recent = panel_of(Packed(read("truth", prefixes=("",)), read("truth_runs", prefixes=("",))))
        if recent.variables.keys() >= set(variables):
            return recent.end_of(whole)
    return panel_of(whole())
