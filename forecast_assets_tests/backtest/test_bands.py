from datetime import UTC, datetime

import numpy as np
import polars as pl
from numpy.testing import assert_allclose, assert_array_equal

from forecast_assets.backtest.bands.errors import error_quantiles
from forecast_assets.backtest.records import Fold, FoldForecasts, ScoredFold
from forecast_assets.core.config import parse_config

FOLD = Fold(datetime(2025, 1, 6, tzinfo=UTC), datetime(2025, 1, 13, tzinfo=UTC))
SETTINGS = {"name": "test", "frequency": "hour", "observations": {"path": "o"}, "forecasts": {"path": "f"}}
CONFIG = parse_config(SETTINGS, "test")
LOW, HIGH = CONFIG.quantiles.index(0.1), CONFIG.quantiles.index(0.9)


def cases(count, series="a", bucket="near"):
    columns = {"series": series, "variable": "t", "lead_bucket": bucket}
    return pl.DataFrame({name: np.resize(values, count).tolist() for name, values in columns.items()})


def scored(errors, method="m", **labels):
    return ScoredFold(
        FOLD, cases(len(errors), **labels), {method: np.zeros(len(errors))}, truth=np.array(errors, float)
    )


def band(earlier, points, own=None, config=CONFIG, **labels):
    quantiles = {} if own is None else {"m": own}
    fold = FoldForecasts(FOLD, cases(len(points), **labels), {"m": np.array(points, float)}, quantiles)
    return error_quantiles(config, earlier, fold, "m")


def test_a_band_is_the_point_plus_its_own_buckets_errors():
    near, far = np.random.default_rng(0).normal([[1], [0]], [[1], [5]], (2, 200))
    earlier = [scored([*near, np.nan]), scored(far, bucket="far"), scored([1e3] * 50, method="other")]
    expected = [
        point + np.quantile(errors, CONFIG.quantiles, method="weibull") for point, errors in ((10, far), (20, near))
    ]
    assert_allclose(band(earlier, [10, 20], bucket=["far", "near"]), expected)


def test_few_errors_still_cover_their_share():
    random = np.random.default_rng(1)
    bands = np.vstack([band([scored(random.uniform(size=20))], [0]) for _ in range(300)])
    assert abs(np.mean(bands[:, HIGH] - bands[:, LOW]) - 0.8) < 0.015


def test_small_and_large_series_each_get_their_own_width():
    errors = np.random.default_rng(2).normal(size=600) * np.resize([1, 1000], 600)
    bands = band([scored(errors, series=["small", "large"])], [0, 0], series=["small", "large"])
    assert_allclose(bands[:, HIGH] - bands[:, LOW], [2.563, 2563], rtol=0.15)


def test_own_quantiles_are_kept_and_only_missing_ones_are_calibrated():
    own = np.array([np.arange(7.0), np.full(7, np.nan)])
    assert_array_equal(band([scored([2] * 30)], [3, 5], own), [np.arange(7), np.full(7, 7)])
    assert np.isnan(own[1]).all()


def test_there_is_no_band_with_thin_errors_no_point_or_a_probability():
    event = parse_config(SETTINGS | {"variables": {"t": {"semantics": "event"}}}, "test")
    enough = [scored(range(30))]
    assert np.isnan(band([], [0])).all()
    assert np.isnan(band([scored(range(19))], [0])).all()
    assert np.isnan(band(enough, [0], bucket="far")).all()
    assert np.isnan(band(enough, [np.nan])).all()
    assert np.isnan(band(enough, [0.5], config=event)).all()
