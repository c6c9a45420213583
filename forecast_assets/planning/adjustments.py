"""Numbers that people set or move. They are kept as rules, and laid over whatever is served, in the order of making.

An `adjust` or `unadjust` entry of the ledger names the whole list that stands after it. Served tables never hold them,
so the gates judge methods alone.
"""

from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from itertools import chain, takewhile

import polars as pl

from forecast_assets.core.calendar import INSTANT
from forecast_assets.core.config import ProductConfig
from forecast_assets.core.config.planning import GRAND
from forecast_assets.core.tables import CASE, KEY, Table
from forecast_assets.intake.spelling.ids import series_key
from forecast_assets.planning.bands import with_bands_moved
from forecast_assets.planning.levels import Levels
from forecast_assets.planning.merges import Merges, rejoined
from forecast_assets.planning.stored import kept
from forecast_assets.serving.ledger import Entry, Ledger
from forecast_assets.serving.served import SERVED

RULES = Table(
    "adjustments",
    "An adjustment has a row for each series or total and period.",
    {
        "adjustment": (pl.Int32, "Its number, which is that of its ledger entry."),
        "made_at": (INSTANT, "When it was made."),
        "author": (pl.String, "By whom."),
        "reason": (pl.String, "Why."),
        "series": (pl.String, "The series; null for a total."),
        "level": (pl.String, "A total's columns, joined by a comma, or `total` for the grand total."),
        "total": (pl.String, "Its values in those columns, joined by ' | '."),
        "variable": KEY["variable"],
        "valid_time": CASE["valid_time"],
        "how": (pl.String, "`to` sets the number, `by` adds to it, and `percent` moves it by a share."),
        "amount": (pl.Float64, "The number, the units or the percentage."),
    },
)
RULE = ["adjustment", "series", "level", "total", "variable", "valid_time"]  # these tell rules apart
CELL = [*KEY, "valid_time"]
ADJUSTED = Table(
    "forecasts",
    "The newest forecast of each period ahead, after adjustments. A column per quantile level follows these.",
    {
        **SERVED.columns,
        "statistical": (pl.Float64, "The forecast before adjustments."),
        "adjustment_reason": (pl.String, "Why it was adjusted; null if it was not."),
    },
)
_TOTAL = ["level", "total"]
MEMBERS = Table(
    "members",
    "The series of each total that is adjusted.",
    {**{name: RULES.columns[name] for name in _TOTAL}, "series": KEY["series"]},
)
_ACTIONS = ("adjust", "unadjust")
_MOVES = pl.Schema({"row": pl.UInt32(), "rule": pl.UInt32(), "before": pl.Float64(), "after": pl.Float64()})


def adjusting_entries(ledger: Ledger) -> list[Entry]:
    return [entry for entry in ledger.entries() if entry.action in _ACTIONS]


def rules_after(ledger: Ledger, entry: Entry | None) -> pl.DataFrame:
    """Series have the ids under which they were adjusted."""
    return ledger.store.get(RULES.name, entry.adjustments) if entry and entry.adjustments else RULES.empty()


def rules_in_force(ledger: Ledger, issued: datetime | None = None) -> pl.DataFrame:
    """Those that stand now, or that last stood over the forecasts issued at a time."""
    entries = takewhile(lambda entry: not (issued and entry.cutoff and entry.cutoff > issued), ledger.entries())
    return rules_after(ledger, next((entry for entry in reversed(list(entries)) if entry.action in _ACTIONS), None))


def total_of(levels: Levels, columns: Sequence[str]) -> pl.Series:
    """For each of the levels' series, its total in the level of these columns."""
    if not columns:
        return pl.repeat(GRAND, len(levels.series), eager=True)
    values = pl.DataFrame({str(place): levels.attributes[name] for place, name in enumerate(columns)})
    return values.select(series_key(values.columns)).to_series()


def servings(ledger: Ledger) -> dict[int, datetime]:
    """The number of each entry that served forecasts, with their time of issue."""
    found, issued = {}, None
    for entry in ledger.entries():
        if (issued := entry.cutoff or issued) and entry.served:
            found[entry.sequence] = issued
    return found


def members_name(serving: int) -> str:
    """Each serving has its own, since a date can be served again with other series."""
    return f"{MEMBERS.name}_{serving}"


def members_of(ledger: Ledger, rules: pl.DataFrame, levels: Levels, issued: datetime | None = None) -> pl.DataFrame:
    """The series of each total that the rules name: now, or as they were under the forecasts issued at a time.

    A total that is gone, because its name has changed or its column has left the config, keeps those that it had last.
    """
    lacking, found = rules.drop_nulls("level").select(_TOTAL).unique(), [MEMBERS.empty()]

    def stored(is_wanted: Callable[[datetime], bool]) -> Iterator[pl.DataFrame]:
        for serving, time in reversed(servings(ledger).items()):
            if is_wanted(time) and (rows := kept(ledger.store, time, members_name(serving))) is not None:
                yield rows

    def current() -> Iterator[pl.DataFrame]:
        for level in lacking["level"].unique():
            if set(columns := [] if level == GRAND else level.split(",")) <= set(levels.attributes):
                yield levels.series.to_frame().with_columns(level=pl.lit(level), total=total_of(levels, columns))

    sources = chain(stored(lambda time: time == issued), current(), stored(lambda time: True))
    while lacking.height and (rows := next(sources, None)) is not None:
        found.append(rows.join(lacking, on=_TOTAL, how="semi"))
        lacking = lacking.join(rows, on=_TOTAL, how="anti")
    return MEMBERS.concat(found).unique().sort(pl.all())


