"""What is decided about simulated series, on many seeded variations of each shape and of its opposite."""

from dataclasses import replace

import numpy as np
import pytest

from forecast_assets.core.calendar import Calendar
from forecast_assets.panel.shape.engine import decide
from forecast_assets.panel.shape.states import PeriodState, Stated
from forecast_assets_tests.panel.shapes import MANY, alone, shape_of, share, starts, steady


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.mark.parametrize("blank", [0, np.nan])
@pytest.mark.parametrize(
    ("days", "shut"), [(15, [6]), (21, [5, 6]), (24, [5, 6]), (61, [0]), (200, [4, 5]), (800, [0, 1, 2, 3, 4, 6])]
)
def test_closed_weekdays_are_found_whether_absent_or_zero(random, days, shut, blank):
    closed = np.isin(np.arange(days + 14) % 7, shut)
    for shape in alone(np.where(closed[:days], blank, steady(random, days, 5)), "day"):
        assert (shape.factor[0] == ~closed[days:]).all()
        assert (np.isnan(shape.values[0]) == closed[:days]).all()
        assert not shape.ended[0]


@pytest.mark.parametrize("blank", [0, np.nan])
@pytest.mark.parametrize(("hours", "mean"), [(24 * 28 + 12, 30), (24 * 70, 1.5)])
def test_opening_hours_can_differ_by_weekday(random, hours, mean, blank):
    day, hour = np.divmod(np.arange(hours + 168) % 168, 24)
    is_open = (day < 6) & (hour >= 8) & (hour < np.where(day == 5, 13, 19))
    shape = shape_of(np.where(is_open[:hours], random.poisson(mean, hours), blank), "hour", 168)
    assert (shape.factor[0] == is_open[hours:]).all()


@pytest.mark.parametrize(("days", "series"), [(400, 1), (400, 12), (765, 1)])
def test_feasts_move_with_easter_and_close_only_those_that_were_shut(random, days, series):
    years = {
        2018: ["03-30", "04-02", "05-10", "05-21"],
        2019: ["04-19", "04-22", "05-30", "06-10"],
        2020: ["04-10", "04-13", "05-21", "06-01"],
    }
    dates = [f"{year}-{day}" for year, moving in years.items() for day in (*moving, "12-25")]
    shut = np.isin(starts("day", days + 150), np.array(dates, "M8[us]"))
    shape = shape_of(np.vstack([steady(random, days, series) * ~shut[:days], steady(random, days, 1)]), "day", 150)
    assert (shape.factor[:-1] == ~shut[days:]).all()
    assert shape.factor[-1].all()


def test_a_calendar_follows_a_change_but_not_one_stray_day(random):
    day = np.arange(210)
    sunday = day % 7 == 6
    shut = [sunday & (day > 170), sunday & (day < 180), sunday & (day != 209), sunday & (day > 195)]
    shape = shape_of(steady(random, 210, 4) * ~np.array(shut), "day", 7)
    assert shape.factor[:, 6].tolist()[:3] == [0, 1, 0] and shape.factor[3, 6] > 0.9
    assert np.isnan(shape.values[1, shut[1]]).all()


def test_sparse_and_new_items_borrow_the_calendar_that_a_shop_of_its_own_does_not(random):
    values = random.poisson(0.1, (3 * MANY, 91)) * (np.arange(91) % 7 != 5) * 1.0
    values[0], values[1, :88], values[1, 88:] = 50, np.nan, [9, 0, 8]
    shape = shape_of(values, "day", 7)
    assert (shape.factor[1:, 5] == 0).all() and (shape.factor[0] == 1).all()
    assert (shape.factor[:, [0, 1, 2, 3, 4, 6]] == 1).mean() > 0.995


def test_a_quiet_weekday_and_a_slow_item_are_open(random):
    quiet = random.poisson(np.where(np.arange(182) % 7 > 4, 1, 40), (MANY, 182))
    slow = random.poisson(random.uniform(0.03, 1, (MANY, 1)), (MANY, 182))
    assert share(shape_of(quiet, "day"), PeriodState.CLOSED) < 0.03
    assert share(shape_of(slow, "day"), PeriodState.CLOSED) < 0.02


