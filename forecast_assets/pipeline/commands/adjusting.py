"""Checking and committing adjustments. All is checked before a ledger entry is written, so an error changes nothing."""

import getpass
import math
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from difflib import get_close_matches

import polars as pl

from forecast_assets.core.calendar import TICK, Calendar
from forecast_assets.core.config import ProductConfig
from forecast_assets.core.config.planning import GRAND
from forecast_assets.core.errors import InputError
from forecast_assets.intake.formats.raw import AmbiguousError, RawTable, listed
from forecast_assets.intake.spelling.times import Dating, parse_times
from forecast_assets.panel.inputs import successors
from forecast_assets.pipeline.tables.published import Published, is_planned, levels
from forecast_assets.planning.adjustments import CELL, RULE, RULES, rules_in_force, total_of
from forecast_assets.serving.integrity import require_whole
from forecast_assets.serving.ledger import Action, Entry
from forecast_assets.store.project import Product

_LARGEST, _MOST_PERIODS = 1e15, 10_000
_SPANS = {"day": "1d", "week": "1w", "month": "1mo", "quarter": "3mo", "year": "1y"}


@dataclass(frozen=True)
class Target:
    """What a person names. An empty `total` is the grand total."""

    series: str | None = None
    total: Mapping[str, str] | None = None
    variable: str | None = None
    period: str | None = None
    through: str | None = None


@dataclass(frozen=True)
class Signature:
    reason: str
    author: str = field(default_factory=getpass.getuser)


@dataclass(frozen=True)
class HandedBack:
    working_copy: str
    typed: pl.DataFrame  # new rules, which may have reasons of their own
    typed_back: pl.DataFrame  # the rules to lift


def _span(config: ProductConfig, text: str, flag: str) -> tuple[int, int]:
    """The first and last period that a text names: the one that holds a date, or all that start in a longer span."""
    calendar, table = config.calendar, RawTable.of(pl.DataFrame({"period": [text]}), flag, config.observations)
    try:
        times = parse_times(table, "period", Dating.of(config, config.observations))
    except AmbiguousError:
        raise InputError(f"{flag}: '{text}' can be more than one date. Write it as 2024-03 or 2024-03-15.") from None
    if (start := times.instants[0]) is None:
        raise InputError(f"{flag}: '{text}' is not a period. Write it as 2024-03 or 2024-03-15.")
    if times.grain == "week" and re.fullmatch(r"\d{4}\W?(0?\d|1[012])", text.strip()):
        raise InputError(f"{flag}: '{text}' can be a week or a month. Write it as 2024-W03 or Mar 2024.")
    if times.grain in _SPANS and Calendar(times.grain, config.timezone).length > 1.5 * calendar.length:
        end = times.instants.dt.convert_time_zone(config.timezone).dt.offset_by(_SPANS[times.grain])[0]
        return calendar.index_at(start - TICK) + 1, calendar.index_at(end.astimezone(UTC) - TICK)
    return calendar.index_at(start), calendar.index_at(start)


def _periods(config: ProductConfig, target: Target) -> pl.Series:
    if target.period is None:
        raise InputError("Name the period with --period, and the last of a range with --through.")
    first, last = _span(config, target.period, "--period")
    last = _span(config, target.through, "--through")[1] if target.through else last
    if not 0 <= last - first < _MOST_PERIODS:
        raise InputError(f"--through {target.through} must be within {_MOST_PERIODS:,} periods after {target.period}.")
    return pl.select(valid_time=config.calendar.start(pl.int_range(first, last + 1))).to_series()


def _what(published: Published, target: Target) -> dict[str, str]:
    """The target's series or total, as the columns of a rule."""
    known = published.once(levels)
    if target.series is not None and target.total is not None:
        raise InputError("Give either --series or --total.")
    if target.total is not None:
        values = {known.column(name): value for name, value in target.total.items()}
        if (members := known.members(values)).is_empty():
            raise InputError(f"No series has {' and '.join(f'{name} {value}' for name, value in values.items())}.")
        columns = [name for name in known.attributes if name in values]
        total = total_of(known, columns)[known.series.index_of(members[0]) or 0]
        return {"level": ",".join(columns) or GRAND, "total": total}
    if target.series is None and len(known.series) != 1:
        raise InputError("Name what to adjust: --series ID, --total COLUMN=VALUE, or --total all.")
    if (series := known.series[0] if target.series is None else target.series) not in known.series:
        close = get_close_matches(series, known.series.to_list(), n=1)
        raise InputError(f"There is no series '{series}'." + (f" Did you mean '{close[0]}'?" if close else ""))
    return {"series": series}


def _variable(published: Published, target: Target) -> str:
    names = list(published.panels.variables)
    if target.variable not in names and (target.variable or len(names) > 1):
        raise InputError(f"Name one of the variables with --variable: {listed(names)}.")
    return target.variable or names[0]


def _change(to: float | None, by: str | float | None) -> dict[str, str | float]:
    if (to is None) == (by is None):
        raise InputError("Give one of --to NUMBER, --by AMOUNT, --file WORKBOOK and --lift.")
    text = str(by if to is None else to).replace("−", "-").strip()
    how = "to" if by is None else "percent" if text.endswith("%") else "by"
    try:
        amount = float(text.removesuffix("%") if how == "percent" else text)
    except ValueError:
        amount = math.nan
    if not math.isfinite(amount):
        raise InputError(f"'{text}' is not an amount. Write --to 120, --by 20% or --by -50.")
    if how == "percent" and amount < -100:
        raise InputError(f"--by {text} takes away more than all of the forecast. Use --to 0.")
    return {"how": how, "amount": amount}


