"""An item that sells about 100 a period and has a standing order of 600, when one of the two changes."""

from datetime import date

import numpy as np
import polars as pl
import pytest

from forecast_assets import forecast
from forecast_assets.methods.pooled.factors.standing import base_shifts, has_standing_order
from forecast_assets.methods.pooled.smoothing import GlobalSmoothing
from forecast_assets_tests.demand_backtests import history_of

DAILY, WEEKLY = {"seasons": (7, 364), "frequency": "day"}, {"seasons": (52,), "frequency": "week"}


def noisy(mean, count):
    return np.rint(mean * np.random.default_rng(0).normal(1, 0.1, (count, len(mean))))


@pytest.mark.parametrize(
    ("periods", "every", "ago", "calendar"),
    [(104, 6, 10, WEEKLY), (104, 6, 20, WEEKLY), (48, 3, 9, {}), (300, 14, 45, DAILY)],
)
@pytest.mark.parametrize(("before", "base", "order"), [(100, 0, 600), (100, 250, 600), (0, 100, 600), (100, 250, 1500)])
def test_an_order_shifts_with_the_base_only_if_it_has_done_so(periods, every, ago, calendar, before, base, order):
    times = np.arange(periods + every)
    is_due = times % every == 0
    mean = np.where(times < periods - ago, before + 600 * is_due, base + order * is_due)
    points = [GlobalSmoothing().forecast(history_of(row, **calendar), every).point for row in noisy(mean[:periods], 5)]
    assert np.vstack(points).mean(axis=0) == pytest.approx(mean[periods:], rel=0.15, abs=5)


def test_a_stray_sale_before_the_base_began_stays_small():
    weeks = np.arange(104)
    values = noisy(100 * (weeks >= 84) + 600 * (weeks % 6 == 0) + 10 * (weeks == 40), 5)
    added = base_shifts(values, np.ones(values.shape), history_of(values, **WEEKLY))
    assert added[:, 1:84].mean() == pytest.approx(100, rel=0.15)
    assert added.max() < 150


@pytest.mark.parametrize("base", ["flat", "growth", "season", "all fall"])
def test_noise_growth_a_season_and_a_fall_of_all_sales_are_no_shift_of_the_base(base):
    weeks = np.arange(104)
    more = {"flat": 0, "growth": 2 * weeks, "season": 200 * (weeks % 52 >= 40)}
    mean = 100 + 600 * (weeks % 6 == 0)
    values = noisy(mean + more.get(base, -0.6 * mean * (weeks >= 94)), 100)
    assert base_shifts(values, np.ones(values.shape), history_of(values, **WEEKLY)).any(axis=1).mean() <= 0.02


def test_two_peaks_a_year_are_a_season_until_they_move():
    months = np.arange(72)
    growing = (100 + 600 * (months % 6 == 0)) * (1 + months / 36)
    assert not has_standing_order(history_of(noisy(growing, 20))).any()
    assert has_standing_order(history_of(noisy(100 + 600 * (months % 6 == (months >= 48)), 20))).all()


@pytest.mark.parametrize(("moved", "bulk"), [(1, 0), (0, 5000)])
def test_the_blend_times_a_quarterly_order_after_a_move_or_a_bulk_order(moved, bulk):
    times = np.arange(54)
    mean = 100 + 600 * (times % 3 == moved * (times >= 36))
    months = pl.date_range(date(2020, 1, 1), date(2023, 12, 1), "1mo", eager=True)
    sales = pl.DataFrame({"item": "A", "month": months, "sales": noisy((mean + bulk * (times == 47))[:48], 1)[0]})
    assert forecast(sales, horizon=6, preset="fast")["forecast"].to_numpy() == pytest.approx(mean[48:], rel=0.2)