def test_a_date_that_is_closed_every_year_is_closed_again_and_one_holiday_is_not(random):
    values = steady(random, 1085, 10)
    values[:, [358, 723, 730]] = 0
    shape = shape_of(values, "day")
    assert starts("day", 1099)[1085:][shape.factor[0] == 0].astype("M8[D]").astype(str).tolist() == ["2020-12-25"]
    assert (shape.states[:, 730] == PeriodState.CLOSED).all()


@pytest.mark.parametrize("blank", [0, np.nan])
@pytest.mark.parametrize(
    ("frequency", "periods", "levels"),
    [
        ("month", 24, {12: 1000}),
        ("month", 30, {11: 400, 12: 1000}),
        ("month", 45, {4: 30, 5: 90, 6: 50}),
        ("month", 36, {3: 200, 10: 300}),
        ("month", 36, dict.fromkeys([1, 2, 3, 4, 5, 6, 7, 9, 10, 11, 12], 100)),
        ("quarter", 12, {7: 500}),
        ("week", 110, {6: 100, 7: 300, 8: 100}),
        ("day", 790, {11: 20, 12: 60}),
    ],
)
def test_an_item_of_one_season_gets_last_years_level_in_it(random, frequency, periods, levels, blank):
    year = {"month": 12, "quarter": 4, "week": 52, "day": 365}[frequency]
    months = starts(frequency, periods + year).astype("M8[M]").astype(int) % 12 + 1
    mean = np.array([levels.get(month, 0) for month in months])
    for shape in alone(np.where(mean[:periods], random.poisson(mean[:periods], (5, periods)), blank), frequency, year):
        forecast = np.nanmean(shape.values) * shape.factor[0]
        assert np.abs(forecast - mean[periods:]).sum() < 0.2 * mean[periods:].sum()
        assert forecast[mean[periods:] == 0].sum() < 0.05 * forecast.sum()
        assert share(shape, PeriodState.DEAD) == 0 and not shape.ended[0]


@pytest.mark.parametrize(("frequency", "year", "periods"), [("month", 12, 32), ("week", 52, 138)])
@pytest.mark.parametrize("back", [1, 3])
def test_a_bulk_order_in_the_season_is_not_its_peak(random, frequency, year, periods, back):
    in_season = np.abs(np.arange(periods + year) % year / year - 0.55) < 0.2
    values = random.poisson(400 * in_season[:periods])
    values[-back] *= 12
    shape = shape_of(values, frequency, year)
    assert np.flatnonzero(shape.states[0] == PeriodState.ONE_OFF).tolist() == [periods - back]
    assert np.nanmax(shape.values) < 500 and shape.factor.max() < 1.2


def test_a_peak_of_the_season_is_no_bulk_order(random):
    season = np.array([0, 0, 0, 0, 0, 0, 0, 0, 20, 30, 40, 600])
    values = random.poisson(np.tile(season, (MANY, 3)) * np.repeat(random.uniform(0.5, 1.5, (MANY, 3)), 12, axis=1))
    assert share(shape_of(values, "month"), PeriodState.ONE_OFF) == 0


def test_a_stock_out_in_the_season_lowers_neither_its_level_nor_next_years_profile(random):
    values = random.poisson(400 * (np.arange(142) % 52 < 48), (2, 142))
    values[0, -5:], values[1, 120:125] = 0, 0
    shape = shape_of(values, "week", 52)
    assert (shape.states == PeriodState.STOCK_OUT).sum(axis=1).tolist() == [5, 5]
    assert 330 < np.nanmin(shape.values) < np.nanmax(shape.values) < 470
    assert shape.factor[1, 30:35] == pytest.approx(1, abs=0.1)


def test_a_promotion_in_the_season_is_not_its_profile(random):
    promo = 1.0 * np.isin(np.arange(190), [10, 25, 70, 90, 112, 135])[None]
    values = random.poisson(400 * (np.arange(138) % 52 < 46) * (1 + 2 * promo[:, :138])) * 1.0
    shape = decide(values, starts("week", 190), Calendar("week"), replace(Stated.nothing(1, 190), planned=(promo,)))
    assert shape.factor.max() < 1.2
    assert shape.values[promo[:, :138] > 0] == pytest.approx(1200, rel=0.15)


