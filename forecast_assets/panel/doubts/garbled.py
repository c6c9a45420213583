"""An export that was put together wrongly: its lines are there twice, or a column has slipped."""

from collections.abc import Iterator
from datetime import timedelta

import polars as pl

from forecast_assets.intake.observations.edges import are_doubled
from forecast_assets.panel.doubts.comparison import CELL, Comparison, amount, named

_TIME, _VALUE, _WAS = pl.col("time"), pl.col("value"), pl.col("was")
_EARLIER = 8  # periods that show what is usual
_FEWEST = 8  # series or values, for a pattern among them to be no chance
_IN_ORDER, _OUT_OF_ORDER = 0.7, 0.4  # the least usual rank correlation, and the fall from it
_MOST = 0.7
_COPIES = 15  # lines beyond those that are usual
_VARIED, _RECENT = 7, 12  # different values in so many periods: more than the lengths of months can cause
_SAMPLE = 500  # series


def doubled_lines(data: Comparison) -> Iterator[str]:
    """Periods in which order lines have exact copies, where that has not been the way of these exports."""
    stored = data.reach.stored.sort("period")
    if not data.is_demand or are_doubled(stored.tail(_EARLIER)):
        return
    seen = stored.select("period", "lines", "copied")
    unseen = data.reach.given.join(seen, on=seen.columns, how="anti").sort("period")
    # Periods of few lines show it only together.
    for some in (unseen, unseen.filter(pl.col("period") >= data.end), *unseen.iter_slices(1)):
        if are_doubled(some):
            yield (
                f"Nearly every order line in the period from {data.day(some['period'][0])} has an exact copy, unlike "
                "the lines before. The rows may have been exported twice."
            )
            return
    share = pl.col("copied") / pl.col("lines")
    if (earlier := stored.filter(pl.col("lines") > 0)).height >= _EARLIER:
        most = earlier.select(share.filter(pl.col("lines") >= pl.col("lines").median() / 2).max()).item()
        is_far = (share >= most + 0.15) & (pl.col("copied") >= 1.5 * most * pl.col("lines") + _COPIES)
        is_far &= pl.col("lines") <= 1.2 * pl.lit(earlier["lines"].max())  # at a busier till, more are alike by chance
        for period, copied, lines in unseen.filter(is_far).select("period", "copied", "lines").head(1).iter_rows():
            yield (
                f"Of the {lines:,} order lines in the period from {data.day(period)}, {copied:,} have an exact copy, "
                "which is far more than ever before. A part of the rows may have been exported twice."
            )


def fractions(data: Comparison) -> Iterator[str]:
    """Fractions where there have only been whole numbers, as when prices take the place of quantities."""
    is_whole = _VALUE.round() == _VALUE
    new = data.changed.filter(data.end <= _TIME, _VALUE != 0)
    if not data.is_demand or new.height < 3 or (odd := new.filter(~is_whole)).height <= new.height / 2:
        return
    if data.stored.select(is_whole.all() & ((_VALUE != 0).sum() >= 3 * _FEWEST)).item():
        series, time, value = odd.sort("time", "series").select(*CELL, "value").row(0)
        yield (
            f"The stored values are whole numbers, but most new ones are not: '{series}' has {value:.6g} in the period "
            f"from {data.day(time)}. Another column, such as the price, may have taken the place of the quantity."
        )


def misplaced_values(data: Comparison) -> Iterator[str]:
    """A new period in which the large series are no longer the large ones, and were not a year ago either."""
    calendar = data.calendar
    if not data.is_demand or data.through <= data.end or calendar.minutes is not None:
        return
    lag, year = 7 if calendar.length < timedelta(days=7) else 1, round(timedelta(days=364) / calendar.length)
    first, last = calendar.index_at(data.end), calendar.index_at(data.through) - 1
    before = first - 1 - (first - 1 - last) % lag  # a day is compared with the same day of the week
    earlier = range(before, before - lag * (_EARLIER + 1), -lag)
    is_needed = _TIME.is_in([calendar.start_at(each) for each in (last, last - year, *earlier)]) & (_VALUE > 0)
    rows = pl.concat([data.stored.filter(is_needed), data.changed.filter(is_needed, data.end <= _TIME)])

    def paired(period: int, other: int) -> pl.DataFrame:
        now, then = (rows.filter(time=calendar.start_at(each)) for each in (period, other))
        return now.join(then.rename({"value": "was"}), on="series")

    def likeness(pairs: pl.DataFrame) -> float:
        correlation = pl.corr(_VALUE, _WAS, method="spearman").fill_nan(0).fill_null(0)
        return float(pairs.select(correlation).item()) if pairs.height >= _FEWEST else 0.0

    new, usual = paired(last, before), [paired(each, each - lag) for each in earlier[:-1]]
    usual = [pairs for pairs in usual if pairs.height]
    if len(usual) < 3 or new.height < max(_FEWEST, _MOST * usual[0].height):
        return
    least = min(map(likeness, usual))
    if least >= _IN_ORDER and max(likeness(new), likeness(paired(last, last - year))) <= least - _OUT_OF_ORDER:
        farthest = new.sort(-(_VALUE / _WAS).log().abs(), "series").row(0, named=True)
        yield (
            f"The values of the period from {data.day(farthest['time'])} do not fit their series, as if a column were "
            f"shifted or sorted alone. '{farthest['series']}' has {amount(farthest['value'])} after "
            f"{amount(farthest['was'])}."
        )


def shifted_periods(data: Comparison) -> Iterator[str]:
    """Stored values that would be replaced by those of the period before or after, in many places."""
    if data.revised.height < _FEWEST:
        return
    stored = data.stored.join(data.revised.select("series").unique(), on="series", how="semi").sort("time")
    for step, direction in ((1, "later"), (-1, "earlier")):
        beside = stored.select(*CELL, beside=_VALUE.shift(step).over("series")).filter(pl.col("beside") != 0)
        revised = data.revised.join(beside, on=CELL)
        moved = revised.filter(pl.col("beside") == _VALUE)
        # Small counts often equal their neighbours by chance.
        if moved.height >= _MOST * revised.height and moved["value"].n_unique() >= _FEWEST:
            yield (
                f"{moved.height:,} stored values would move one period {direction}, as if a column were shifted. "
                f"It affects {named(moved['series'].unique())}."
            )


def repeated_period(data: Comparison) -> Iterator[str]:
    """A new period with the very values of a stored one. Only series that vary tell, and standing orders do not."""
    new = data.given.filter(data.end <= _TIME, _VALUE != 0)
    if not data.is_demand or new.is_empty() or data.calendar.minutes is not None:
        return
    new = new.filter(_TIME.min() == _TIME)
    stored = data.stored.join(new.top_k(_SAMPLE, by=["value", "series"]), on="series", how="semi")
    recent = stored.filter(_TIME.is_in(stored["time"].unique().top_k(_RECENT).implode()))
    varied = new.join(recent.filter(_VALUE.n_unique().over("series") >= _VARIED), on="series", how="semi")
    same = stored.filter(data.end > _TIME).join(varied, on=["series", "value"], how="semi")
    found = same.group_by("time").agg(pl.len(), kinds=_VALUE.n_unique())
    for time in found.filter(pl.col("len") >= 0.9 * varied.height, pl.col("kinds") >= _FEWEST)["time"].top_k(1):
        yield (
            f"The period from {data.day(new['time'][0])} has the same values as that from {data.day(time)}, as if "
            f"an old export had new dates. It affects {named(new['series'])}."
        )
