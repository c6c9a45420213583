"""A bulk order on an item that sells about 100 a period and has a standing order of 600."""

import numpy as np
import pytest

from forecast_assets.panel.shape.orders import one_offs

MANY = 200
CALENDARS = pytest.mark.parametrize(
    ("periods", "every", "year"), [(36, 3, 12), (48, 5, 12), (104, 6, 52), (200, 14, 365)]
)


@pytest.fixture
def random():
    return np.random.default_rng(0)


def noisy(random, mean):
    return np.rint(mean * random.normal(1, 0.12, (MANY, np.shape(mean)[-1])))


@CALENDARS
@pytest.mark.parametrize("ago", [1, 17])
@pytest.mark.parametrize(("after_an_order", "bulk"), [(0, 5000), (1, 5000), (2, 5000), (1, 2000)])
def test_a_bulk_order_counts_as_what_was_due(random, periods, every, year, ago, after_an_order, bulk):
    since = np.arange(periods) - (periods - ago)
    mean = 100 + 600 * ((since + after_an_order) % every == 0)
    usual = one_offs(noisy(random, mean + bulk * (since == 0)), year)[0]
    assert np.mean(np.abs(usual[:, -ago] / mean[-ago] - 1) < 0.3) > 0.95
    assert not usual[:, since != 0].any()


@CALENDARS
@pytest.mark.parametrize("extra", ["recurring", "step", "late", "doubled"])
def test_other_large_sales_beside_a_standing_order_are_demand(random, periods, every, year, extra):
    ago = np.arange(periods)[::-1]
    more = {
        "recurring": 5000 * np.isin(ago, [0, 10, 19]),
        "step": 3000 * (ago < 2),
        "late": 600 * (ago == 0) - 600 * (ago == 1),
        "doubled": 600 * (ago == 1),
    }
    usual = one_offs(noisy(random, 100 + 600 * (ago % every == 1) + more[extra]), year)[0]
    assert usual.any(axis=1).mean() < 0.02


def test_a_yearly_peak_is_demand_whether_or_not_an_order_falls_on_it(random):
    months = np.arange(24)
    assert not one_offs(noisy(random, 100 + 600 * (months % 5 == 1) + 4000 * (months % 12 == 11)), 12)[0].any()


@CALENDARS
def test_standing_orders_of_erratic_size_keep_their_mean(random, periods, every, year):
    values = noisy(random, 100 + 600 * (np.arange(periods) % every == 0) * random.lognormal(0, 0.6, (MANY, periods)))
    usual = one_offs(values, year)[0]
    assert np.where(usual > 0, usual, values).sum() > 0.98 * values.sum()