def test_a_seasonal_item_is_dead_once_it_has_missed_its_season(random):
    values = steady(random, 48, 1) * np.isin(np.arange(48) % 12, [4, 5, 6, 7]) * (np.arange(48) < 36)
    assert (shape_of(values, "month", 12).factor == 0).all()
    assert shape_of(values[:, :40], "month", 12).factor[0, 0] > 0.5


@pytest.mark.parametrize(("frequency", "periods", "silent"), [("month", 30, 8), ("week", 80, 13), ("day", 300, 60)])
def test_long_silences_at_either_end_are_outside_the_life_span(random, frequency, periods, silent):
    values = steady(random, periods, 20)
    values[:10, : periods - 3], values[10:, -silent:] = 0, 0
    for row, shape in enumerate(alone(values, frequency)):
        assert (np.isnan(shape.values) == (values[row] == 0)).all()
        assert (share(shape, PeriodState.NOT_LAUNCHED), share(shape, PeriodState.DEAD)) == (row < 10, row >= 10)
        assert (shape.factor == (row < 10)).all()


@pytest.mark.parametrize(("frequency", "periods"), [("month", 24), ("month", 60), ("week", 120), ("day", 800)])
@pytest.mark.parametrize("pack", [1, 50])
def test_slow_and_skewed_items_are_left_as_they_are(random, frequency, periods, pack):
    slow = pack * random.poisson(random.uniform(0.05, 3, (1000, 1)), (1000, periods))
    for values, most in ((slow, 0.025), (random.lognormal(3, 1, (1000, periods)), 0.08)):
        shape = shape_of(values, frequency)
        assert (shape.states != PeriodState.LIVE).any(axis=1).mean() < most
        assert share(shape, PeriodState.DEAD) <= 0.002
        assert np.nanmean(shape.values) == pytest.approx(values.mean(), rel=0.021)


def test_a_stated_stock_out_is_learnt_from_only_if_it_sold_more_than_usual(random):
    values, stated = random.poisson(100, (4, 60)) * 1.0, Stated.nothing(4, 64)
    values[:, -3:] = [[250, 260, 240], [40, 20, 0], [105, 100, 95], [1500, 0, 0]]
    stated.states[:, 57:60] = PeriodState.STOCK_OUT
    shape = decide(values, starts("week", 64), Calendar("week"), stated)
    assert shape.values[0, -3:].tolist() == [250, 260, 240]
    assert np.isnan(shape.values[1:3, -3:]).all() and np.nanmax(shape.values[3]) < 140
    assert (shape.states[:3, 57:60] == PeriodState.STOCK_OUT).all()


@pytest.mark.parametrize(("frequency", "periods"), [("month", 12), ("month", 40), ("week", 78), ("day", 400)])
@pytest.mark.parametrize("place", [0, -5, -1])
def test_one_bulk_order_is_tamed_wherever_it_lies(random, frequency, periods, place):
    values = steady(random, periods, 10)
    level = values.mean(axis=1)
    values[:, place] *= random.integers(4, 40, 10)
    for shape, usual in zip(alone(values, frequency), level, strict=True):
        assert np.flatnonzero(shape.states).tolist() == [place % periods]
        assert shape.values[0, place] == pytest.approx(usual, rel=0.2)


def test_a_bulk_order_of_a_slow_item_is_tamed(random):
    values = random.poisson(0.6, (20, 60))
    values[:, -1] = 150
    assert all(shape.values[0, -1] < 10 for shape in alone(values, "month"))


@pytest.mark.parametrize(("frequency", "periods"), [("month", 30), ("week", 104), ("day", 400)])
@pytest.mark.parametrize("orders", [{3: 8, 1: 8}, {5: 4, 2: 4}, {9: 20, 3: 20}, {4: 15, 2: 5}, {3: 8, 2: 8}])
def test_two_bulk_orders_after_a_steady_history_do_not_hide_each_other(random, frequency, periods, orders):
    values = random.poisson(200, (5, periods)) * 1.0
    values[:, [-back for back in orders]] *= list(orders.values())
    for shape in alone(values, frequency):
        assert np.flatnonzero(shape.states).tolist() == [periods - back for back in orders]
        assert shape.values.max() < 270


