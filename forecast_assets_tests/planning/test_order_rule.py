"""The order rule on arrays: against sums worked out by hand, scipy's distributions, and simulated demand."""

import numpy as np
import pytest
from scipy import stats

from forecast_assets.backtest.records import Fold
from forecast_assets.core.calendar import Calendar
from forecast_assets.planning.orders.noise import Noise
from forecast_assets.planning.orders.replay import replay
from forecast_assets.planning.orders.rule import Terms, advise
from forecast_assets.planning.orders.spread import Spread, spread_at
from forecast_assets.planning.trials import Trial
from forecast_assets_tests.products import utc

MONTHS = Calendar("month")


def terms(count=1, **given):
    usual = {"lead_time": 2, "review": 1, "service_level": 0.95, "holding_cost": np.nan, "shortage_cost": np.nan}
    values = usual | {"pack": 1, "minimum": 0} | given
    return Terms(**{name: np.full(count, value) for name, value in values.items()}, seed=np.arange(count))


def trial_of(fold, history, point, truth):
    return Trial(fold, history, point, truth, np.zeros(len(point)))


def advice(point, receipts, dispersion=0.0, backorders=False, if_back=0.0, **given):
    own = terms(**given)
    independent = own.periods**-0.4
    spread = Spread(
        np.array([max(*point, if_back)]),
        np.array([dispersion]),
        independent,
        np.zeros(1),
        np.array([if_back]),
        np.array([np.inf]),
    )
    arrays = (np.array([each], float) for each in (point, receipts))
    return advise(next(arrays), spread, own, next(arrays), 40_000, backorders=backorders)


@pytest.mark.parametrize(
    ("receipts", "given", "order"),
    [
        ([25, 0, 0], {}, 5),
        ([5, 0, 0], {}, 10),  # what the lead time lacks is lost
        ([5, 0, 0], {"backorders": True}, 25),
        ([0, 14, 0], {}, 6),  # the first period's sales are lost, and 4 are left
        ([20, 0, 7], {}, 3),
        ([40, 0, 0], {"minimum": 50}, 0),
        ([25, 0, 0], {"pack": 4}, 8),
        ([25, 0, 0], {"pack": 4, "minimum": 10}, 12),
        ([20, 0, 0, 50], {"review": 2}, 10),  # a late delivery does not serve the cycle's start
        ([3], {"lead_time": 0}, 7),
        ([0] * 6, {"lead_time": 5, "backorders": True}, 60),  # past the horizon
    ],
)
def test_certain_demand_gets_exactly_what_is_missing(receipts, given, order):
    found = advice([10.0] * 4, receipts, **given)
    assert (found.order[0], found.stockout_chance[0]) == (order, 0)


def test_a_level_is_the_quantile_of_the_sum():
    found, total = advice([4.0] * 3, [0] * 3, 3.0, backorders=True), stats.nbinom(6, 1 / 3)
    assert found.order[0] == total.ppf(0.95) < 3 * stats.nbinom(2, 1 / 3).ppf(0.95)
    assert found.stockout_chance[0] == pytest.approx(total.sf(found.order[0]), abs=0.004)
    assert found.safety_stock[0] == pytest.approx(found.order[0] - 12)


def test_costs_order_at_the_critical_ratio():
    costs = {"service_level": np.nan, "holding_cost": 0.2, "shortage_cost": 1.0, "lead_time": 0}
    assert advice([8.0], [0], 2.0, **costs).order[0] == stats.nbinom(8, 0.5).ppf(1 / 1.2)


def test_with_lost_sales_the_rule_costs_almost_what_the_best_policy_does():
    """Poisson demand and a lead time of one period, which is small enough for value iteration to give the best."""
    units, demand = np.arange(25), np.arange(40)
    chances, left = stats.poisson(5).pmf(demand), units[:, None] - demand
    cost = (np.maximum(left, 0) + 4 * np.maximum(-left, 0)) @ chances
    after = np.minimum(np.maximum(left, 0)[:, None] + units[:, None], units[-1])  # by stock, order and demand

    def mean_cost(choose):
        value = np.zeros(len(units))
        for _ in range(100):
            value, before = cost + choose(value[after] @ chances), value
        return (value - before)[0]

    costs = {"service_level": np.nan, "holding_cost": 1.0, "shortage_cost": 4.0, "lead_time": 1}
    orders = [int(advice([5.0] * 2, [stock, 0], 1.03, **costs).order[0]) for stock in units]
    assert mean_cost(lambda ahead: ahead[units, orders]) < 1.01 * mean_cost(lambda ahead: ahead.min(axis=1))


def test_the_replay_keeps_stock_as_a_shop_would():
    own = terms(lead_time=1, service_level=np.nan, holding_cost=0.5, shortage_cost=2.0)
    demand, five = np.array([[4.0, 2, 9, np.nan, 1]]), lambda period, receipts: np.array([5.0])
    lost = replay(five, demand, np.array([3.0]), own, backorders=False)  # it ends the periods with 0, 3, 0, 5 and 9
    assert (lost.cycles, lost.stock, lost.cost) == (3, 17 / 4, 0.5 * 17 + 2 * 1)
    assert (lost.service_level, lost.fill_rate) == pytest.approx((2 / 3, 11 / 12))
    waiting = replay(five, demand, np.array([3.0]), own, backorders=True)  # -1, 2, -2, 3 and 7
    assert waiting.cost == 0.5 * 12 + 2 * 2


