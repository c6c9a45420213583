"""A product's observations as truth. Every row of the files is used, merged, or set aside with a reason."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from pathlib import Path

import polars as pl

from forecast_assets.core.calendar import TICK, Calendar
from forecast_assets.core.config import ProductConfig
from forecast_assets.core.config.inputs import Observations
from forecast_assets.core.errors import ConfigError, InputError
from forecast_assets.core.shards import WHOLE, Shard, in_turn
from forecast_assets.core.tables import TRUTH, distinct
from forecast_assets.intake.formats import limits
from forecast_assets.intake.formats.files import ignored_files, list_files
from forecast_assets.intake.formats.raw import folded, listed, setting
from forecast_assets.intake.layouts.parsed import Reading
from forecast_assets.intake.layouts.rows import ROWS, Rows, read_rows
from forecast_assets.intake.observations.demand import demand_periods
from forecast_assets.intake.observations.duplicates import FILE, without_overlaps, without_repeats, without_withdrawn
from forecast_assets.intake.observations.edges import Stamping
from forecast_assets.intake.observations.export import Export
from forecast_assets.intake.observations.findings import Portion, ended_series, totals_of, warn_of_oddities
from forecast_assets.intake.observations.gaps import Absent, absent_periods
from forecast_assets.intake.observations.identities import new_keys, with_new_keys
from forecast_assets.intake.observations.known import EDGES, Known, Settled
from forecast_assets.intake.observations.ordering import sorted_truth
from forecast_assets.intake.observations.quality import (
    Account,
    Gaps,
    QualityReport,
    counted,
)
from forecast_assets.intake.observations.repeats import LastExport
from forecast_assets.intake.observations.screening import (
    with_repeated_hours_resolved,
    without_stray_dates,
    without_unclear_hours,
)
from forecast_assets.intake.observations.spacing import STREAM, Spacing, spacing_of
from forecast_assets.intake.periods.vintages import continues, per_distinct
from forecast_assets.intake.spelling.calendars import refuse_other_calendar
from forecast_assets.intake.spelling.ids import split_keys

_TIME, _VALUE = pl.col("time"), pl.col("value")


@dataclass(frozen=True)
class Observed:
    truth: pl.DataFrame  # TRUTH: demand per complete period with no zero fill, anything else at its own stamps
    ids: pl.DataFrame  # `series`, and the id columns under their own names
    gaps: Gaps  # what a period with no row means
    through: datetime  # the end of the last complete period
    report: QualityReport
    rows: pl.DataFrame  # ROWS, including those that were kept
    id_columns: list[str]
    edges: pl.DataFrame  # EDGES
    late: pl.DataFrame  # ROWS of order lines, with their `period`, that add to what the store holds
    totals: tuple[str, ...] = ()  # series that were left out as sums of others
    spacing: Spacing | None = None  # of its demand
    first_part: datetime | None = None  # the start of a first period that was left out
    spread: Stamping | None = None  # of order lines that follow stored ones


def export_of(
    config: ProductConfig, root: Path, kept: pl.DataFrame | None, known: Known, last: LastExport | None = None
) -> Export | None:
    """None for a hub, and where only the `kept` rows of deleted files are left."""
    declared = config.observations
    is_gone = kept is not None and kept.height and declared.path and not list_files(declared, root)
    return None if declared.layout == "hubverse" or is_gone else Export(config, root, known.renamed, last)


def read_observations(
    config: ProductConfig, root: Path, kept: pl.DataFrame | None = None, known: Known | None = None
) -> Observed:
    """All at once. `kept` holds the `rows` of files that have since been deleted, which count as if still there."""
    known = known or Known()
    return _read(config, root, export_of(config, root, kept, known), WHOLE, kept, known)


def read_shards(
    config: ProductConfig, root: Path, export: Export | None, kept: pl.DataFrame | None, known: Known
) -> Iterator[tuple[Shard, Observed]]:
    """A shard is a random sample of the series, so the first shows what holds for the export as a whole."""
    shards = export.shards if export else [WHOLE]
    known = replace(known, shards=len(shards), variables=frozenset(export.variables if export else ()))
    for shard in in_turn(shards, "Checking the observations"):
        each = _read(config, root, export, shard, kept, known)
        lines = each.report.layout == "lines"
        settled = Settled(each.report.first, each.first_part, each.through, lines, each.gaps, each.spacing)
        known = replace(known, settled=known.settled or settled)
        yield shard, each


def _read(
    config: ProductConfig, root: Path, export: Export | None, shard: Shard, kept: pl.DataFrame | None, known: Known
) -> Observed:
    declared, account, has_kept = config.observations, Account(), kept is not None and kept.height > 0
    tables = export.tables(shard) if export else []
    if declared.layout == "hubverse":
        from forecast_assets.intake.sources.hubverse import read_target_data

        tables = [] if has_kept and not list_files(declared, root) else read_target_data(config, root)
        declared = declared.model_copy(update=dict.fromkeys(("id", "variable", "time", "value", "known_at")))
    else:
        warn_of_ignored(declared, root, account)
    rows = read_rows(tables, Reading.of(config, declared, list(_feeds(config))), root, account)
    return observe(config, rows, account, kept if has_kept else None, known)


def warn_of_ignored(declared: Observations, root: Path, account: Account) -> None:
    if ignored := ignored_files(declared, root):
        account.warn(f"These files are in no known format and are not read: {listed(path.name for path in ignored)}.")


def _feeds(config: ProductConfig) -> dict[str, list[str]]:
    """Each variable in the files that the product needs, with the product's names for it."""
    feeds: dict[str, list[str]] = {}
    for name, variable in config.variables.items():
        feeds.setdefault(variable.feed or name, []).append(name)
    return feeds


