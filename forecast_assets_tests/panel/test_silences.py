"""Simulated steady sellers that fall silent: alone, all at once, with stray sales, and every year."""

import numpy as np
import pytest

from forecast_assets.panel.shape.states import PeriodState
from forecast_assets_tests.panel.shapes import alone, shape_of, share, steady


@pytest.fixture
def random():
    return np.random.default_rng(0)


def test_a_short_silence_of_a_steady_seller_is_a_stock_out(random):
    values = steady(random, 80, 4)
    values[0, -4:], values[1, 40:45], values[2, -4:], values[3, -30:] = 0, 0, np.nan, np.nan
    shape = shape_of(values, "week")
    assert ((shape.states[:, :80] == PeriodState.STOCK_OUT) == (values == 0)).all()
    assert 0.5 < shape.factor[0, 0] < 1 and (shape.factor[1:] == 1).all()
    assert shape.ended.tolist() == [False, False, False, True]


def with_silences(random, weeks, length):
    """Steady sellers, each silent once for a length that is drawn from a law. Those that outlast the data go on."""
    values = steady(random, weeks, 600)
    first = random.integers(30, weeks - 4, (len(values), 1))
    silent = (np.arange(weeks) >= first) & (np.arange(weeks) < first + length(len(values))[:, None])
    return np.where(silent, 0, values)


@pytest.mark.parametrize("rate", [0.5, 1, 2])
def test_a_silent_item_is_expected_back_as_soon_as_the_panels_others_came_back(random, rate):
    values = with_silences(random, 150, lambda count: np.floor(2 * random.random(count) ** (-1 / rate)))
    values[0] = np.where(np.arange(150) < 147, 100, 0)
    back = 1 - (3 / (3 + np.arange(1, 7))) ** rate
    assert shape_of(values, "week", 6).factor[0] == pytest.approx(back, abs=0.07)


@pytest.mark.parametrize(("others", "state"), [(13, "STOCK_OUT"), (4, "DEAD"), (150, "DEAD")])
def test_a_long_silence_is_death_unless_the_panels_long_silences_end(random, others, state):
    values = with_silences(random, 150, lambda count: np.full(count, others))
    values[:2] = np.where(np.arange(150) < [[138], [90]], 100, 0)
    shape = shape_of(values, "week", 8)
    assert (shape.states[0, 138:150] == PeriodState[state]).all()
    assert shape.factor[0, -1] > 0.7 if state == "STOCK_OUT" else not shape.factor[0].any()
    assert shape.states[1, -1] == PeriodState.DEAD
    assert not shape.factor[1].any()


def test_a_series_that_came_back_from_as_long_a_silence_is_neither_dead_nor_ended(random):
    values = steady(random, 150, 2)
    values[:, 10:30] = values[:, -15:] = [[0], [np.nan]]
    shape = shape_of(values, "week")
    assert share(shape, PeriodState.DEAD) == 0 and not shape.ended.any()


@pytest.mark.parametrize("count", [4, 200])
@pytest.mark.parametrize(("frequency", "shut"), [("week", 1), ("week", 4), ("month", 2), ("day", 23)])
def test_a_business_that_has_just_been_shut_sells_as_before(random, frequency, shut, count):
    values = steady(random, 90, count)
    values[:, -shut:] = 0
    shape = shape_of(values, frequency, 6)
    assert (shape.factor == 1).all()
    assert (np.isnan(shape.values) == (values == 0)).all()


@pytest.mark.parametrize("earlier", [slice(0), slice(20, 40)])
def test_the_items_of_a_shop_that_closes_are_expected_back_as_one_item_would_be(random, earlier):
    values = steady(random, 80, 400)
    values[:200, -2:] = values[200:, earlier] = 0
    assert shape_of(values, "week", 6).factor[:200] == pytest.approx(shape_of(values[0], "week", 6).factor[0, 0])


def test_items_that_died_long_ago_do_not_make_one_zero_a_death(random):
    values = steady(random, 200, 80)
    values[:30] *= np.arange(200) < random.integers(80, 150, (30, 1))
    values[-1, -1] = 0
    shape = shape_of(values, "day", 7)
    assert (shape.factor[-1] > 0.95).all() and not shape.factor[:30].any()


