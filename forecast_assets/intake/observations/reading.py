"""A product's observations as truth. Every row of the files is used, merged, or set aside with a reason."""

import json
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from math import isclose
from pathlib import Path

import numpy as np
import polars as pl

from forecast_assets.core.calendar import TICK, Calendar
from forecast_assets.core.config import ProductConfig
from forecast_assets.core.config.inputs import Observations
from forecast_assets.core.errors import ConfigError, InputError
from forecast_assets.core.tables import TRUTH, distinct
from forecast_assets.intake.formats import limits
from forecast_assets.intake.formats.files import ignored_files, list_files
from forecast_assets.intake.formats.grid import TOTAL_LABEL
from forecast_assets.intake.formats.raw import EXAMPLES, RawTable, folded, listed, setting
from forecast_assets.intake.formats.reading import read_tables
from forecast_assets.intake.layouts.parsed import Reading
from forecast_assets.intake.layouts.rows import ROWS, Rows, read_rows
from forecast_assets.intake.observations.demand import Demand, demand_periods, latest
from forecast_assets.intake.observations.duplicates import FILE, without_overlaps, without_repeats
from forecast_assets.intake.observations.gaps import Absent, absent_periods
from forecast_assets.intake.observations.quality import (
    Account,
    Ended,
    Gaps,
    QualityReport,
    Totals,
    counted,
    place,
    sums,
)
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


@dataclass(frozen=True)
class _Part:
    """The truth of the variables that are demand, or of those that are not."""

    rows: pl.DataFrame
    truth: pl.DataFrame
    through: datetime
    lines: bool = False
    gaps: Gaps = "unknown"
    demand: Demand | None = None


def read_observations(config: ProductConfig, root: Path, kept: pl.DataFrame | None = None) -> Observed:
    """`kept` holds the `rows` of files that have since been deleted. They count as if those files were still there."""
    declared, account = config.observations, Account()
    has_kept = kept is not None and kept.height > 0
    tables = [] if has_kept and declared.path and not list_files(declared, root) else _tables(config, root)
    if declared.layout == "hubverse":
        declared = declared.model_copy(update=dict.fromkeys(("id", "variable", "time", "value", "known_at")))
    else:
        warn_of_ignored(declared, root, account)
    reading = Reading.of(config, declared, list(_feeds(config)))
    rows = read_rows(tables, reading, root, account)
    return observe(config, rows, account, kept if has_kept else None)


def warn_of_ignored(declared: Observations, root: Path, account: Account) -> None:
    if ignored := ignored_files(declared, root):
        account.warn(f"These files are in no known format and are not read: {listed(path.name for path in ignored)}.")


def _tables(config: ProductConfig, root: Path) -> list[RawTable]:
    if config.observations.layout != "hubverse":
        return read_tables(config.observations, root)
    from forecast_assets.intake.sources.hubverse import read_target_data

    return read_target_data(config, root)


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


def _needed(rows: pl.DataFrame, config: ProductConfig, origin: str, account: Account) -> pl.DataFrame:
    feeds, present = _feeds(config), sorted(distinct(rows, "variable"))
    if not feeds:
        return rows
    if missing := [feed for feed in feeds if feed not in present]:
        problem = f"{origin}: `variables` asks for {listed(missing)}, but the observations have {listed(present)}."
        if len(missing) == len(feeds):
            raise InputError(f"{problem} Use those names, or say which one a variable comes `from`.")
        account.warn(problem)
    return account.set_aside(rows, ~pl.col("variable").is_in(list(feeds)), "the variable is not forecast", warn=False)


def _is_demand(config: ProductConfig, feed: str) -> bool:
    kinds = {config.kind == "demand" and config.semantics(name) == "sum" for name in _feeds(config).get(feed, [feed])}
    if len(kinds) > 1:
        raise ConfigError(f"{config.name}: '{feed}' feeds both a sum and another kind of variable. Use two products.")
    return kinds.pop()


def _ends_at_stamp(config: ProductConfig, rows: pl.DataFrame) -> pl.Expr:
    names = {feed: _feeds(config).get(feed, [feed])[0] for feed in distinct(rows, "variable")}
    ending = [
        feed for feed, name in names.items() if (config.variable(name).stamp or config.observations.stamp) == "end"
    ]
    return pl.col("variable").is_in(ending)


