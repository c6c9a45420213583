"""What the store has learned from earlier exports, and what the operator has ruled, as far as reading needs it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime

import polars as pl

from forecast_assets.core.calendar import INSTANT
from forecast_assets.core.tables import Table
from forecast_assets.intake.observations.quality import Gaps
from forecast_assets.intake.observations.spacing import Spacing

EDGES = Table(
    "edges",
    "How the rows lie in each period, where a period has several.",
    {
        "period": (INSTANT, "Its start."),
        "first": (INSTANT, "Its first stamp."),
        "last": (INSTANT, "Its last stamp."),
        "rows": (pl.Int64, "Its rows that have a value."),
        "lines": (pl.Int64, "Its distinct order lines; 0 if rows are not added up as lines."),
        "copied": (pl.Int64, "Those of them that stand an even number of times, or else a multiple of three."),
    },
)


@dataclass(frozen=True)
class Settled:
    """What the first shard of an export decides for all the others."""

    first: datetime
    first_part: datetime | None  # the start of a first period that is incomplete
    through: datetime
    lines: bool
    gaps: Gaps
    spacing: Spacing | None  # of its demand


@dataclass(frozen=True)
class Known:
    span: tuple[datetime, datetime] | None = None  # of the stored truth
    edges: pl.DataFrame = field(default_factory=EDGES.empty)
    totals: tuple[str, ...] = ()  # the series that were found to be sums of others
    renamed: Mapping[str, str] = field(default_factory=dict)  # accepted, beside the config's `id_map`
    withdrawn: pl.DataFrame | None = None  # ROWS. One with no `saved_at` is withdrawn from every file that repeats it.
    doubted: datetime | None = None  # the start of a last period that is to be left out
    shards: int = 1  # of the export, where one of them is read
    settled: Settled | None = None
    variables: frozenset[str] = frozenset()  # that any shard has
    late_until: datetime | None = None  # the last period of late lines, which only all shards together show
