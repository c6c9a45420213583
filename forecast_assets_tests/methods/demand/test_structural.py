import numpy as np
import pytest
from scipy.linalg import toeplitz

from forecast_assets.methods.demand import structural
from forecast_assets_tests.demand_backtests import history_of


def forecast(values, horizon, **options):
    return structural.structural().forecast(history_of(values, **options), horizon).point


@pytest.mark.parametrize("periods", [9, 40])
def test_it_equals_conditioning_each_candidate_by_a_plain_solve(periods, monkeypatch):
    monkeypatch.setattr(structural, "_AVERAGED", structural._CANDIDATES)
    series = np.random.default_rng(0).normal(0.3, 1, periods).cumsum() - 50
    changes, count = np.diff(series), periods - 1
    evidence, paths = [], []
    for covariances in structural._covariances(12, count + 5):
        joint = toeplitz(covariances)
        solved = np.linalg.solve(joint[:count, :count], changes)
        evidence.append(-np.linalg.slogdet(joint[:count, :count])[1] / 2 - count / 2 * np.log(changes @ solved))
        paths.append(series[-1] + np.cumsum(joint[count:, :count] @ solved))
    expected = np.average(paths, axis=0, weights=np.exp(evidence - np.max(evidence)))
    np.testing.assert_allclose(forecast([series], 5)[0], expected, atol=1e-3)


@pytest.mark.parametrize("shift", [0, -100], ids=["roots", "negative"])
@pytest.mark.parametrize("periods", [41, 200])
def test_it_continues_a_trend_and_a_season_over_gaps(shift, periods):
    months = np.arange(periods + 12)
    values = shift + 80 + 0.5 * months + 10 * np.sin(2 * np.pi * months / 12)
    past = values[:periods] + np.random.default_rng(0).normal(0, 0.3, periods)
    past[[-20, -1]] = np.nan
    np.testing.assert_allclose(forecast([past], 12)[0], values[periods:], atol=2.5)


def test_it_follows_the_number_of_working_days_in_a_month():
    firsts = np.arange("2010-01", "2020-02", dtype="datetime64[M]").astype("datetime64[D]")
    days = np.busday_count(firsts[:-1], firsts[1:]).astype(float)
    past, truth = days[:-24], days[-24:]
    by_month = np.tile(past.reshape(-1, 12).mean(axis=0), 2)
    assert np.abs(forecast([past], 24)[0] - truth).mean() < 0.7 * np.abs(by_month - truth).mean()


@pytest.mark.parametrize("value", [0, 7, -3])
def test_a_constant_stays_constant(value):
    np.testing.assert_allclose(forecast([[value] * 30, [np.nan] * 29 + [value]], 3), value, atol=1e-12)


@pytest.mark.parametrize("unit", [1e-9, 1e12])
def test_units_do_not_matter(unit):
    values = np.random.default_rng(0).poisson(3, (3, 40)) * 1.0
    np.testing.assert_allclose(forecast(values * unit, 6) / unit, forecast(values, 6), rtol=1e-4)