def dated_rows(rows: pl.DataFrame, origin: str, account: Account) -> pl.DataFrame:
    """The rows that have a plausible time."""
    rows = account.set_aside(rows, _TIME.is_null(), "the row has no time")
    if rows["value"].count() == 0:
        raise InputError(
            f"{origin}: no row has both a time and a value. Check {setting('time')} and {setting('value')}."
        )
    return with_repeated_hours_resolved(without_stray_dates(rows, account))


def _check_size(rows: pl.DataFrame, calendar: Calendar, origin: str) -> None:
    may_start = ~continues(*STREAM) | (_TIME.shift() > _TIME)
    starts = rows.lazy().filter(may_start).group_by(STREAM).agg(_TIME.min()).collect()
    limits.SERIES.check(starts.height, origin)
    last = calendar.index_at(rows.select(_TIME.max()).item())
    cells, longest = starts.select(n=last + 1 - calendar.index(_TIME)).select(pl.sum("n"), m=pl.max("n")).row(0)
    limits.CELLS.check(cells, origin, f" ({starts.height:,} series over up to {longest:,} periods)")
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


def _demand(rows: pl.DataFrame, config: ProductConfig, read: Rows, origin: str, account: Account) -> _Part:
    declared, calendar = config.observations, config.calendar
    spacing = read.spacing(rows, config.timezone)
    may_be_lines = declared.layout == "auto" and declared.returns != "signed" and not read.wide
    lines = declared.layout == "lines" or declared.overlap == "add" or (may_be_lines and spacing.is_lines)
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
    rows = without_overlaps(rows, declared.overlap, account, lines=lines)
    if not lines:
        advice = f" If they are order lines to add up, use {setting('layout', 'lines')}."
        rows = without_repeats(rows, calendar, account, advice + _zone_advice(config, spacing))
    elif spacing.shared and (spacing.step > timedelta(days=1) or declared.layout == "auto"):
        others = (
            f" To keep them apart, add a column with {setting('id')}: {listed(read.unused)}." if read.unused else ""
        )
        account.warn(f"Rows with the same series and time are added up.{others}")
    gaps = declared.gaps
    if gaps == "auto":
        gaps = "unknown" if declared.returns == "signed" and not lines else spacing.gaps(lines=lines)
    demand = demand_periods(rows, config, spacing, account, lines=lines, gaps=gaps)
    if demand.through is None or demand.truth["value"].count() == 0:
        raise InputError(
            f"{origin}: the data covers no complete {config.frequency}. Choose a shorter {setting('frequency')}."
        )
    return _Part(demand.rows, demand.truth, demand.through, lines, gaps, demand)


def _zone_advice(config: ProductConfig, spacing: Spacing) -> str:
    if spacing.midnights or (config.observations.timezone or config.timezone) != "UTC":
        return ""
    return f" If the clocks went back then, name the zone with {setting('timezone')}."


def _samples(rows: pl.DataFrame, config: ProductConfig, account: Account) -> _Part:
    calendar, spacing = config.calendar, spacing_of(rows, config.timezone)
    rows = without_unclear_hours(rows, account, lines=False)
    rows = without_overlaps(rows, config.observations.overlap, account, lines=False)
    rows = without_repeats(rows, calendar, account, _zone_advice(config, spacing))
    ends = _ends_at_stamp(config, rows)
    inside = pl.when(ends).then(_TIME - TICK).otherwise(_TIME)
    covered = pl.when(ends).then(_TIME).otherwise(_TIME + spacing.step)
    has_value = _VALUE.is_not_null() | _VALUE.is_null().all()
    last, reach = rows.select(a=inside.filter(has_value).max(), b=covered.filter(has_value).max()).row(0)
    index = calendar.index_at(last)
    is_complete = spacing.step >= 0.9 * calendar.length or reach + spacing.step / 2 >= calendar.start_at(index + 1)
    return _Part(rows, rows.select(TRUTH.schema.names()), calendar.start_at(index + is_complete))