def test_a_silence_far_longer_than_those_that_ended_is_death(random):
    values = with_silences(random, 60, lambda count: random.integers(6, 10, count))
    values[0] = np.where(np.arange(60) < 46, 100, 0)
    assert not shape_of(values, "month", 6).factor[0].any()


def test_hope_fades_for_an_item_that_once_came_back_from_as_long_a_silence(random):
    values = steady(random, 208, 1)
    values[:, 30:85] = values[:, -50:] = 0
    assert shape_of(values, "week").factor == pytest.approx(0.02)


@pytest.mark.parametrize("frequency", ["day", "week"])
@pytest.mark.parametrize("strays", [{1: 1}, {3: 2, 30: 1, 59: 3}, {1: -40, 8: -2, 20: -1, 21: -5}, {60: 15, 1: 1}])
def test_stray_sales_and_returns_bring_no_dead_item_back(random, frequency, strays):
    values = steady(random, 100, 5) + 20
    values[:, -60:] = 0
    values[:, [-back for back in strays]] = list(strays.values())
    for shape in alone(values, frequency):
        assert (shape.states[0, -70:] == PeriodState.DEAD).all() and not shape.factor.any()


@pytest.mark.parametrize(("last", "factor"), [([2, 0, 1, 0], 0.64), ([30, 0, 0, 0], 0.73), ([0, 0, 0, 25], 1)])
def test_what_little_was_sold_in_a_stock_out_is_not_the_level(random, last, factor):
    shape = shape_of(np.append(random.poisson(100, 60), last), "week")
    assert np.isnan(shape.values[0]).tolist() == [False] * 60 + [True] * 4
    assert shape.factor == pytest.approx(factor)


@pytest.mark.parametrize("last", [[3, 2, 4], [1, 0, 2, 1, 0, 0, 1, 0, 3, 0, 0, 1], [0, 0, 0, 80]])
def test_a_fall_to_slow_sales_and_a_full_return_are_learnt_from(random, last):
    values = np.append(random.poisson(100, 60), last)
    shape = shape_of(values, "week")
    assert (shape.values[0, values > 0] == values[values > 0]).all() and (shape.factor == 1).all()


@pytest.mark.parametrize(("frequency", "silent"), [("month", 6), ("month", 10), ("week", 30)])
@pytest.mark.parametrize("since", [[60, 60], [60, 50, 70], [150, 0, 0]])
def test_an_item_that_comes_back_small_after_a_long_silence_starts_anew(random, frequency, silent, since):
    shape = shape_of(np.concatenate([random.poisson(1000, 25), np.zeros(silent), since]), frequency)
    assert shape.values[shape.values > 0].tolist() == [each for each in since if each]
    assert shape.factor.min() > 0.6


@pytest.mark.parametrize(("peak", "silent", "since"), [(400, 4, [100] * 6), (400, 12, [100] * 3), (100, 9, [30])])
def test_the_end_of_a_peak_and_a_late_restock_keep_the_history(random, peak, silent, since):
    history = random.poisson(np.repeat([100, peak], [40, 8]))
    shape = shape_of(np.concatenate([history, np.zeros(silent), since]), "week")
    assert shape.values[0, :48].tolist() == history.tolist()


def test_a_range_that_one_item_has_replaced_is_no_shutdown(random):
    values = random.poisson(50, (12, 100)) * (np.arange(100) < 75)
    values[0] = 500 * (np.arange(100) >= 75)
    assert shape_of(values, "day").factor[1:] == pytest.approx(0.5)


@pytest.mark.parametrize("weeks", [106, 131, 158])
def test_a_yearly_break_falls_in_the_same_weeks_and_leaves_the_rest_of_the_year_alone(random, weeks):
    is_open = (weeks - 1 - np.arange(weeks + 52)) % 52 > 1  # the data ends with the break
    values = steady(random, weeks, 5) * is_open[:weeks]
    for shape in alone(values, "week", 52):
        assert shape.factor[0] == pytest.approx(1.0 * is_open[weeks:])
