"""The reasons to hold an export, gathered shard by shard."""

from collections.abc import Callable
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
    config: ProductConfig
    _reasons: list[list[str]] = field(default_factory=list)
    _renames: dict[str, str] = field(default_factory=dict)
    # Of several shards, by variable: the rows of new ids that have a past, and each series' last sale in the files.
    _newcomers: dict[str, list[pl.DataFrame]] = field(default_factory=dict)
    _last_sales: dict[tuple[str, Shard], tuple[Callable[..., Comparison], pl.DataFrame]] = field(default_factory=dict)

    def hear(
        self,
        shard: Shard,
        old: pl.DataFrame,
        new: pl.DataFrame,
        changed: pl.DataFrame,
        compare: Callable[..., Comparison],
    ) -> None:
        """To go back to what was first stored is never a reason."""
        self._reasons.append(reasons := list[str]())
        if old["known_at"].count():
            changed = differing(changed, old.sort("known_at", maintain_order=True).unique(ROW, keep="first"))
        for variable in (variables := old["variable"].unique().sort()):
            tables = (cells_of(rows, variable) for rows in (old, new, changed))
            data = compare(*tables, is_demand=is_demand(self.config, variable))
            if data.given.height:
                self._renames |= renamed_ids(data)
                reasons += [each if len(variables) == 1 else f"{variable}: {each}" for each in doubts(data)]
            if shard != WHOLE:
                is_known = pl.col("series").is_in([*data.stored["series"].unique(), *self._renames.values()])
                has_past = (pl.col("time").min() < data.end).over("series")
                self._newcomers.setdefault(variable, []).append(data.changed.filter(_SOLD, ~is_known).filter(has_past))
                self._last_sales[variable, shard] = compare, data.given.filter(_SOLD).unique("series", keep="last")

    def look_across(self, stored: Callable[[Shard], pl.DataFrame]) -> None:
        """A new id can have the history of a series in another shard."""
        newcomers = {variable: pl.concat(parts) for variable, parts in self._newcomers.items()}
        for (variable, shard), (compare, last_sales) in self._last_sales.items():
            if (rows := newcomers[variable]).height:
                given = pl.concat([last_sales.join(rows, on="series", how="anti"), rows])
                found = renamed_ids(compare(cells_of(stored(shard), variable), given, rows))
                taken = set(self._renames.values())
                self._renames |= {old: new for old, new in found.items() if new not in taken}

    @property
    def renames(self) -> dict[str, str]:
        return dict(sorted(self._renames.items()))

    @property
    def reasons(self) -> list[str]:
        if not (renames := self.renames):
            return said_once(self._reasons)
        more = f" and {len(renames) - _SHOWN:,} more" if len(renames) > _SHOWN else ""
        pairs = ", ".join(f"'{old}' as '{new}'" for old, new in list(renames.items())[:_SHOWN])
        return [
            f"Stored series seem to have new ids: {pairs}{more}. If so, map them under `observations.id_map`, "
            "or accept the data, which does the same."
        ]
