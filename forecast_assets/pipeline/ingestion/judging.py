"""The reasons to hold an export, gathered shard by shard."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import polars as pl

from forecast_assets.core.config import ProductConfig
from forecast_assets.core.shards import WHOLE, Shard
from forecast_assets.intake.observations.demand import latest
from forecast_assets.intake.observations.pooling import said_once
from forecast_assets.intake.observations.reading import is_demand
from forecast_assets.panel.arrivals import ROW, differing
from forecast_assets.panel.doubts import Comparison, doubts, renamed_ids

_SHOWN = 5  # renamed ids
_SOLD = pl.col("value") != 0


def cells_of(rows: pl.DataFrame, variable: str) -> pl.DataFrame:
    return latest(rows.filter(variable=variable)).select("series", "time", "value")


@dataclass
class Judge:
    """A variable of few rows is judged in fewer shards, since a handful of its series is no sample of it."""

    config: ProductConfig
    compare: Callable[..., Comparison]
    cuts: Mapping[str, int]  # the most shards of each stored variable
    _waiting: dict[str, list[list[pl.DataFrame]]] = field(default_factory=dict)
    _reasons: dict[str, list[list[str]]] = field(default_factory=dict)
    _renames: dict[str, str] = field(default_factory=dict)
    # Of several shards, by variable: the rows of new ids that have a past, and each series' last sale in the files.
    _newcomers: dict[str, list[pl.DataFrame]] = field(default_factory=dict)
    _last_sales: dict[tuple[str, Shard], pl.DataFrame] = field(default_factory=dict)

    def hear(self, shard: Shard, old: pl.DataFrame, new: pl.DataFrame, changed: pl.DataFrame) -> None:
        """To go back to what was first stored is never a reason."""
        if old["known_at"].count():
            changed = differing(changed, old.sort("known_at", maintain_order=True).unique(ROW, keep="first"))
        for variable, most in sorted(self.cuts.items()):
            (waiting := self._waiting.setdefault(variable, [])).append(
                [cells_of(t, variable) for t in (old, new, changed)]
            )
            if len(waiting) * most >= shard.count:
                tables = map(pl.concat, zip(*self._waiting.pop(variable), strict=True))
                merged = Shard(shard.number // len(waiting), shard.count // len(waiting))
                data = self.compare(*tables, is_demand=is_demand(self.config, variable), shards=merged.count)
                self._judge(variable, merged, data)

    def _judge(self, variable: str, shard: Shard, data: Comparison) -> None:
        self._reasons.setdefault(variable, []).append(reasons := list[str]())
        if data.given.height and data.stored.height:
            self._renames |= renamed_ids(data)
            reasons += [each if len(self.cuts) == 1 else f"{variable}: {each}" for each in doubts(data)]
        if shard != WHOLE:
            is_known = pl.col("series").is_in([*data.stored["series"].unique(), *self._renames.values()])
            has_past = (pl.col("time").min() < data.end).over("series")
            self._newcomers.setdefault(variable, []).append(data.changed.filter(_SOLD, ~is_known).filter(has_past))
            self._last_sales[variable, shard] = data.given.filter(_SOLD).unique("series", keep="last")

    def look_across(self, stored: Callable[[Shard], pl.DataFrame]) -> None:
        """A new id can have the history of a series in another shard."""
        newcomers = {variable: pl.concat(parts) for variable, parts in self._newcomers.items()}
        for (variable, shard), last_sales in self._last_sales.items():
            if (rows := newcomers[variable]).height:
                given = pl.concat([last_sales.join(rows, on="series", how="anti"), rows])
                found = renamed_ids(self.compare(cells_of(stored(shard), variable), given, rows))
                taken = set(self._renames.values())
                self._renames |= {old: new for old, new in found.items() if new not in taken}

    @property
    def renames(self) -> dict[str, str]:
        return dict(sorted(self._renames.items()))

    @property
    def reasons(self) -> list[str]:
        if not (renames := self.renames):
            return [each for variable in sorted(self._reasons) for each in said_once(self._reasons[variable])]
        more = f" and {len(renames) - _SHOWN:,} more" if len(renames) > _SHOWN else ""
        pairs = ", ".join(f"'{old}' as '{new}'" for old, new in list(renames.items())[:_SHOWN])
        return [
            f"Stored series seem to have new ids: {pairs}{more}. If so, map them under `observations.id_map`, "
            "or accept the data, which does the same."
        ]
