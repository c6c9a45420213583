"""Merging what the files plan now into what the store holds, so that each past origin keeps the plan that it had."""

from collections.abc import Collection
from datetime import datetime

import polars as pl

from forecast_assets.core.calendar import INSTANT, TICK
from forecast_assets.intake.covariates.rows import CELL, COVARIATES, GIVEN, as_text

_KNOWN_AT, _TIME = pl.col("known_at"), pl.col("time")


def _standing(rows: pl.DataFrame, as_of: datetime) -> pl.DataFrame:
    known = rows.filter((as_of >= _KNOWN_AT).fill_null(True))
    return known.sort("known_at", "stated_at", maintain_order=True).unique(CELL, keep="last", maintain_order=True)


def _without(rows: pl.DataFrame, others: pl.DataFrame, *columns: str) -> pl.DataFrame:
    return rows.join(others, on=[*CELL, *columns], how="anti", nulls_equal=True, maintain_order="left")


def in_time_for(rows: pl.DataFrame, cutoff: datetime, following: datetime) -> pl.DataFrame:
    """The newest forecast is issued some time after its cutoff, and takes the plan of that time."""
    is_late = pl.col("planned") & _KNOWN_AT.is_between(cutoff, following)
    return rows.with_columns(known_at=pl.when(is_late).then(pl.lit(cutoff, INSTANT)).otherwise(_KNOWN_AT))


def _unrepeated(old: pl.DataFrame, new: pl.DataFrame, head: datetime) -> tuple[pl.Series, pl.Series]:
    """The rows of each whose cell is not simply repeated by the files, as nearly all of a history and a plan is."""
    cells = [rows.select(pl.struct(CELL).hash()).to_series() for rows in (old, new)]
    ours, theirs = (
        cell ^ rows.select(pl.struct("value", "label").hash(1)).to_series()
        for cell, rows in zip(cells, (old, new), strict=True)
    )
    is_stated = pl.col("stated_at").is_not_null()
    open_ones = (
        old.select(is_stated | (head < _KNOWN_AT).fill_null(False)),
        new.select(is_stated | _KNOWN_AT.is_not_null()),
    )
    differing = pl.concat(
        cell.filter(is_open.to_series() | ~own.is_in(others.implode()))
        for cell, is_open, own, others in zip(cells, open_ones, (ours, theirs), (theirs, ours), strict=True)
    ).implode()
    return cells[0].is_in(differing), cells[1].is_in(differing)


def merge_covariates(
    old: pl.DataFrame,
    new: pl.DataFrame,
    names: tuple[Collection[str], Collection[str]],
    head: datetime | None,
    cutoff: datetime,
    through: datetime,
) -> pl.DataFrame:
    """`head` is the last decision's cutoff, and `cutoff` the newest that the data allows: a change counts from it.

    A period ahead that has left the plan is cancelled. Any other row that leaves the files stays. `names` are the
    covariates that the store has and those that the files have, in any shard.
    """
    if head is None:
        return pl.concat([_without(old, new), new])
    stored, is_read = (pl.col("name").is_in(list(each)) for each in names)
    is_earlier = (min(through, new.select(_TIME.min()).item() or through) > _TIME).fill_null(False)
    earlier, old = old.filter(is_earlier), old.filter(~is_earlier)
    in_old, in_new = _unrepeated(old, new, head)
    repeated, old, new = old.filter(~in_old), old.filter(in_old), new.filter(in_new)
    cutoff = max(cutoff, head)
    unseen = new.filter(~stored | (head < _KNOWN_AT))
    kept = pl.concat([_without(old.filter(head < _KNOWN_AT), unseen, "stated_at"), unseen])
    kept = pl.concat([old.filter((head >= _KNOWN_AT).fill_null(True)), kept])
    kept = pl.concat([kept.clear(), *map(as_text, kept.partition_by("name"))])
    before, now = _standing(kept, cutoff), _standing(new, cutoff)
    cancelled = _without(before.filter("planned", GIVEN, is_read, through <= _TIME), now)
    changed = COVARIATES.concat([_without(now, before, "value", "label"), cancelled.drop("value", "label")])
    # What is said of a period that is over serves as history to every later origin.
    arrival = pl.when(through > _TIME).then(min(cutoff, head + TICK)).otherwise(cutoff).cast(INSTANT)
    changed = changed.with_columns(known_at=arrival)
    replaced = kept.filter(cutoff >= _KNOWN_AT).join(changed, on=CELL, nulls_equal=True, suffix="_new")
    replaced = replaced.filter(pl.col("known_at_new") <= _KNOWN_AT).select(kept.columns)
    return pl.concat([earlier, repeated, _without(kept, replaced, "known_at"), changed])