def _reach(rules: pl.DataFrame, members: pl.DataFrame, merges: Merges, apart: pl.DataFrame) -> pl.DataFrame:
    """Each `rule` with each `series` that it moves and, if that was `apart` at the time, with its `only` parts."""
    own, pair = rules.with_row_index("rule"), ["rule", "series"]

    def named(series: pl.DataFrame) -> pl.DataFrame:
        rows = pl.concat([own.drop_nulls("series"), own.drop("series").join(series, on=_TOTAL)], how="diagonal")
        return rows.with_columns(pl.col("series").replace(merges.renamed), part="series")

    whole, parts = named(members).drop("part").unique(pair), []
    for (time, serving), stage in apart.group_by("issue_time", "since"):
        stored = kept(merges.store, time, members_name(serving))
        held = MEMBERS.empty() if stored is None else stored
        known = pl.concat([own.drop_nulls("series"), own.join(held, on=_TOTAL, how="semi")])
        whole = whole.join(known.drop("series").join(stage, on="adjustment"), on=pair, how="anti")
        smallest = stage.select("adjustment", "series", "part", "only")
        parts.append(named(held).join(smallest, on=["adjustment", "series", "part"]).drop("part"))
    return pl.concat([whole.with_columns(only=pl.lit(None, pl.String)), *parts], how="diagonal")


def moves(rows: pl.DataFrame, rules: pl.DataFrame, members: pl.DataFrame, merges: Merges) -> pl.DataFrame:
    """Each `rule`'s effect on each `row` of one issue, by their places: the forecast `before` and `after`, in order."""
    apart = (merges := merges.seen_from(rows)).made_apart(rules)
    parts = merges.split(rows.select(*CELL, "forecast"), apart["series"])
    volumes = parts.select(*CELL, "part", volume=pl.col("forecast").abs().sum().over("part", "variable"))
    cells = _reach(rules, members, merges, apart).join(volumes.with_row_index("row"), on=CELL)
    cells = cells.filter(pl.coalesce("only", "part") == pl.col("part"))
    return rejoined(_applied(cells, parts["forecast"], merges.config), parts)


def _applied(cells: pl.DataFrame, forecasts: pl.Series, config: ProductConfig) -> pl.DataFrame:
    bounds = {name: config.bounds(name) for name in cells["variable"].unique()}
    low, high = (
        pl.col("variable").replace_strict({name: each[side] for name, each in bounds.items()}, return_dtype=pl.Float64)
        for side in (0, 1)
    )
    before, amount, how = pl.col("before"), pl.col("amount"), pl.col("how")
    whole, size = before.sum().over("rule"), before.abs().sum().over("rule")
    change = pl.when(how == "by").then(amount).otherwise(whole * amount / 100)
    wanted = pl.when(how == "to").then(amount).otherwise(whole + change)
    volume = pl.col("volume").sum().over("rule")  # on a day that was to be closed, a dead item still gets nothing
    by_volume = pl.when(volume > 0).then(pl.col("volume") / volume).otherwise(1 / pl.len().over("rule"))
    share = pl.when(size > 0).then(before.abs() / size).otherwise(by_volume)
    after = pl.when(share == 1).then(wanted).otherwise(before + (wanted - whole) * share)
    after = pl.when((whole == size) & (wanted >= 0)).then(wanted * share).otherwise(after)  # exact, also at zero
    values, done = forecasts.to_numpy().copy(), [pl.DataFrame(schema=_MOVES)]
    for part in cells.sort("adjustment", "row").partition_by("adjustment"):
        places = part["row"].to_numpy()
        part = part.with_columns(before=values[places])
        part = part.with_columns(after=pl.min_horizontal(pl.max_horizontal(after, low), high))
        values[places] = part["after"].to_numpy()
        done.append(part.select(_MOVES.names()))
    return pl.concat(done)


def with_moves(rows: pl.DataFrame, moved: pl.DataFrame, rules: pl.DataFrame) -> pl.DataFrame:
    """The rows with their adjusted `forecast`, the `statistical` one and the `adjustment_reason`."""
    reasons = moved.with_columns(reason=rules["reason"].gather(moved["rule"]))
    last = reasons.group_by("row").agg(pl.last("after"), pl.col("reason").unique(maintain_order=True).str.join("; "))
    last, none = last.sort("row"), pl.repeat(None, rows.height, dtype=pl.String, eager=True)
    return rows.with_columns(
        statistical="forecast",
        forecast=rows["forecast"].clone().scatter(last["row"], last["after"]),
        adjustment_reason=none.scatter(last["row"], last["reason"]),
    )


def unadjusted(served: pl.DataFrame) -> pl.DataFrame:
    rows = served.with_columns(statistical="forecast", adjustment_reason=pl.lit(None, pl.String))
    return rows.select(*ADJUSTED.columns, pl.exclude(ADJUSTED.columns))


def adjusted(served: pl.DataFrame, moved: pl.DataFrame, rules: pl.DataFrame, config: ProductConfig) -> pl.DataFrame:
    """ADJUSTED from one issue's SERVED."""
    bounds = {name: config.bounds(name) for name in rules["variable"].unique()}
    return with_bands_moved(with_moves(unadjusted(served), moved, rules), bounds)
