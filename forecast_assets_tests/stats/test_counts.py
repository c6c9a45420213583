import numpy as np
from scipy.stats import nbinom

from forecast_assets.stats.counts import negative_binomial_quantiles


def test_negative_binomial_quantiles_equal_scipys():
    random = np.random.default_rng(0)
    mean, dispersion = np.exp(random.uniform(-7, 14, (2000, 1))), 1 + np.exp(random.uniform(-3, 9, (2000, 1)))
    levels = np.array([0.01, 0.1, 0.25, 0.5, 0.75, 0.9, 0.99])
    expected = nbinom.ppf(levels, mean / (dispersion - 1), 1 / dispersion)
    np.testing.assert_array_equal(negative_binomial_quantiles(levels, mean, dispersion), expected)
