"""An export once all its shards are read: their truth, and what holds for them all."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

import polars as pl

from forecast_assets.core.shards import WHOLE, Shard
from forecast_assets.intake.observations.demand import latest
from forecast_assets.intake.observations.edges import Stamping, late_lines_until, pooled_edges
from forecast_assets.intake.observations.identities import totals_among
from forecast_assets.intake.observations.known import Known
from forecast_assets.intake.observations.pooling import pooled_report
from forecast_assets.intake.observations.quality import QualityReport
from forecast_assets.intake.observations.reading import Observed
from forecast_assets.panel.arrivals import as_given
from forecast_assets.panel.inputs import Extent
from forecast_assets.store.sharded import Spool

_TIME = pl.col("time")
_PERIODS_FOR_TOTALS = 7


def _slim(observed: Observed, shard: Shard) -> Observed:
    """With only each file's outermost `rows`, and the last periods of its `truth`."""
    rows = observed.rows.group_by("file", "saved_at").agg(first=_TIME.min(), last=_TIME.max())
    times = observed.truth["time"].unique().top_k(0 if shard == WHOLE else _PERIODS_FOR_TOTALS)
    return replace(observed, rows=rows, truth=latest(observed.truth.filter(_TIME.is_in(times.implode()))))


def _seen_across(parts: Sequence[Observed], known: Known) -> Known:
    """Late lines and totals do not show in one shard. Totals wait until the late lines are out of the way."""
    spreads = [each.spread for each in parts if each.spread]
    if spreads and not known.late_until and (until := late_lines_until(Stamping.over(spreads), known.edges)):
        return replace(known, late_until=until)
    totals = set(totals_among(pl.concat(each.truth for each in parts), parts[0].id_columns)) - {*known.totals}
    return replace(known, totals=(*known.totals, *sorted(totals))) if totals else known


@dataclass(frozen=True)
class Gathered:
    shards: list[Shard]
    known: Known  # another than it was read with, if it has to be read again with this one
    truth: Spool  # STORED_TRUTH
    covered: pl.DataFrame  # each variable and time of it, with the `len` of its rows
    extent: Extent
    report: QualityReport
    id_columns: list[str]
    totals: tuple[str, ...]
    files: tuple[tuple[datetime, datetime], ...]  # each one's first and last stamp
    edges: pl.DataFrame  # EDGES
    late: pl.DataFrame  # as in `Observed`

    @classmethod
    def of(cls, shards: Iterable[tuple[Shard, Observed]], known: Known) -> "Gathered":
        truth, parts, covered, extents = Spool(), [], [], []
        for shard, observed in shards:
            truth.add(shard, given := as_given(observed.truth))
            covered.append(given.group_by("variable", "time").len())
            extents.append(Extent.of(given, observed.report.first, observed.through))
            parts.append(_slim(observed, shard))
        files = pl.concat(each.rows for each in parts).group_by("file", "saved_at").agg(pl.min("first"), pl.max("last"))
        return cls(
            WHOLE.parts(len(parts)),
            _seen_across(parts, known) if len(parts) > 1 else known,
            truth,
            pl.concat(covered).group_by("variable", "time").sum(),
            Extent.over(extents),
            pooled_report([each.report for each in parts]),
            parts[0].id_columns,
            parts[0].totals,
            tuple(files.select("first", "last").drop_nulls().rows()),
            pooled_edges([each.edges for each in parts]),
            pl.concat((each.late for each in parts), how="diagonal"),
        )