def _with_kept(rows: pl.DataFrame, kept: pl.DataFrame | None) -> pl.DataFrame:
    if kept is None:
        return rows
    kept = ROWS.conform(kept).unique([*FILE, "row", "variable", "time"], keep="first", maintain_order=True)
    return pl.concat([kept.join(rows.select(FILE).unique(), on=FILE, how="anti", maintain_order="left"), rows])


def _id_columns(rows: pl.DataFrame) -> list[str]:
    first, *others = rows.select("file", "id_columns").unique("id_columns", keep="first", maintain_order=True).rows()
    names: list[str] = json.loads(first[1])
    for file, spelled in others:
        if len(json.loads(spelled)) != len(names) or (len(names) > 1 and folded(spelled) != folded(first[1])):
            raise InputError(
                f"{file}: its id columns are {spelled}, but those of {first[0]} are {first[1]}. "
                f"Name the same ones for all files with {setting('id')}."
            )
    return names


def _needed(rows: pl.DataFrame, config: ProductConfig, origin: str, account: Account, known: Known) -> pl.DataFrame:
    feeds, present = _feeds(config), sorted({*distinct(rows, "variable"), *known.variables})
    if not feeds:
        return rows
    if missing := [feed for feed in feeds if feed not in present]:
        problem = f"{origin}: `variables` asks for {listed(missing)}, but the observations have {listed(present)}."
        if len(missing) == len(feeds):
            raise InputError(f"{problem} Use those names, or say which one a variable comes `from`.")
        account.warn(problem)
    return account.set_aside(rows, ~pl.col("variable").is_in(list(feeds)), "the variable is not forecast", warn=False)


def is_demand(config: ProductConfig, feed: str) -> bool:
    kinds = {config.is_demand(name) for name in _feeds(config).get(feed, [feed])}
    if len(kinds) > 1:
        raise ConfigError(f"{config.name}: '{feed}' feeds both a sum and another kind of variable. Use two products.")
    return kinds.pop()


def _ends_at_stamp(config: ProductConfig, rows: pl.DataFrame) -> pl.Expr:
    names = {feed: _feeds(config).get(feed, [feed])[0] for feed in distinct(rows, "variable")}
    ending = [
        feed for feed, name in names.items() if (config.variable(name).stamp or config.observations.stamp) == "end"
    ]
    return pl.col("variable").is_in(ending)


def dated_rows(
    rows: pl.DataFrame, origin: str, account: Account, stored: tuple[datetime, datetime] | None = None
) -> pl.DataFrame:
    """The rows that have a plausible time."""
    rows = account.set_aside(rows, _TIME.is_null(), "the row has no time")
    if rows["value"].count() == 0:
        raise InputError(
            f"{origin}: no row has both a time and a value. Check {setting('time')} and {setting('value')}."
        )
    return with_repeated_hours_resolved(without_stray_dates(rows, account, stored))


def _check_size(rows: pl.DataFrame, calendar: Calendar, origin: str, shards: int) -> None:
    may_start = ~continues(*STREAM) | (_TIME.shift() > _TIME)
    starts = rows.lazy().filter(may_start).group_by(STREAM).agg(_TIME.min()).collect()
    limits.SERIES.check(starts.height, origin)
    last = calendar.index_at(rows.select(_TIME.max()).item())
    cells, longest = starts.select(n=last + 1 - calendar.index(_TIME)).select(pl.sum("n"), m=pl.max("n")).row(0)
    limits.CELLS.check(cells * shards, origin, f" ({starts.height * shards:,} series over up to {longest:,} periods)")
    if longest > limits.EMPTY_PERIODS.most:
        limits.EMPTY_PERIODS.check_span(longest, rows.select(calendar.index(_TIME.unique()).n_unique()).item(), origin)