@pytest.mark.parametrize("last", [[-80], [3000, -2800], [3000, 200, 200, -2800, 200]])
def test_a_rare_return_is_a_one_off_and_so_is_the_order_that_it_takes_back(random, last):
    shape = shape_of(np.append(random.poisson(200, 40), last), "week")
    assert np.flatnonzero(shape.states).tolist() == [40 + at for at, value in enumerate(last) if value != 200]
    assert shape.values == pytest.approx(200, rel=0.25)


@pytest.mark.parametrize("rate", [0.85, 1.1])
def test_a_bulk_order_counts_as_the_level_that_a_trend_has_reached(random, rate):
    mean = 2000 * rate ** np.arange(18)
    shape = shape_of(np.append(random.poisson(mean[:-1]), 40 * mean[-1]), "month")
    assert shape.values[0, -1] == pytest.approx(mean[-1], rel=0.3)


def test_returns_that_recur_are_demand(random):
    values = np.where(np.arange(60) % 9 == 4, -80, random.poisson(200, 60))
    assert shape_of(values, "week").values[0].tolist() == values.tolist()


@pytest.mark.parametrize(
    "high",
    [
        slice(-2, None),
        slice(-3, None),
        slice(-6, None),
        [80, 81, 82],
        [30, 31],
        [20, 21, 75, 76],
        slice(7, None, 12),
        [3, 40, 99],
        [47, 99],
    ],
)
def test_steps_and_spikes_that_recur_are_demand(random, high):
    values = steady(random, 100, 10)
    values[:, high] *= 8
    assert not any(shape.states.any() for shape in alone(values, "week"))


def test_a_spike_that_many_series_share_is_kept_for_its_date_next_year(random):
    values = steady(random, 60, 40)
    values[:12, 12] *= 6
    values[30:, 59] *= 6
    values[20, 30] *= 6
    assert np.argwhere(shape_of(values, "week").states).tolist() == [[20, 30], *([row, 59] for row in range(30, 40))]


def test_overrides_replace_what_would_be_decided(random):
    values = steady(random, 140, 12)
    values[:, 5::7], values[2, -1], values[3, 60:] = 0, 9000, 0
    shape = shape_of(
        values,
        "day",
        7,
        {"series": "item 1*", "open_days": ["monday", "saturday"], "ignore": "2018-01-08"},
        {"series": "item 10", "open_days": "sunday", "ignore": "2018-01-14..2018-01-21"},
        {"series": ["item 2", "item 3"], "never": ["one_off", "dead"]},
        {"series": "item 4", "launch": "2018-02-01", "end": "2018-05-23", "closed": "2018-05-22"},
    )
    assert shape.factor[[0, 1, 10, 3, 4]].tolist() == [
        [1, 1, 1, 1, 1, 0, 1],
        [1, 0, 0, 0, 0, 1, 0],
        [0, 0, 0, 0, 0, 0, 1],
        [1, 1, 1, 1, 1, 0, 1],
        [1, 0, 1, 0, 0, 0, 0],
    ]
    assert np.flatnonzero(shape.states[10] == PeriodState.IGNORED).tolist() == [13, 20]
    assert shape.values[2, -1] == 9000
    assert np.flatnonzero(~np.isnan(shape.values[4]))[0] == 31


def test_open_hours_may_pass_midnight_and_begin_inside_a_period():
    shape = shape_of(np.ones(48), "hour", 24, {"open_hours": ["11:30-14:00", "22-02"]})
    assert np.flatnonzero(shape.factor[0]).tolist() == [0, 1, 11, 12, 13, 22, 23]


@pytest.mark.parametrize("frequency", ["15min", "day", "week", "month", "year"])
def test_any_values_give_a_usable_shape_whatever_their_order(random, frequency):
    for periods in (1, 2, 7, 30, 400):
        values = random.choice([0, np.nan, 1, 30.5, 1e9, -2], (30, periods), p=random.dirichlet(np.ones(6) / 3))
        shape, turned = shape_of(values, frequency), shape_of(values[::-1], frequency)
        assert (shape.states == turned.states[::-1]).all()
        assert np.isfinite(shape.factor).all() and not np.isinf(shape.values).any()
        assert (np.isnan(shape.values).all(axis=1) == np.isnan(values).all(axis=1)).all()
