"""What the quality report says of the truth once it is made: its totals, the series that end, and oddities."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from math import isclose

import polars as pl

from forecast_assets.core.calendar import Calendar
from forecast_assets.intake.formats.grid import TOTAL_LABEL
from forecast_assets.intake.formats.raw import EXAMPLES, listed
from forecast_assets.intake.observations.demand import Demand, latest
from forecast_assets.intake.observations.quality import (
    Account,
    Ended,
    Gaps,
    Totals,
    counted,
    place,
    sums,
)
from forecast_assets.intake.observations.spacing import Spacing

_TIME, _VALUE = pl.col("time"), pl.col("value")


@dataclass(frozen=True)
class Portion:
    """The truth of the variables that are demand, or of those that are not."""

    rows: pl.DataFrame
    truth: pl.DataFrame
    through: datetime
    lines: bool = False
    gaps: Gaps = "unknown"
    demand: Demand | None = None
    spacing: Spacing | None = None


def totals_of(rows: pl.DataFrame, parts: list[Portion], account: Account) -> tuple[Totals, ...]:
    """Each side is summed on its own, so a row that was lost or counted twice shows."""
    in_files = sums(rows)
    sizes = sums(rows.select("variable", _VALUE.abs()))
    totals = []
    for part in parts:
        used, latest_sums = sums(part.rows), sums(part.rows if part.lines else latest(part.rows))
        for variable, in_truth in sums(latest(part.truth)).items():
            set_aside, revised = account.amounts.get(variable, 0.0), used[variable] - latest_sums[variable]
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


def ended_series(parts: list[Portion], calendar: Calendar, account: Account) -> Ended:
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
    """How many periods at the end are 0 throughout, where that is unlike the periods and the week before."""
    if truth.select(((_TIME.max() == _TIME) & (_VALUE != 0)).any()).item():
        return 0
    times = truth["time"].unique().sort()
    sold = (has_sales := times.is_in(truth["time"].filter(truth["value"] != 0).unique().implode())).arg_true()
    if sold.is_empty() or len(sold) <= (0.5 if series >= 5 else 0.9) * (sold[-1] + 1):
        return 0
    closing, shut = times[sold[-1] + 1 :], times.filter(~has_sales & (times < times[sold[-1]]))
    return 0 if (closing - timedelta(weeks=1)).is_in(shut.implode()).all() else len(closing)


def warn_of_oddities(parts: list[Portion], ids: pl.DataFrame, account: Account) -> None:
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
        account.warn(f"{listed(totals_like)} is read as a series like the others.")
    if ids["series"].str.contains(r"\b\d[.,]\d+E\+\d\d\b").any():
        account.warn("Some ids look like 1.23E+11. A spreadsheet has rounded them, and may have made several into one.")
    if (alike := ids["series"].filter(ids["series"].str.to_lowercase().is_duplicated())).len():
        pair = alike.filter(alike.str.to_lowercase() == alike[0].lower())
        account.warn(f"Ids that differ only in letter case are different series, such as {listed(pair)}.")
