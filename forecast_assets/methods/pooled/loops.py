"""The loops along each series, compiled. A period with no weight is unknown, and is passed over."""

import numpy as np

from forecast_assets.core.compiled import INTEGER, NUMBER, PLACES, ROW, TABLE, compiled
from forecast_assets.methods.base import Array
from forecast_assets.methods.demand.rows import Counts
from forecast_assets.methods.pooled.shrinkage import TINY


def local_means(values: Array, weights: Array, width: int) -> Array:
    """The weighted mean of the `width` periods around each. Near a series' ends it is that of the nearest span."""
    return _local_means(np.ascontiguousarray(values), np.ascontiguousarray(weights), width)


def usual_change(values: Array, weights: Array) -> Array:
    """(series, 1): the median size of the change between two known periods in a row. Infinite where there is none."""
    paired = np.pad(weights[:, 1:] * weights[:, :-1] > 0, ((0, 0), (1, 0)))
    changes = np.sort(np.where(paired, np.abs(np.diff(values, prepend=0)), np.inf), axis=1)
    return np.take_along_axis(changes, paired.sum(axis=1, keepdims=True) // 2, axis=1)


@compiled()
def _local_row(values: Array, weights: Array, width: int, means: Array) -> None:
    tops, bottoms = np.empty(len(values) + 1), np.empty(len(values) + 1)
    first, end = 0, len(values)
    while end and not weights[end - 1] > 0:
        end -= 1
    while first < end and not weights[first] > 0:
        first += 1
    tops[first] = bottoms[first] = top = bottom = 0.0
    for period in range(first, end):
        top, bottom = top + weights[period] * values[period], bottom + weights[period]
        tops[period + 1], bottoms[period + 1] = top, bottom
    width = min(width, end - first)
    low, spans = first + width // 2, end - first - width + 1
    inner, later_tops, later_bottoms = means[low:], tops[first + width :], bottoms[first + width :]
    tops, bottoms = tops[first:], bottoms[first:]
    for span in range(spans if width else 0):
        bottom = later_bottoms[span] - bottoms[span]
        inner[span] = (later_tops[span] - tops[span]) / bottom if bottom > 0 else 0.0
    for period in range(first, low):
        means[period] = inner[0]
    for period in range(low + spans, end):
        means[period] = inner[spans - 1]


@compiled(TABLE, TABLE, INTEGER)
def _local_means(values: Array, weights: Array, width: int) -> Array:
    means = np.zeros(values.shape)
    for row in range(len(values)):
        _local_row(values[row], weights[row], width, means[row])
    return means


@compiled(TABLE, TABLE, INTEGER, PLACES)
def centred(values: Array, weights: Array, width: int, phase: Counts) -> Array:
    """Each value less its local mean, and then less the mean of its phase, if there are phases. 0 with no weight."""
    found, places = np.zeros(values.shape), 1
    for place in phase:
        places = max(places, place + 1)
    for row in range(len(values)):
        own, weight, sums = found[row], weights[row], np.zeros((places, 2))
        _local_row(values[row], weight, width, own)
        for period in range(len(own)):
            own[period] = values[row, period] - own[period] if weight[period] > 0 else 0.0
        for period in range(min(len(own), len(phase))):
            sums[phase[period], 0] += weight[period] * own[period]
            sums[phase[period], 1] += weight[period]
        for period in range(min(len(own), len(phase))):
            own[period] -= sums[phase[period], 0] / sums[phase[period], 1] if weight[period] > 0 else 0.0
    return found


@compiled(TABLE, TABLE)
def running_medians(values: Array, weights: Array) -> Array:
    """The median of the five known periods around each, or the nearest five. With fewer, the value itself."""
    medians, known = values.copy(), np.empty(values.shape[1], np.int64)
    for row in range(len(values)):
        count = 0
        for period in range(values.shape[1]):
            known[count] = period
            count += weights[row, period] > 0
        for place in range(count if count >= 5 else 0):
            start = max(0, min(place - 2, count - 5))
            a, b, c = values[row, known[start]], values[row, known[start + 1]], values[row, known[start + 2]]
            d, e = values[row, known[start + 3]], values[row, known[start + 4]]
            low, high = max(min(a, b), min(c, d)), min(max(a, b), max(c, d))
            medians[row, known[place]] = max(min(low, high), min(max(low, high), e))
    return medians


@compiled(TABLE, TABLE, INTEGER)
def breaks(values: Array, weights: Array, shortest: int) -> Counts:
    """The period from which each series differs most from before, with `shortest` known ones to go. Else −1."""
    found = np.full(len(values), -1)
    for row in range(len(values)):
        total = worth = top = bottom = 0.0
        for period in range(values.shape[1]):
            total, worth = total + weights[row, period] * values[row, period], worth + weights[row, period]
        count, best, mean = 0, TINY, total / worth
        for period in range(values.shape[1] - 1, -1, -1):
            weight = weights[row, period]
            top, bottom, count = top + weight * (values[row, period] - mean), bottom + weight, count + (weight > 0)
            room = bottom * (worth - bottom)
            if count >= shortest and room > 1e-6 and top * top > best * room:
                best, found[row] = top * top / room, period
    return found


@compiled(TABLE, TABLE, ROW, PLACES, PLACES)
def recent_sums(values: Array, weights: Array, memories: Array, rows: Counts, ends: Counts) -> tuple[Array, Array]:
    """Discounted sums of the values and the weights before each end, per memory. Rows, and then ends, ascend."""
    tops, bottoms = np.empty((len(rows), len(memories))), np.empty((len(rows), len(memories)))
    top, bottom, kept = np.zeros(len(memories)), np.zeros(len(memories)), 1 - 1 / memories
    period = 0
    for place in range(len(rows)):
        row = rows[place]
        if place and row != rows[place - 1]:
            top[:], bottom[:], period = 0.0, 0.0, 0
        while period < ends[place]:
            if weights[row, period] > 0:
                for each in range(len(kept)):
                    top[each] = kept[each] * top[each] + values[row, period]
                    bottom[each] = kept[each] * bottom[each] + weights[row, period]
            period += 1
        for each in range(len(kept)):
            tops[place, each], bottoms[place, each] = top[each], bottom[each]
    return tops, bottoms


@compiled(TABLE, TABLE, TABLE, PLACES)
def filtered(values: Array, weights: Array, settings: Array, jumps_at: Counts) -> tuple[Array, Array, Array]:
    """Kalman filters with two states: a level, and a slope or a passing swing. Each column of `settings` is one filter.

    Returns, per row and filter, the two states in the last period and the log likelihood with the noise's variance
    concentrated out. A filter with a jump forgets the level at its row's break.
    """
    drift, is_slope, kept, shock, start, jump = (
        settings[0],
        settings[1],
        settings[2],
        settings[3],
        settings[4],
        settings[5],
    )
    shape = (len(values), settings.shape[1])
    levels, seconds, evidence = np.full(shape, np.nan), np.zeros(shape), np.zeros(shape)
    state = np.empty((7, shape[1]))
    level, second, p11, p12, p22, squares, spread = state[0], state[1], state[2], state[3], state[4], state[5], state[6]
    for row in range(len(values)):
        count = -1
        for period in range(values.shape[1]):
            weight, value = weights[row, period], values[row, period]
            if count < 0:
                if weight > 0:
                    count = 0
                    for k in range(shape[1]):
                        swing = (1 - is_slope[k]) * start[k]
                        level[k], second[k], squares[k], spread[k] = value, 0.0, 1e-12, 1.0
                        p11[k], p12[k], p22[k] = 1 / weight + swing, -swing, start[k]
                continue
            at_break = 1.0 if period == jumps_at[row] else 0.0
            for k in range(shape[1]):
                carried = is_slope[k] * kept[k]
                level[k] += carried * second[k]
                second[k] *= kept[k]
                p11[k] += carried * (2 * p12[k] + carried * p22[k]) + drift[k] + at_break * jump[k]
                p12[k] = kept[k] * (p12[k] + carried * p22[k])
                p22[k] = kept[k] * kept[k] * p22[k] + shock[k]
            if weight > 0:
                count += 1
                for k in range(shape[1]):
                    seen = 1 - is_slope[k]
                    first, other = p11[k] + seen * p12[k], p12[k] + seen * p22[k]
                    variance = first + seen * other + 1 / weight
                    error, precision = value - level[k] - seen * second[k], 1 / variance
                    level[k] += first * error * precision
                    second[k] += other * error * precision
                    p11[k] -= first * first * precision
                    p12[k] -= first * other * precision
                    p22[k] -= other * other * precision
                    squares[k] += error * error * precision
                    spread[k] *= variance * weight
                if count % 32 == 0:  # a logarithm is dear, so it is taken only before the product can overflow
                    for k in range(shape[1]):
                        evidence[row, k] -= np.log(spread[k]) / 2
                        spread[k] = 1.0
        if count >= 0:
            for k in range(shape[1]):
                levels[row, k], seconds[row, k] = level[k], second[k]
                evidence[row, k] -= (np.log(spread[k]) + count * np.log(squares[k])) / 2
    return levels, seconds, evidence


@compiled(TABLE, TABLE, PLACES, ROW, INTEGER)
def lagged_means(values: Array, weights: Array, lags: Counts, worth: Array, width: int) -> tuple[Array, Array]:
    """For `width` periods, the weighted mean of the values at these lags, and its weight. 0 with no weight."""
    means, totals = np.zeros((len(values), width)), np.zeros((len(values), width))
    for row in range(len(values)):
        for place, lag in enumerate(lags):
            first, end = max(lag, 0), min(width, values.shape[1] + lag)
            top, bottom = means[row, first:], totals[row, first:]
            value, weight = values[row, first - lag :], weights[row, first - lag :]
            for period in range(end - first):
                top[period] += worth[place] * weight[period] * value[period]
                bottom[period] += worth[place] * weight[period]
        for period in range(width):
            means[row, period] = means[row, period] / totals[row, period] if totals[row, period] > TINY else 0.0
    return means, totals


@compiled(TABLE, TABLE, INTEGER, NUMBER)
def yearly_trend(values: Array, weights: Array, year: int, usual_growth: float) -> Array:
    """The mean of the year around each period, carried on at its slope near the ends. 0 for a shorter series.

    A slope that is mostly noise would make the first and the last year look alike, so it is shrunk by that noise.
    A smooth series keeps its slope, or what was left of its trend would pass for a season.
    """
    levels = np.zeros(values.shape)
    for row in range(len(values)):
        first, end, count, pairs, total, changes = -1, 0, 0, 0, 0.0, 0.0
        for period in range(values.shape[1]):
            if weights[row, period] > 0:
                if count and end == period:
                    pairs, changes = pairs + 1, changes + abs(values[row, period] - values[row, period - 1])
                first, end, count, total = (
                    first if count else period,
                    period + 1,
                    count + 1,
                    total + values[row, period],
                )
        if end - first < year or not total * pairs > 0:
            continue
        level, low, high = levels[row], first + year // 2, end - year + year // 2
        _local_row(values[row], weights[row], year, level)
        reach, noise = min(high - low, year), (changes / pairs * count / total / usual_growth) ** 2
        doubt = year / 8 * min(noise, 1.0) + np.pi / 2 * noise
        early = (level[low] - level[low + reach]) / ((level[low] + level[low + reach]) / 2 + TINY) / (reach + doubt)
        late = (level[high] - level[high - reach]) / ((level[high] + level[high - reach]) / 2 + TINY) / (reach + doubt)
        for period in range(first, low):
            level[period] *= min(max(1 + early * (low - period), 0.5), 2.0)
        for period in range(high + 1, end):
            level[period] *= min(max(1 + late * (period - high), 0.5), 2.0)
    return levels