def _refuse_coarser(own: str | None, config: ProductConfig, origin: str) -> None:
    if own and Calendar(own).length > config.calendar.length:
        raise InputError(
            f"{origin}: the data has one value per {own}, which cannot be split into periods of one "
            f"{config.frequency}. Use {setting('frequency', own)} or a longer one."
        )


def _refuse_skipped_periods(spacing: Spacing, config: ProductConfig, origin: str) -> None:
    """Fortnights are not weeks of which every other one is 0."""
    length = 0.95 * spacing.stride * spacing.step
    if spacing.stride > 1 and length > config.calendar.length:
        longer = next((name for name in ("week", "month", "quarter") if Calendar(name).length >= length), "year")
        longer = "fortnight" if (spacing.frequency, spacing.stride) == ("week", 2) else longer
        raise InputError(
            f"{origin}: the data has a value only every {spacing.stride} {spacing.frequency}s, so it cannot be "
            f"forecast by the {config.frequency}. Use {setting('frequency', longer)}, "
            f"or say what the periods between them are with {setting('gaps')}."
        )


def _demand(
    rows: pl.DataFrame, config: ProductConfig, read: Rows, account: Account, known: Known, id_columns: list[str]
) -> Portion:
    declared, calendar, origin = config.observations, config.calendar, config.observations.origin
    spacing = (known.settled and known.settled.spacing) or read.spacing(rows, config.timezone)
    may_be_lines = declared.layout == "auto" and declared.returns != "signed" and not read.wide
    lines = declared.layout == "lines" or declared.overlap == "add" or (may_be_lines and spacing.is_lines)
    lines = known.settled.lines if known.settled else lines
    is_grid = len(distinct(rows, "time")) > 2 and (spacing.density > 0.9 or not lines)
    _refuse_coarser(spacing.frequency if is_grid else read.grain, config, origin)
    if spacing.frequency == "week" and (declared.gaps == "auto" or calendar.weeks):
        refuse_other_calendar(distinct(rows, "time"), calendar, origin)
    if declared.gaps == "auto":
        _refuse_skipped_periods(spacing, config, origin)
    if spacing.frequency == "week" and calendar.length > spacing.step and not calendar.weeks:
        span = "week" if spacing.stride == 1 else f"span of {spacing.stride} weeks"
        account.warn(f"Each {span} counts whole in the {config.frequency} of its date, so some have one {span} more.")
    if not spacing.midnights:  # a bare date is the last day of what ends on it, and so is inside it already
        rows = rows.with_columns(time=pl.when(_ends_at_stamp(config, rows)).then(_TIME - TICK).otherwise(_TIME))
    if spacing.frequency == config.frequency and calendar.minutes is None:  # 1 March and 31 March are one period
        rows = rows.with_columns(time=per_distinct(rows["time"], lambda time: calendar.start(calendar.index(time))))
    rows = without_unclear_hours(rows, account, lines=lines)
    rows = with_new_keys(rows, new_keys(declared, known.renamed, rows["series"], id_columns), account, add=not lines)
    rows = without_overlaps(rows, declared.overlap, account, lines=lines)
    if not lines:
        advice = f" If they are order lines to add up, use {setting('layout', 'lines')}."
        rows = without_repeats(rows, calendar, account, advice + _zone_advice(config, spacing))
    elif spacing.shared and (spacing.step > timedelta(days=1) or declared.layout == "auto"):
        others = (
            f" To keep them apart, add a column with {setting('id')}: {listed(read.unused)}." if read.unused else ""
        )
        account.warn(f"Rows with the same series and time are added up.{others}")
    gaps = known.settled.gaps if known.settled else declared.gaps
    if gaps == "auto":
        gaps = "unknown" if declared.returns == "signed" and not lines else spacing.gaps(lines=lines)
    demand = demand_periods(rows, config, spacing, account, known, id_columns, lines=lines, gaps=gaps)
    is_under_way = known.span and demand.partial and demand.partial.start == known.span[1]
    if demand.through is None or (demand.truth["value"].count() == 0 and not is_under_way):
        advice = (
            f"Export all rows from {calendar.date_at(known.span[1])} on, where the stored periods end."
            if known.span
            else f"Choose a shorter {setting('frequency')}."
        )
        raise InputError(f"{origin}: the data covers no complete {config.frequency}. {advice}")
    return Portion(demand.rows, demand.truth, demand.through, lines, gaps, demand, spacing)


def _zone_advice(config: ProductConfig, spacing: Spacing) -> str:
    if spacing.midnights or (config.observations.timezone or config.timezone) != "UTC":
        return ""
    return f" If the clocks went back then, name the zone with {setting('timezone')}."


