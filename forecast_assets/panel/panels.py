"""A product's panel, opened one shard at a time. All but large demand panels are a single shard."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cached_property

import polars as pl

from forecast_assets.core.config import ProductConfig
from forecast_assets.core.shards import WHOLE, Shard, by_shard, in_turn, shards_for
from forecast_assets.core.tables import KEY
from forecast_assets.intake.periods.semantics import feeds_of
from forecast_assets.panel.panel import Panel
from forecast_assets.panel.summaries import FIRST_KNOWN, Summary, by_period, by_series

_WATCHED_CASES = 50_000  # of one issue


@dataclass(frozen=True)
class Survey:
    """What has to be known of all shards together."""

    config: ProductConfig
    truth: Callable[[Summary], pl.LazyFrame]  # of the rows as intake stored them
    covariates: Callable[[], pl.LazyFrame]

    @cached_property
    def census(self) -> pl.DataFrame:
        """Each series and variable, with its `first` time and when any of it was `known`."""
        rows = self.truth(by_series).group_by(*KEY)
        return rows.agg(first=pl.min("time"), known=pl.min("known_at")).collect(engine="streaming")

    @cached_property
    def variables(self) -> list[str]:
        present = self.census["variable"].unique().to_list()
        return sorted(name for name, feed in feeds_of(self.config, present).items() if feed in present)

    @cached_property
    def opened(self) -> dict[str, pl.DataFrame]:
        """Of each variable that is a sum: each `time` with a value, and when the first was `known_at`."""
        config, known = self.config, pl.col("known_at")
        rows = self.truth(by_period).filter("has_value").group_by("variable", "time")
        firsts = rows.agg(FIRST_KNOWN).collect(engine="streaming")
        end = config.calendar.end(pl.col("time"))
        return {
            name: firsts.filter(variable=feed).with_columns(pl.max_horizontal(known, end + config.known_after(name)))
            for name, feed in feeds_of(config, firsts["variable"].unique().to_list()).items()
            if config.semantics(name) == "sum"
        }

    @cached_property
    def dated(self) -> dict[str, datetime]:
        """From when each covariate's plans are on record."""
        dated = self.covariates().filter("planned", pl.col("stated_at").is_not_null())
        return dict(dated.group_by("name").agg(pl.min("known_at")).collect(engine="streaming").iter_rows())


@dataclass(eq=False)
class Panels:
    config: ProductConfig
    load: Callable[[Shard], Panel]
    survey: Survey
    _open: dict[Shard, Panel] = field(default_factory=dict, init=False)
    _shards: dict[datetime, list[Shard]] = field(default_factory=dict, init=False)
    _found: dict[str, tuple[object, pl.DataFrame]] = field(default_factory=dict, init=False)

    @property
    def census(self) -> pl.DataFrame:
        return self.survey.census

    def known_by(self, as_of: datetime) -> pl.DataFrame:
        """The rows of the census."""
        due = self.config.calendar.end(pl.col("first")) + max(
            map(self.config.known_after, self.config.variables or [""])
        )
        return self.census.filter(pl.max_horizontal("known", due) <= as_of)

    def shards(self, as_of: datetime) -> list[Shard]:
        """As many as what was known by then needs, so that no later data changes an earlier result."""
        if as_of not in self._shards:
            self._shards[as_of] = self._cut(as_of)
        return self._shards[as_of]

    def _cut(self, as_of: datetime) -> list[Shard]:
        config, calendar = self.config, self.config.calendar
        if not config.is_sharded or (known := self.known_by(as_of)).is_empty():
            return [WHOLE]
        periods = calendar.index_at(as_of) - calendar.index_at(known.select(pl.min("first")).item())
        return shards_for(known.height * periods, known["series"].n_unique(), config.backtest.shard_cells)

    def watched(self, as_of: datetime) -> pl.Series | None:
        """The series whose served forecasts stand for those of all, if the panel is large."""
        series = self.known_by(as_of)["series"] if self.shards(as_of) != [WHOLE] else pl.Series(dtype=pl.String)
        sample = shards_for(len(series) * self.config.horizon, len(series), _WATCHED_CASES)[0]
        return (
            None
            if sample == WHOLE
            else self.remembered("watched", as_of, lambda: sample.of(series.to_frame()))["series"]
        )

    def _among_others(self, panel: Panel) -> Panel:
        """A shard that lacks the latest period, a covariate or its dated plans must not take the panel to lack them."""
        if not panel.variables:
            return panel
        covariates = replace(next(iter(panel.variables.values())).covariates, dated=self.survey.dated)
        variables = {
            name: replace(each, covariates=covariates, opened=self.survey.opened.get(name))
            for name, each in panel.variables.items()
        }
        return replace(panel, variables=variables)

    def of(self, shard: Shard) -> Panel:
        """The last one stays open."""
        if (panel := self._open.get(shard)) is None:
            self._open = {}
            panel = self.load(shard) if shard == WHOLE else self._among_others(self.load(shard))
            self._open = {shard: panel}
        return panel

    def each(self, as_of: datetime, doing: str) -> Iterator[Panel]:
        return map(self.of, in_turn(self.shards(as_of), doing))

    def beside(self, rows: pl.DataFrame, as_of: datetime) -> Iterator[tuple[Panel, pl.DataFrame]]:
        """Rows that have a `series`, in parts, each with the panel that holds its series."""
        return ((self.of(shard), own) for shard, own in by_shard(rows, self.shards(as_of)))

    def remembered(self, name: str, given: object, find: Callable[[], pl.DataFrame]) -> pl.DataFrame:
        """A pass over all series takes a while, so what it found is kept for as long as it is `given` the same."""
        if (found := self._found.get(name)) is None or found[0] != given:
            self._found[name] = found = given, find()
        return found[1]

    @property
    def any(self) -> Panel:
        """For the sources, which every shard has."""
        return self.of(next(iter(self._open), None) or self.shards(datetime.now(UTC))[0])

    @property
    def whole(self) -> Panel:
        """For what needs all series at once, and so has to fit in memory."""
        return self.of(WHOLE)

    @property
    def variables(self) -> list[str]:
        return self.survey.variables
