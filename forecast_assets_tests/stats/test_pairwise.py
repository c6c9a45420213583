import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from forecast_assets.stats import log_evidence
from forecast_assets.stats.betting import Bets
from forecast_assets.stats.diebold_mariano import classic_diebold_mariano, diebold_mariano
from forecast_assets.stats.discoveries import benjamini_hochberg, e_benjamini_hochberg
from forecast_assets.stats.sequential import log_evidences, log_t_mixture, proved
from forecast_assets.stats.variance import cosines, long_run_variance
from forecast_assets.stats.wilcoxon import wilcoxon_greater
from forecast_assets_tests.stats.reference_values import names, reference


@pytest.mark.parametrize("name", names("dm_bartlett"))
def test_classic_diebold_mariano_equals_r(name):
    given, expected = reference(name)
    differences = np.abs(given["e1"]) ** given["power"] - np.abs(given["e2"]) ** given["power"]
    outcome = classic_diebold_mariano(differences, given["h"])
    assert_allclose([outcome.statistic, outcome.p_value], [expected["statistic"], expected["p_two_sided"]], rtol=1e-9)


def test_classic_variance_is_newey_west():
    given, expected = reference("newey_west_variance_of_mean")
    statistic = given["d"].mean() / np.sqrt(expected["variance"]) * np.sqrt((31 - 6 + 6 / 30) / 30)
    assert_allclose(classic_diebold_mariano(given["d"], 3).statistic, statistic)


@pytest.mark.parametrize("test", [diebold_mariano, classic_diebold_mariano])
def test_diebold_mariano_on_constant_or_thin_differences(test):
    assert test(np.array([[0.0] * 30, [0.1] * 30])).p_value.tolist() == [1, 0]
    assert np.isnan(test(np.arange(7.0)).p_value)
    assert np.isnan(test(np.arange(9.0), 9).p_value)


def test_default_diebold_mariano_holds_its_size_where_the_classic_does_not():
    series = np.random.default_rng(0).standard_normal((2000, 365))
    for t in range(1, 365):
        series[:, t] += 0.8 * series[:, t - 1]
    assert 0.03 < (diebold_mariano(series).p_value < 0.05).mean() < 0.075
    assert (classic_diebold_mariano(series).p_value < 0.05).mean() > 0.45


@pytest.mark.parametrize("copies", [1, 200])
def test_cosines_equal_scipy_alone_and_in_a_batch(copies):
    given, expected = reference("cosine_coefficients")
    assert_allclose(cosines(np.tile(given["x"], (copies, 1)), 8)[-1], expected["coefficients"])


@pytest.mark.parametrize("name", names("sequential"))
def test_log_evidence_matches_the_worked_examples(name):
    given, expected = reference(name)
    assert log_evidence(given["d"].tolist(), given["h"]) == pytest.approx(expected["log_e"], abs=1e-10)
    assert_allclose(log_evidences(np.tile(given["d"], (70, 2, 1)), given["h"]), expected["log_e"], atol=1e-10)
    if "omega" in expected:
        assert max(long_run_variance(given["d"], given["h"]), 0.75 * given["d"].var()) == pytest.approx(
            expected["omega"]
        )


@pytest.mark.parametrize("name", names("t_mixture"))
def test_the_closed_form_equals_numerical_integration(name):
    given, expected = reference(name)
    assert np.exp(log_t_mixture(given["t"], given["nu"], given["g"])) == pytest.approx(expected["e"], rel=1e-7)


def test_log_evidence_ignores_the_unit_and_stays_finite():
    noise = np.random.default_rng(0).standard_normal(5000)
    assert log_evidence((noise + 0.1) * 1e-150) == pytest.approx(log_evidence((noise + 0.1) * 1e150))
    assert -np.inf < log_evidence(noise - 1e6) < 0 < log_evidence(noise + 1e6) < np.inf
    assert log_evidence([]) == log_evidence([0.1] * 77) == log_evidence(noise[:39] + 5, overlap=10) == 0


@pytest.mark.parametrize(("differences", "overlap"), [([1, np.nan], 1), ([[1, 2]], 1), ([1, 2], 0), ([1, 2], 1.5)])
def test_log_evidence_refuses_bad_input(differences, overlap):
    with pytest.raises(ValueError, match="must be"):
        log_evidence(differences, overlap)


@pytest.mark.parametrize(
    ("e_values", "retired", "expected"),
    [
        ([25, 1, 4], 0, [True, False, False]),
        ([24, 1, 4], 0, [False, False, False]),
        ([12, 11, 9], 0, [True, True, False]),
        ([19], 1, [True]),
        ([18.9], 1, [False]),
    ],
)
def test_a_candidate_makes_up_what_the_others_lack(e_values, retired, expected):
    assert proved(np.log(e_values), 0.1, retired).tolist() == expected


def slow_bets(differences):
    log_e, stake, curvature, scale = 0.0, 0.1, 1.0, 0.0
    for d in differences:
        z = np.clip(d / scale, -1, 1) if scale else np.sign(d)
        log_e += np.log(1 + stake * z)
        gradient = z / (1 + stake * z)
        curvature += gradient**2
        stake = np.clip(stake + 2 / (2 - np.log(3)) * gradient / curvature, 0, 0.5)
        scale = max(scale, abs(d))
    return log_e


def test_betting_in_instalments_equals_the_slow_recomputation():
    differences = np.random.default_rng(0).standard_t(3, (5, 200)) + 0.3
    differences[0, :3], differences[1, 50:60] = 0, np.nan
    bets = Bets.fresh(5).after(differences[:, :77]).after(differences[:, 77:])
    assert_allclose(bets.log_e, [slow_bets(row[~np.isnan(row)]) for row in differences])


@pytest.mark.parametrize("name", names("p_adjust_BH"))
def test_benjamini_hochberg_equals_r(name):
    given, expected = reference(name)
    assert_allclose(benjamini_hochberg(given["p"]), np.array(expected["adjusted"], dtype=float))


def test_e_bh_equals_r_and_leaves_out_the_untested():
    given, expected = reference("e_bh")
    found = e_benjamini_hochberg(np.log([*given["e"], np.nan]), given["alpha"])
    assert found.rejected.tolist() == [*expected["reject"], False]
    assert (found.tested, found.threshold) == (8, pytest.approx(20))


@pytest.mark.parametrize("name", names("wilcoxon"))
def test_wilcoxon_equals_scipy(name):
    given, expected = reference(name)
    assert wilcoxon_greater(given["d"], exact="ties" not in name) == pytest.approx(expected["p"])


def test_wilcoxon_is_exact_with_ties_and_approximate_when_large():
    tied = [0, 1, 1, -1, 2, 2, 3, 0, -2, 4]
    permuted = stats.wilcoxon(tied, alternative="greater", method=stats.PermutationMethod())
    assert wilcoxon_greater(tied) == pytest.approx(permuted.pvalue)
    large = np.random.default_rng(0).normal(0.2, size=90).round(1)
    assert wilcoxon_greater(large) == pytest.approx(stats.wilcoxon(large, alternative="greater").pvalue)
    assert wilcoxon_greater([0, 0]) == 1