def _samples(
    rows: pl.DataFrame, config: ProductConfig, account: Account, known: Known, id_columns: list[str]
) -> Portion:
    calendar, spacing = config.calendar, spacing_of(rows, config.timezone)
    rows = without_unclear_hours(rows, account, lines=False)
    keys = new_keys(config.observations, known.renamed, rows["series"], id_columns)
    rows = with_new_keys(rows, keys, account, add=False)
    rows = without_overlaps(rows, config.observations.overlap, account, lines=False)
    rows = without_repeats(rows, calendar, account, _zone_advice(config, spacing))
    ends = _ends_at_stamp(config, rows)
    inside = pl.when(ends).then(_TIME - TICK).otherwise(_TIME)
    covered = pl.when(ends).then(_TIME).otherwise(_TIME + spacing.step)
    has_value = _VALUE.is_not_null() | _VALUE.is_null().all()
    last, reach = rows.select(a=inside.filter(has_value).max(), b=covered.filter(has_value).max()).row(0)
    index = calendar.index_at(last)
    is_complete = spacing.step >= 0.9 * calendar.length or reach + spacing.step / 2 >= calendar.start_at(index + 1)
    return Portion(rows, rows.select(TRUTH.schema.names()), calendar.start_at(index + is_complete))


def _unseen(rows: pl.DataFrame, since: datetime) -> int:
    return rows.group_by("series").agg(_TIME.min()).filter(since <= _TIME).height


def observe(
    config: ProductConfig, read: Rows, account: Account, kept: pl.DataFrame | None = None, known: Known | None = None
) -> Observed:
    """The truth of rows that have been read."""
    origin, known = config.observations.origin, known or Known()
    everything = _with_kept(read.frame, kept)
    if (rows := without_withdrawn(everything, known.withdrawn, account)).is_empty():
        raise InputError(f"{origin}: every row has been withdrawn. Give it a file.")
    rows = dated_rows(_needed(rows, config, origin, account, known), origin, account, known.span)
    id_columns = _id_columns(everything)
    _check_size(rows, config.calendar, origin, known.shards)
    _refuse_coarser(None if read.grain == "day" else read.grain, config, origin)
    present = distinct(rows, "variable").to_list()
    summed = [feed for feed in present if is_demand(config, feed)]
    is_summed = pl.col("variable").is_in(summed)
    parts = []
    if summed:
        parts.append(
            _demand(rows if summed == present else rows.filter(is_summed), config, read, account, known, id_columns)
        )
    if summed != present:
        parts.append(_samples(rows.filter(~is_summed) if summed else rows, config, account, known, id_columns))
    keys = pl.concat(part.truth["series"].unique() for part in parts).unique().cast(pl.String).sort()
    ids, truth, main = split_keys(keys, id_columns), sorted_truth([part.truth for part in parts], keys), parts[0]
    absent, is_guessed = Absent(0, truth.clear()), config.observations.gaps == "auto" and not main.lines
    if main.demand and (is_guessed or main.gaps == "zero"):
        demand = truth if summed == present else truth.filter(is_summed)
        absent = absent_periods(demand, config.calendar, main.through, judge=is_guessed and main.gaps == "zero")
    if absent.are_holes and not known.settled:
        main = parts[0] = replace(main, gaps="unknown")
    holes = absent.holes if main.gaps == "zero" else truth.clear()
    ended = ended_series(parts, config.calendar, account)
    warn_of_oddities(parts, ids, account)
    if truth.height and main.demand and main.demand.partial and (new := _unseen(rows, main.demand.partial.start)):
        account.warn(f"No complete period has a row of {counted(new, 'series')}, which cannot be forecast yet.")
    report = QualityReport(
        files=tuple(sorted(distinct(everything, "file"))),
        layout="lines" if main.lines else "long",
        gaps=main.gaps,
        series=len(keys),
        first=truth.select(_TIME.min()).item() or main.through,
        through=main.through,
        rows=read.count + everything.height - read.frame.height,
        used=truth.height,
        merged=sum(part.rows.height for part in parts) - truth.height,
        set_aside=tuple(account.left_out.values()),
        nulls=everything["value"].null_count(),
        totals=totals_of(everything, parts, account),
        partial_period=main.demand.partial if main.demand else None,
        returns=main.demand.returns if main.demand else None,
        ended=ended,
        warnings=tuple(account.warnings),
        filled=absent.count - holes.height if main.gaps == "zero" else 0,
        holes=holes.height,
    )
    if is_guessed and absent.count and not account.proposing:
        report = report.model_copy(update={"warnings": (*report.warnings, report.gaps_in_words)})
    if holes.height:
        truth = pl.concat([truth, holes]).sort("series", "variable", "time", maintain_order=True)
    observed = Observed(
        truth, ids, main.gaps, main.through, report, everything, id_columns, EDGES.empty(), rows.clear()
    )
    if (made := main.demand) is None:
        return observed
    observed = replace(observed, edges=made.edges, late=made.late, totals=made.totals, spacing=main.spacing)
    return replace(observed, first_part=made.first_part, spread=made.spread)
