"""The tables of the observations. A large export of long tables waits on disk, and is handed out shard by shard."""

from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np
import polars as pl

from forecast_assets.core.config import ProductConfig
from forecast_assets.core.config.inputs import Observations
from forecast_assets.core.shards import MOST_SHARDS, PROGRESS, WHOLE, Shard, shard_numbers, shards_for
from forecast_assets.intake.formats import limits
from forecast_assets.intake.formats.raw import RawTable
from forecast_assets.intake.formats.reading import read_slices, read_tables
from forecast_assets.intake.layouts.parsed import labels_of, named, one_named
from forecast_assets.intake.layouts.shapes import shape_of
from forecast_assets.intake.observations.identities import new_keys
from forecast_assets.intake.observations.repeats import LastExport, Repeats
from forecast_assets.intake.spelling.ids import id_text
from forecast_assets.store.sharded import Piece, Scratch

_ROW = "\0row"
_FEWEST_SERIES = 8  # in any shard
_LABELS = 100  # more than there are spellings of yes, no and nothing
_FEWEST_STAMPS = 3  # in a sample


def cut_for(config: ProductConfig, rows: int, series: int) -> list[Shard]:
    """The shards in which rows are taken in. They are small, since a row in a table takes more memory than a cell."""
    most, roles = config.backtest.shard_cells, config.covariates
    if config.kind != "demand" or rows <= most:
        return [WHOLE]
    return shards_for(rows * (1 + len((*roles.known, *roles.past, *roles.in_stock))), series, most)


def read_start(declared: Observations, root: Path, most: int) -> tuple[list[RawTable], Iterator[RawTable] | None]:
    """All the tables if they have at most so many rows. Otherwise the first slices, and what gives the others."""
    slices, tables = read_slices(declared, root, most), []
    for table in slices:
        tables.append(table)
        if sum(each.frame.height for each in tables) > most:
            return tables, slices
    return tables, None


def some_stamps(slices: Iterator[RawTable], like: RawTable, time: Sequence[str], most: int) -> RawTable:
    """Every series at a random few of the times, to tell from it which columns name the series."""
    sample, stamp, limit = like.frame.clear(), pl.struct(time).hash(), 2**64 - 1
    for table in (each for each in slices if each.frame.schema == sample.schema):
        sample = pl.concat([sample, table.frame.filter(stamp <= limit)])
        if sample.height > most:
            counts = sample.group_by(stamp=stamp).len().sort("stamp")
            limit = counts["stamp"].head(max(_FEWEST_STAMPS, (counts["len"].cum_sum() <= most).sum())).max()  # type: ignore[assignment,arg-type]
            sample = sample.filter(stamp <= limit)
    return replace(like, frame=sample, rows=pl.int_range(1, sample.height + 1, dtype=pl.UInt32, eager=True))


class Export:
    def __init__(
        self,
        config: ProductConfig,
        root: Path,
        renamed: Mapping[str, str] | None = None,
        last: LastExport | None = None,
    ) -> None:
        """`renamed` has the ids that were accepted as new. A series goes to the shard of the id that it goes by.

        With the `last` export, a large one's old rows are left out. Ask its `repeats` whether that was right.
        """
        self.shards, self.series = [WHOLE], pl.Series("series", dtype=pl.String)  # which is known only if it is cut
        self._config, self._renamed, self._scratch = config, renamed or {}, Scratch()
        self._files: dict[str, tuple[RawTable, list[Piece]]] = {}
        self.labels: dict[str, set[str]] = {}  # some of each text covariate's values, if it is cut
        self.variables: set[str] = set()  # those that a column names, if it is cut
        declared = config.observations
        self.repeats = Repeats(config, last)
        if config.kind != "demand" or declared.delete_ingested:
            self._whole = read_tables(declared, root)
            return
        self._whole, rest = read_start(declared, root, config.backtest.shard_cells)
        if rest is not None:
            slices, self._whole = chain(self._whole, rest), []
            if not self._cut(slices):
                self._files, self._whole, self.repeats = {}, read_tables(declared, root), Repeats(config, None)

    def _cut(self, slices: Iterator[RawTable]) -> bool:
        """Whether they are all long tables with ids."""
        declared, read, wanted = self._config.observations, 0, self.series
        feeds = [each.feed or name for name, each in self._config.variables.items()]
        for table in slices:
            ids = named(table, declared.id, "id", "series", "unique_id") if table.frame.height else {}
            if table.frame.height and not (ids and shape_of(table, declared) == "long"):
                return False
            header = replace(table, frame=table.frame.clear(), rows=table.rows.clear())
            _, pieces = self._files.setdefault(table.name, (header, []))
            if ids:
                PROGRESS.info("Reading %s: %s rows", declared.origin, f"{(read := read + table.frame.height):,}")
                self._note_labels(table)
            if (table := self.repeats.unread(table, ids)).frame.height:
                labels = labels_of(table, ids, one_named(table, declared.variable, "variable") if feeds else None)
                keys = labels["series"].cast(pl.String)
                keys = keys.replace(new_keys(declared, self._renamed, keys, list(ids)))
                cut = Piece.cut(table.frame.with_columns(table.rows.alias(_ROW)), shard_numbers(keys, MOST_SHARDS))
                pieces.append(replace(cut, rows=self._scratch.keep(cut.of(WHOLE))))
                self.series = pl.concat([self.series, keys.rle().struct["value"]]).unique()
                if "variable" in labels.columns:
                    self.variables.update(labels["variable"].unique().drop_nulls())
                    wanted = pl.concat([wanted, keys.filter(labels["variable"].is_in(feeds)).unique()]).unique()
                limits.SERIES.check(len(self.series), declared.origin)
        self.series, count = self.series.sort(), len(cut_for(self._config, read - self.repeats.rows, len(self.series)))
        sizes = np.bincount(shard_numbers(wanted if len(wanted) else self.series, MOST_SHARDS), minlength=MOST_SHARDS)
        while count > 1 and sizes.reshape(count, -1).sum(axis=1).min() < _FEWEST_SERIES:
            count //= 2
        self.shards = WHOLE.parts(count)
        return True

    def serves(self, config: ProductConfig) -> bool:
        """Whether it is cut, and as it would be for another config of the same files."""

        def cut_by(each: ProductConfig) -> tuple[object, ...]:
            columns = each.observations.model_dump(include={"id", "id_map", "time", "variable", "delete_ingested"})
            return each.kind, each.variables, each.covariates.roles, each.backtest.shard_cells, columns

        return bool(self._files) and cut_by(config) == cut_by(self._config)

    def under(self, declared: Observations) -> "Export":
        """The same rows, to be read with other spellings."""
        other = copy(self)
        other._files = {name: (replace(table, location=declared), rest) for name, (table, rest) in self._files.items()}
        return other

    def _note_labels(self, table: RawTable) -> None:
        for name in self._config.covariates.roles:
            if (column := table.find(name)) and table.frame[column].dtype == pl.String:
                self.labels.setdefault(name, set()).update(id_text(table.frame[column].unique().head(_LABELS)))

    def tables(self, shard: Shard = WHOLE) -> list[RawTable]:
        """What a file has to say for itself, such as its notes, goes with the first shard."""
        tables = list(self._whole)
        for table, pieces in self._files.values():
            if pieces:
                rows = pl.concat(piece.of(shard) for piece in pieces).sort(_ROW)
                table = replace(table, frame=rows.drop(_ROW), rows=rows[_ROW])
            tables.append(replace(table, skipped=(), notes=(), sheet=None) if shard.number else table)
        return tables
