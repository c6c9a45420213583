import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import ndtri

from forecast_assets.stats import scores
from forecast_assets_tests.stats.reference_values import reference

GRID = np.array([0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95])


def test_probabilistic_scores_equal_their_references():
    for name, score, arguments in (
        ("pinball", scores.pinball, ("y", "quantiles", "levels")),
        ("crps_ensemble_nrg", scores.crps_ensemble, ("y", "members")),
    ):
        given, expected = reference(name)
        assert_allclose(score(*(given[key] for key in arguments)), expected["score"], atol=1e-12)


def test_weighted_crps_weights_levels_by_their_spacing():
    weighted = scores.crps_weighted(np.array([1.0]), np.array([[0.0, 2.0, 4.0]]), (0.1, 0.5, 0.8))
    assert_allclose(weighted, [2 * (0.3 * 0.1 + 0.35 * 0.5 + 0.35 * 0.6)])


def test_ensemble_crps_takes_crossed_quantiles_as_members():
    assert_allclose(scores.crps_ensemble(np.array([1.0]), np.array([[3.0, 0.0]])), [1.5 - 0.75])


def test_pit_of_a_calibrated_forecast_is_flat_on_a_coarse_grid():
    truth = ndtri((np.arange(2000) + 0.5) / 2000)
    calibrated = np.tile(ndtri(GRID), (2000, 1))
    assert_allclose(scores.pit_histogram(truth, calibrated, GRID).mean(axis=0), 0.1, atol=1e-9)
    assert scores.pit_histogram(truth, calibrated / 2, GRID).mean(axis=0)[[0, 9]].min() > 0.25


@pytest.mark.parametrize("dry", [0.375, 0.625, 0.825, 1.0])
def test_pit_of_a_calibrated_forecast_with_many_zeros_is_flat(dry):
    truth = np.maximum((np.arange(2000) + 0.5) / 2000 - dry, 0)
    quantiles = np.tile(np.maximum(GRID - dry, 0), (2000, 1))
    assert_allclose(scores.pit_histogram(truth, quantiles, GRID).mean(axis=0), 0.1, atol=1e-9)


def test_each_case_has_one_unit_of_pit_mass_unless_something_is_missing():
    generator = np.random.default_rng(0)
    truth, quantiles = generator.integers(-1, 9, 3000) / 2, np.sort(generator.integers(0, 4, (3000, 7))).astype(float)
    truth[0], quantiles[1, 3] = np.nan, np.nan
    mass = scores.pit_histogram(truth, quantiles, GRID)
    assert np.isnan(mass[:2]).all()
    assert (mass[2:] >= 0).all()
    assert_allclose(mass[2:].sum(axis=1), 1)


def test_quantile_scores_equal_scoringrules():
    import scoringrules

    random = np.random.default_rng(0)
    truth, quantiles = random.poisson(3, 200) * 1.0, random.poisson(3, (200, len(GRID))) * 1.0
    expected = scoringrules.quantile_score(truth[:, None], quantiles, GRID, backend="numpy")
    assert_allclose(scores.pinball(truth, quantiles, GRID), expected)
    expected = scoringrules.crps_ensemble(truth, quantiles, estimator="nrg", backend="numpy")
    assert_allclose(scores.crps_ensemble(truth, quantiles), expected)