def _totals(rows: pl.DataFrame, parts: list[_Part], account: Account) -> tuple[Totals, ...]:
    """Each side is summed on its own, so a row that was lost or counted twice shows."""
    in_files = sums(rows)
    sizes = sums(rows.select("variable", _VALUE.abs()))
    totals = []
    for part in parts:
        used, standing = sums(part.rows), sums(part.rows if part.lines else latest(part.rows))
        for variable, in_truth in sums(latest(part.truth)).items():
            set_aside, revised = account.amounts.get(variable, 0.0), used[variable] - standing[variable]
            floored = part.demand.floored.get(variable, 0.0) if part.demand else 0.0
            expected = in_files[variable] - set_aside - revised + floored
            totals.append(
                Totals(
                    variable=variable,
                    in_files=in_files[variable],
                    set_aside=set_aside,
                    revised=revised,
                    floored=floored,
                    in_truth=in_truth,
                    reconciled=isclose(expected, in_truth, abs_tol=1e-9 * sizes[variable]),
                )
            )
    return tuple(sorted(totals, key=lambda total: total.variable))


def _ended(parts: list[_Part], calendar: Calendar, account: Account) -> Ended:
    ended: set[str] = set()
    for part in (part for part in parts if part.gaps == "unknown"):
        since = calendar.start_at(calendar.index_at(part.through) - 1)
        since = since if part.demand else min(since, part.through - timedelta(days=1))
        everyone, going = part.truth["series"].unique(), part.truth.filter(since <= _TIME, _VALUE.is_not_null())
        ended.update(everyone.filter(~everyone.is_in(going["series"].unique().implode())))
    examples = tuple(sorted(ended)[:EXAMPLES])
    if ended:
        account.warn(
            f"The data of {counted(len(ended), 'series')} stops early, and is unknown from there: {listed(examples)}."
        )
    return Ended(count=len(ended), examples=examples)


def _closing_zeros(truth: pl.DataFrame, series: int) -> int:
    """How many periods at the end are 0 throughout, where that is unlike the periods before them."""
    if truth.select(((_TIME.max() == _TIME) & (_VALUE != 0)).any()).item():
        return 0
    times = truth["time"].unique().sort()
    sold = times.is_in(truth["time"].filter(truth["value"] != 0).unique().implode()).arg_true()
    if sold.is_empty() or len(sold) <= (0.5 if series >= 5 else 0.9) * (sold[-1] + 1):
        return 0
    return int(len(times) - 1 - sold[-1])


def _warn_of_oddities(parts: list[_Part], ids: pl.DataFrame, account: Account) -> None:
    for part in parts:
        if (nulls := part.rows.filter(_VALUE.is_null())).height:
            account.warn(f"No value in {counted(nulls.height, 'row')}. See {place(nulls.row(0, named=True))}.")
        if part.demand and (zeros := _closing_zeros(part.truth, ids.height)):
            last = "period. If that period is" if zeros == 1 else f"{zeros} periods. If they are"
            account.warn(f"Every series is 0 in the last {last} still to come, empty those cells.")
    for name in ids.columns[1:] or ids.columns:
        if blank := (ids[name] == "").sum():
            account.warn(
                f"'{name}' is blank in {counted(int(blank), 'series')}, and stays so. "
                "If a blank means the same as the cell above, fill it in."
            )
    if ids.height > 1 and (totals_like := ids["series"].filter(ids["series"].str.contains(TOTAL_LABEL))).len():
        account.warn(f"{listed(totals_like)} is read as a series like the others. Remove it if it is their sum.")
    if ids["series"].str.contains(r"\b\d[.,]\d+E\+\d\d\b").any():
        account.warn("Some ids look like 1.23E+11. A spreadsheet has rounded them, and may have made several into one.")
    if (alike := ids["series"].filter(ids["series"].str.to_lowercase().is_duplicated())).len():
        pair = alike.filter(alike.str.to_lowercase() == alike[0].lower())
        account.warn(f"Ids that differ only in letter case are different series, such as {listed(pair)}.")


def _grouped(truth: pl.DataFrame, labels: list[str]) -> pl.DataFrame:
    """A stable sort. Rows usually continue the one above, so it is their runs that are sorted."""
    runs = truth.lazy().select(*labels).with_row_index("start").filter(~continues(*labels)).collect()
    runs = runs.with_columns(size=pl.col("start").shift(-1, fill_value=truth.height) - pl.col("start"))
    runs = runs.sort(labels, maintain_order=True)
    sizes = runs["size"].to_numpy()
    rows = np.repeat(runs["start"].to_numpy() - (sizes.cumsum(dtype=np.uint32) - sizes), sizes)
    rows += np.arange(truth.height, dtype=np.uint32)
    return truth[pl.Series(rows)]


