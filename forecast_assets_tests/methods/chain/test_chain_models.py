from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
import pytest
from sklearn.linear_model import LinearRegression

from forecast_assets.core.calendar import Calendar
from forecast_assets.methods.base import Cases, History, Training
from forecast_assets.methods.chain.catalog import chain_models
from forecast_assets.methods.chain.combiners import InverseError, Mean, Median, RecentBest
from forecast_assets.methods.chain.decomposition import Decomposed
from forecast_assets.methods.chain.each_series import EachSeries
from forecast_assets.methods.chain.residual import Hybrid, extend, linear

MODELS = pytest.mark.parametrize("method", chain_models("thorough"), ids=lambda method: method.name)
TIMES = np.arange(86)
CLEAN = 100 + 0.5 * TIMES + 20 * np.sin(2 * np.pi * TIMES / 12)
NOISE = np.random.default_rng(1).normal(size=(3, 80))
START = datetime(2020, 1, 1, tzinfo=UTC)


def forecast(model, values, horizon=6):
    return model.forecast(History(np.atleast_2d(values), 24_000, (12,), "month"), horizon).point


@MODELS
def test_a_row_is_bit_identical_whichever_rows_are_beside_it(method):
    values = CLEAN[:80] + NOISE
    values[1, :20] = values[1, 50] = values[2] = np.nan
    together = forecast(method.create(), values)
    np.testing.assert_array_equal(together[1], forecast(method.create(), values[1, 20:])[0])
    assert np.isfinite(together).all(axis=1).tolist() == [True, True, False]


@MODELS
def test_a_forecast_follows_the_units_of_the_series(method):
    values = CLEAN[:80] + NOISE[0]
    np.testing.assert_allclose(
        forecast(method.create(), 1024 * values), 1024 * forecast(method.create(), values), rtol=1e-6
    )


@pytest.mark.parametrize("method", [m for m in chain_models("thorough") if m.name != "NaiveHybrid_one_step"])
def test_a_model_finds_a_plain_trend_and_season(method):
    error = np.abs(forecast(method.create(), CLEAN[:80] + 0.3 * NOISE[0])[0] - CLEAN[80:]).mean()
    assert error < 3  # seasonal naive's is 6


def test_unknown_periods_at_the_end_are_forecast_through():
    values = np.append(np.arange(20.0), [np.nan, np.nan])
    line = EachSeries(lambda y, horizon, season: y[-1] + np.arange(1, horizon + 1))
    assert forecast(line, values, 2).tolist() == [[22, 23]]


def test_the_linear_base_equals_scikit_learns_least_squares():
    y = NOISE[0].cumsum()
    windows = np.lib.stride_tricks.sliding_window_view(y, 8)
    fitted, path = LinearRegression().fit(windows[:, :-1], windows[:, -1]), list(y)
    for _ in range(4):
        path.append(fitted.predict([path[-7:]])[0])
    np.testing.assert_allclose(extend(linear, y, 4, 7), path[-4:])


def test_a_block_corrector_equals_a_slow_recomputation_on_the_later_half():
    y = NOISE[0].cumsum()
    features = [[y[t] - y[t - 7] for t in range(origin - 7, origin)] for origin in range(47, 81)]
    targets = [y[origin : origin + 3] - y[origin - 7 : origin - 4] for origin in range(47, 78)]
    correction = LinearRegression().fit(features[: len(targets)], targets).predict(features[-1:])[0]
    np.testing.assert_allclose(Hybrid("SeasonalNaive", "block")(y, 3, 7), y[-7:-4] + correction)


@pytest.mark.parametrize("errors", ["one_step", "block"])
def test_a_hybrid_of_many_series_at_once_equals_each_alone(errors):
    hybrid = Hybrid("LinearAR", errors)
    np.testing.assert_allclose(hybrid(NOISE, 7, 7), [hybrid(row, 7, 7) for row in NOISE])


def test_a_multiplicative_decomposition_scales_the_season_with_the_level():
    y = np.exp(0.02 * TIMES + 0.3 * np.sin(2 * np.pi * TIMES / 12))

    def drift(rest, horizon, season):
        return rest[-1] + (rest[-1] - rest[-13]) / 12 * np.arange(1, horizon + 1)

    errors = [np.abs(Decomposed(drift, flag)(y[:80], 6, 12) / y[80:] - 1).mean() for flag in (True, False)]
    assert errors[0] < 0.03 < errors[1]


def cases(series, days, **members):
    frame = pl.DataFrame({"series": series, "issue_time": [START + timedelta(days=day) for day in days]})
    return Cases(frame, members={name: np.array(points, dtype=float) for name, points in members.items()})


def combined(combiner, earlier, now):
    truth = np.zeros(len(earlier))
    combiner.fit(Training(START, earlier, truth, pl.DataFrame(), Calendar("day"), (0.1, 0.9), "squared"))
    return combiner.predict(now).point


EARLIER = cases(["x", "y", "x", "y"], [0, 0, 1, 1], a=[9, 1, 1, 1], b=[2, 0, 2, 0])
NOW = cases(["x", "y", "new", "y", "x"], [2] * 5, a=[10, 10, 10, 10, np.nan], b=[20, 20, 20, np.nan, np.nan])


@pytest.mark.parametrize(
    ("combiner", "expected"),
    [
        (Mean(), [15, 15, 15, 10, np.nan]),
        (Median(), [15, 15, 15, 10, np.nan]),
        (RecentBest(1), [10, 20, 15, 10, np.nan]),
        (RecentBest(2), [20, 20, 15, 10, np.nan]),
        (InverseError(1), [12, 20, 15, 10, np.nan]),
    ],
)
def test_combiners_follow_each_series_recent_errors_and_the_members_present(combiner, expected):
    np.testing.assert_allclose(combined(combiner, EARLIER, NOW), expected)


def test_with_no_earlier_errors_dynamic_selection_is_the_mean():
    np.testing.assert_allclose(combined(RecentBest(3), EARLIER.rows(slice(0)), NOW), [15, 15, 15, 10, np.nan])


def test_the_median_ignores_one_wild_member():
    assert combined(Median(), EARLIER, cases(["x"], [2], a=[1], b=[2], c=[900])).tolist() == [2]
