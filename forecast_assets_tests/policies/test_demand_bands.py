import numpy as np
import polars as pl
from scipy.stats import nbinom

from forecast_assets.backtest.bands.counts import _GRID, _LEAST_MEAN, _count_quantiles, _negative_binomial


def test_count_quantiles_equal_scipys_whether_new_remembered_or_too_large_to_remember():
    random, levels = np.random.default_rng(0), np.array([0.11, 0.5, 0.93])
    cells = random.integers(_LEAST_MEAN, 400, (200, 3)), random.integers(1, 300, (200, 3))
    mean, dispersion = (np.exp(each[..., None] * _GRID) for each in cells)
    expected = nbinom.ppf(levels, mean / (dispersion - 1), 1 / dispersion)
    for rows in (slice(100), slice(None), slice(None)):
        np.testing.assert_array_equal(_count_quantiles(cells[0][rows], cells[1][rows], levels), expected[rows])


def test_a_series_whose_variance_overflows_leaves_the_others_their_bands():
    series = pl.DataFrame({"count_unit": 1.0, "dispersion": [2.0, np.inf]})
    with np.errstate(all="ignore"):
        counts = _negative_binomial(series, np.array([[3.0], [1e200]]), 0, np.ones(1), np.array([0.1, 0.9]))
    np.testing.assert_array_equal(counts[0, 0], nbinom.ppf([0.1, 0.9], 3, 0.5))