def _ranks(labels: pl.Series, ordered: pl.Series) -> pl.Series:
    """Each label's place among the ordered ones."""
    codes = ordered.cast(labels.dtype).to_physical().to_numpy()
    places = np.zeros(codes.max() + 1, np.uint32)
    places[codes] = np.arange(len(codes))
    return pl.Series(places).gather(labels.to_physical())


def _sorted_truth(parts: list[_Part], keys: pl.Series) -> pl.DataFrame:
    """In the order of series, variable, time and vintage. Integers sort many times faster than text."""
    truth = pl.concat(part.truth.select(TRUTH.schema.names()) for part in parts)
    if truth["known_at"].count():
        truth = truth.sort("known_at")
    variables = distinct(truth, "variable").cast(pl.String).sort()
    labels = {"series": keys} | ({"variable": variables} if len(variables) > 1 else {})
    # A literal takes no memory.
    constant = {} if truth["known_at"].count() else {"known_at": pl.lit(None)}
    constant |= {"variable": pl.lit(variables[0])} if len(variables) == 1 else {}
    truth = truth.drop(constant).with_columns(**{name: _ranks(truth[name], each) for name, each in labels.items()})
    truth = _grouped(truth, list(labels))
    # Most files have each series in the order of time.
    if truth.select(((_TIME.shift() > _TIME) & continues(*labels)).any()).item():
        truth = truth.sort(*labels, "time", maintain_order=True)
    spelled = {name: each.gather(truth[name]) for name, each in labels.items()}
    return TRUTH.conform(truth.with_columns(**spelled, **constant))


def observe(config: ProductConfig, read: Rows, account: Account, kept: pl.DataFrame | None = None) -> Observed:
    """The truth of rows that have been read."""
    origin = config.observations.path or "the query"
    everything = _with_kept(read.frame, kept)
    rows = dated_rows(_needed(everything, config, origin, account), origin, account)
    id_columns = _id_columns(everything)
    _check_size(rows, config.calendar, origin)
    _refuse_coarser(None if read.grain == "day" else read.grain, config, origin)
    present = distinct(rows, "variable").to_list()
    summed = [feed for feed in present if _is_demand(config, feed)]
    is_summed = pl.col("variable").is_in(summed)
    parts = []
    if summed:
        parts.append(_demand(rows if summed == present else rows.filter(is_summed), config, read, origin, account))
    if summed != present:
        parts.append(_samples(rows.filter(~is_summed) if summed else rows, config, account))
    keys = pl.concat(part.truth["series"].unique() for part in parts).unique().cast(pl.String).sort()
    ids, truth, main = split_keys(keys, id_columns), _sorted_truth(parts, keys), parts[0]
    absent, is_guessed = Absent(0, truth.clear()), config.observations.gaps == "auto" and not main.lines
    if main.demand and (is_guessed or main.gaps == "zero"):
        demand = truth if summed == present else truth.filter(is_summed)
        absent = absent_periods(demand, config.calendar, main.through, judge=is_guessed and main.gaps == "zero")
    if absent.are_holes:
        main = parts[0] = replace(main, gaps="unknown")
    holes = absent.holes if main.gaps == "zero" else truth.clear()
    ended = _ended(parts, config.calendar, account)
    _warn_of_oddities(parts, ids, account)
    if main.demand and main.demand.partial and (new := rows["series"].n_unique() - len(keys)):
        account.warn(f"No complete period has a row of {counted(new, 'series')}, which cannot be forecast yet.")
    report = QualityReport(
        files=tuple(sorted(distinct(everything, "file"))),
        layout="lines" if main.lines else "long",
        gaps=main.gaps,
        series=len(keys),
        first=truth.select(_TIME.min()).item(),
        through=main.through,
        rows=read.count + everything.height - read.frame.height,
        used=truth.height,
        merged=sum(part.rows.height for part in parts) - truth.height,
        set_aside=tuple(account.left_out.values()),
        nulls=everything["value"].null_count(),
        totals=_totals(everything, parts, account),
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
    return Observed(truth, ids, main.gaps, main.through, report, everything, id_columns)
