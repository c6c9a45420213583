import numpy as np
import pytest
from numpy.testing import assert_allclose

from forecast_assets.stats.confidence_set import DRAWS, classic_confidence_set, confidence_set
from forecast_assets.stats.diebold_mariano import diebold_mariano
from forecast_assets.stats.winners_curse import winners_curse
from forecast_assets_tests.stats.reference_values import reference

both_forms = pytest.mark.parametrize("form", [confidence_set, classic_confidence_set])


def losses_around(means, rounds=200, seed=0):
    return np.array(means)[:, None] + np.random.default_rng(seed).standard_normal((len(means), rounds))


@both_forms
def test_the_set_equals_that_of_arch(form):
    given, expected = reference("mcs_clear_cut")
    assert np.flatnonzero(form(given["losses"].T) >= given["alpha"]).tolist() == expected["included"]


@both_forms
def test_identical_methods_are_merged(form):
    losses = losses_around([5, 5.1, 5.2])
    assert form(losses[[0, 1, 2, 1, 0]]).tolist() == form(losses)[[0, 1, 2, 1, 0]].tolist()
    assert form(np.zeros((3, 50))).tolist() == [1, 1, 1]


@both_forms
def test_a_method_that_is_always_worse_by_the_same_amount_is_out(form):
    assert (form(losses_around([5]) + np.array([[0], [1]])) >= 0.1).tolist() == [True, False]


@both_forms
def test_stopping_early_gives_the_same_set(form):
    losses = losses_around([5, 5, 5.1, 5.2, 5.3, 6])
    assert ((form(losses, stop_at=0.1) >= 0.1) == (form(losses) >= 0.1)).all()


def test_thin_data_eliminates_nothing():
    assert confidence_set(losses_around([5, 50], 29)).tolist() == [1, 1]
    assert classic_confidence_set(losses_around([5, 50], 7)).tolist() == [1, 1]


def test_the_set_of_two_methods_is_the_diebold_mariano_test():
    losses = losses_around([5, 5.2], seed=3)
    expected = float(diebold_mariano(losses[0] - losses[1], 3).p_value)
    assert 0.02 < expected < 0.9
    assert confidence_set(losses, 3).min() == pytest.approx(expected, abs=0.05)


def test_the_classic_set_equals_a_slow_bootstrap():
    losses, block = losses_around([5, 5.1, 5.2, 5.4], rounds=62), 4
    starts = np.random.default_rng(0).integers(62, size=(DRAWS, 16))
    samples = [[(start + step) % 62 for start in draw for step in range(block)][:62] for draw in starts]
    left, expected, running = [0, 1, 2, 3], np.ones(4), 0
    while len(left) > 1:
        centred = losses[left] - losses[left].mean(axis=0)
        null = np.array([centred[:, sample].mean(axis=1) for sample in samples]) - centred.mean(axis=1)
        error = np.sqrt((null**2).mean(axis=0))
        t = centred.mean(axis=1) / error
        running = max(running, ((null / error).max(axis=1) >= t.max()).mean())
        expected[left.pop(t.argmax())] = running
    assert_allclose(classic_confidence_set(losses), expected)


def test_a_clear_winner_needs_no_correction():
    curse = winners_curse(losses_around([9, 5, 9]))
    assert (curse.winner, curse.near_tie) == (1, False)
    assert_allclose([curse.bootstrap, curse.hybrid], 0, atol=1e-6)
    assert curse.upper / curse.standard_error == pytest.approx(1.33, abs=0.03)


def test_there_is_no_curse_without_a_choice_or_enough_rounds():
    assert winners_curse(losses_around([5])[[0, 0]]) is None
    assert winners_curse(losses_around([5, 6], rounds=7)) is None


def test_among_tied_methods_the_hybrid_is_median_unbiased_and_its_bound_covers():
    noise = np.random.default_rng(0).standard_normal((400, 6, 365))
    for t in range(1, 365):
        noise[..., t] += 0.8 * noise[..., t - 1]
    runs = 20 + noise[:, 1:] + noise[:, :1] / 2
    lowest, curses = runs.mean(axis=2).min(axis=1) - 20, [winners_curse(losses) for losses in runs]
    assert (lowest < 0).mean() > 0.85
    assert 0.42 < np.mean(lowest + [curse.hybrid for curse in curses] < 0) < 0.6
    assert 0.85 < np.mean(lowest + [curse.upper for curse in curses] > 0) < 0.95
    assert 0.25 < np.mean([curse.bootstrap for curse in curses]) / -lowest.mean() < 0.6