def test_the_service_level_holds_where_errors_go_together():
    random, count = np.random.default_rng(0), 500
    levels = random.uniform(20, 60, (count, 1)) * np.exp(random.normal(0, 0.12, (count, 52)).cumsum(axis=1))
    sales, trials = random.poisson(levels).astype(float), []
    for end in (32, 36, 40, 44, 48):
        point = np.repeat(sales[:, end - 3 : end].mean(axis=1, keepdims=True), 4, axis=1)
        fold = Fold(utc(2024, 1, 1), utc(2024, 1, 1), 4, end=end)
        trials.append(trial_of(fold, sales[:, :end], point, sales[:, end : end + 4]))
    own, noises = terms(count, lead_time=3), [Noise.of(each.history, MONTHS) for each in trials]

    def met(known):
        spread = spread_at(trials[-known:], noises[-known:], own.periods, own.chance)
        found = advise(point, spread, own, np.zeros((count, 4)), 500, backorders=True)
        return np.mean(sales[:, 48:].sum(axis=1) <= found.order)

    assert met(1) < 0.92 < met(5) < 0.98


def test_an_item_that_has_not_sold_yet_is_covered_for_an_error_in_its_level():
    history, point, own = np.array([[np.nan] * 30, [50.0] * 30]), np.full((2, 3), 50.0), terms(2)
    trial = trial_of(Fold(utc(2024, 1, 1), utc(2024, 1, 1), 3, end=30), history, point, point * np.nan)
    spread = spread_at([trial], [Noise.of(history, MONTHS)], own.periods, own.chance)
    new, steady = advise(point, spread, own, np.zeros((2, 3)), 4000, backorders=True).order
    assert new == pytest.approx(stats.gamma(1 / 0.6**2, scale=150 * 0.6**2).ppf(0.95), rel=0.05)
    assert steady < 155


@pytest.mark.parametrize(("forecast", "chance"), [(4, 0), (40, 0.875), (100, 0.95)])
def test_a_silent_item_is_stocked_for_its_return_if_that_is_likely_enough(forecast, chance):
    order = advice([forecast] * 3, [0] * 3, dispersion=1.0, backorders=True, if_back=100.0).order[0]
    assert order == pytest.approx(stats.poisson(300).ppf(chance) if chance else 0, abs=2)


def test_a_large_order_that_a_planner_types_in_is_not_doubled_by_safety_stock():
    history, point, own = np.random.default_rng(0).gamma(4, 250, (1, 40)), np.full((1, 3), 1000.0), terms()
    trial = trial_of(Fold(utc(2024, 1, 1), utc(2024, 1, 1), 3, end=40), history, point, point * np.nan)
    spread = spread_at([trial], [Noise.of(history, MONTHS)], own.periods, own.chance)
    usual, typed = (
        advise(each, spread, own, np.zeros((1, 3)), 4000, backorders=True).order[0] - each.sum()
        for each in (point, point * [1, 1, 25])
    )
    assert typed == pytest.approx(usual * np.sqrt(27_000 / 3_000), rel=0.15)


def test_a_clear_step_in_the_level_needs_no_safety_stock():
    sales, own, trials = (
        np.random.default_rng(0).poisson(np.where(np.arange(52) < 39, 30, 100))[None] * 1.0,
        terms(),
        [],
    )
    for end in (33, 36, 39, 42, 45, 48):
        fold, point = Fold(utc(2024, 1, 1), utc(2024, 1, 1), 3, end=end), np.full((1, 3), 30.0 if end < 42 else 100.0)
        trials.append(trial_of(fold, sales[:, :end], point, sales[:, end : end + 3]))
    spread = spread_at(trials, [Noise.of(each.history, MONTHS) for each in trials], own.periods, own.chance)
    assert 320 <= advise(point, spread, own, np.zeros((1, 3)), 4000, backorders=True).order[0] < 375


def test_promotions_that_the_forecasts_foresaw_need_no_safety_stock():
    random, trials, own = np.random.default_rng(0), [], terms(8)
    means = 100.0 + 200 * (random.random((8, 63)) < 0.25) * (np.arange(63) < 60)
    sales = random.poisson(means).astype(float)
    for end in (24, 36, 48, 60):
        fold = Fold(utc(2024, 1, 1), utc(2024, 1, 1), 12, end=end)
        trials.append(trial_of(fold, sales[:, :end], means[:, end : end + 12], sales[:, end : end + 12]))
    spread = spread_at(trials, [Noise.of(each.history, Calendar("week")) for each in trials], own.periods, own.chance)
    orders = advise(trials[-1].point, spread, own, np.zeros((8, 3)), 4000, backorders=True).order
    assert stats.poisson(300).ppf(0.95) <= orders.mean() < 380  # their swings alone would call for 550


def test_a_long_closing_does_not_make_an_item_new():
    history = np.random.default_rng(0).poisson(100, (50, 400)) * 1.0
    history[:, -200:] = np.nan
    noise = Noise.of(history, Calendar("day"))
    assert (noise.level.mean(), noise.dispersion.mean(), noise.doubt.max()) == pytest.approx((100, 1, 0), 0.2, 0.001)