def _first_open(published: Published) -> datetime:
    """Once a period's actual values have been read, nobody may change its forecast."""
    calendar, first = published.config.calendar, published.table("forecasts").select(pl.min("valid_time")).item()
    return max(first, calendar.start_at(calendar.index_at(published.manifest.through)))


def _check(published: Published, new: pl.DataFrame) -> None:
    config, forecasts, first = published.config, published.table("forecasts"), _first_open(published)
    date = config.calendar.date_at
    for rule in new.filter(pl.col("valid_time") < first).head(1).to_dicts():
        raise InputError(
            f"{rule['series'] or rule['total']}: the period from {date(rule['valid_time'])} is over, so it cannot be "
            f"adjusted. The first that can starts on {date(first)}."
        )
    if (start := new.select(pl.min("valid_time")).item()) > (last := forecasts.select(pl.max("valid_time")).item()):
        raise InputError(f"The period from {date(start)} has no forecast yet. The last starts on {date(last)}.")
    lacking = new.drop_nulls("series").join(forecasts, on=CELL[:2], how="anti")
    for series in lacking["series"].head(1):
        raise InputError(f"'{series}' has no current forecast to adjust.")
    for rule in new.sort("amount").unique("variable", keep="first").vstack(new.top_k(1, by="amount")).to_dicts():
        low, high = config.bounds(rule["variable"]) if rule["how"] == "to" else (None, None)
        low, high = -_LARGEST if low is None else low, _LARGEST if high is None or rule["level"] else high
        if not low <= rule["amount"] <= high:
            raise InputError(
                f"{rule['series'] or rule['total']}, from {date(rule['valid_time'])}: {rule['amount']:g} is not "
                f"between {low:g} and {high:g}."
            )


@contextmanager
def _opened(product: Product, signed: Signature) -> Iterator[Published]:
    if not (signed.reason.strip() and signed.author.strip()):
        raise InputError("Give a reason and an author for the adjustment.")
    if not is_planned(product.config):
        raise InputError(f"{product.name} is of kind {product.config.kind}, and only demand is adjusted.")
    with (store := product.store).in_use(), store.locked():
        require_whole(store)
        published = Published(product)
        if published.ledger.last() is None or published.table("forecasts").is_empty():
            raise InputError(f"{product.name} has no forecast to adjust yet. Run it first.")
        yield published


def _commit(published: Published, action: Action, signed: Signature, rules: pl.DataFrame, copy: str | None) -> Entry:
    ledger, name = published.ledger, published.store.keep(RULES.name, rules) if rules.height else None
    details = {"reason": signed.reason, "author": signed.author, "adjustments": name, "working_copy": copy}
    return ledger.append(action, ledger.entries()[-1].release_id, ledger.state(), **details)


def _add(published: Published, signed: Signature, new: pl.DataFrame, copy: str | None = None) -> Entry:
    _check(published, new := RULES.conform(new))
    new = new.with_columns(
        pl.col("reason").fill_null(signed.reason),
        adjustment=len(published.ledger.entries()) + 1,
        made_at=datetime.now(UTC),
        author=pl.lit(signed.author),
    )
    start = published.table("forecasts").select(pl.min("valid_time")).item()
    rules = RULES.concat([rules_in_force(published.ledger).filter(pl.col("valid_time") >= start), new])
    return _commit(published, "adjust", signed, rules, copy)


def _remove(published: Published, signed: Signature, gone: pl.DataFrame, copy: str | None = None) -> Entry:
    rules = rules_in_force(published.ledger).join(gone, on=RULE, how="anti", nulls_equal=True, maintain_order="left")
    return _commit(published, "unadjust", signed, rules, copy)


def hand_back(product: Product, signed: Signature, read: Callable[[Published], HandedBack]) -> list[Entry]:
    """One entry sets what was typed over, and one lifts what was typed back. Either is made only if it has a rule."""
    with _opened(product, signed) as published:
        found = read(published)
        gone = found.typed_back.filter(pl.col("valid_time") >= _first_open(published))
        steps = ((_add, found.typed), (_remove, gone))
        return [step(published, signed, rules, found.working_copy) for step, rules in steps if rules.height]


def adjust(
    product: Product, target: Target, signed: Signature, to: float | None = None, by: str | float | None = None
) -> Entry:
    with _opened(product, signed) as published:
        rule = {**_change(to, by), **_what(published, target), "variable": _variable(published, target)}
        periods = _periods(product.config, target).to_frame()
        return _add(published, signed, periods.with_columns(**{name: pl.lit(value) for name, value in rule.items()}))


def lift(product: Product, target: Target, signed: Signature, number: int | None = None) -> Entry:
    """End the adjustments that match all that is given."""
    with _opened(product, signed) as published:
        wanted = {"adjustment": number, "variable": target.variable}
        wanted |= _what(published, target) if target.series is not None or target.total is not None else {}
        matches = [pl.col(name) == value for name, value in wanted.items() if value is not None and name != "series"]
        if "series" in wanted:
            today = pl.col("series").replace(successors(product.store))
            matches.append((pl.col("series") == wanted["series"]) | (today == wanted["series"]))
        if target.period or target.through:
            matches.append(pl.col("valid_time").is_in(_periods(product.config, target).implode()))
        if not matches:
            raise InputError("Name what to lift with --number, --series, --total or --period.")
        rules = rules_in_force(published.ledger)
        if (gone := rules.filter(*matches, pl.col("valid_time") >= _first_open(published))).is_empty():
            raise InputError(f"No adjustment in force matches that. `export {product.name} adjustments` lists them.")
        return _remove(published, signed, gone)
