"""What the pooled models learnt at one origin holds at a later one."""

from dataclasses import replace

import numpy as np
import pytest

from forecast_assets.methods.pooled.decomposition import decomposed
from forecast_assets.methods.pooled.examples import Examples
from forecast_assets.methods.pooled.learner import GlobalLearner
from forecast_assets.methods.pooled.lessons import recalled
from forecast_assets.methods.pooled.smoothing import GlobalSmoothing
from forecast_assets_tests.demand_backtests import history_of

LEARNER, HORIZON, SERIES = GlobalLearner(rows=6000, trees=10, networks=1), 7, 30
RANDOM, LABELS = np.random.default_rng(0), ("none", "fair", "strike")
EVENT = np.tile(RANDOM.choice(3, 160, p=[0.6, 0.2, 0.2]), (SERIES, 1))
PRICE = RANDOM.choice([4.0, 5, 5, 6], EVENT.shape)
MEAN = 200 * np.array([1, 3, 0.4])[EVENT] * (PRICE / 5) ** -np.linspace(0, 4, SERIES)[:, None]
SALES = RANDOM.poisson(MEAN)


def at(end, **keys):
    known = {"event": 1.0 * EVENT[:, : end + HORIZON], "price": PRICE[:, : end + HORIZON]}
    given = {"known": known, "categories": {"event": LABELS}, "ids": np.array([f"item{n}" for n in range(SERIES)])}
    return history_of(SALES[:, :end], (7, 364), "day", end=end, **(given | keys))


@pytest.fixture(scope="module")
def lessons():
    return LEARNER.forecast(at(140, teaches=True), HORIZON).lessons


def test_teaching_changes_no_forecast_and_hands_on_a_served_forecasts_learner(lessons):
    np.testing.assert_array_equal(*(LEARNER.forecast(at(140, teaches=each), HORIZON).point for each in (True, False)))
    taught = GlobalLearner(rows=0).forecast(at(140, served=True, lessons=lessons), HORIZON).point
    np.testing.assert_allclose(taught, LEARNER.forecast(at(140, served=True), HORIZON).point, rtol=0.02)


def test_each_series_and_label_keeps_its_own_effect_and_a_new_series_takes_the_mean(lessons):
    history = at(150, lessons=lessons, categories={"event": LABELS[::-1]})
    history = replace(history, known=history.known | {"event": 2 - history.known["event"]}).rows(slice(None, None, -1))
    history.ids[0] = "new"
    point = GlobalSmoothing().forecast(history, HORIZON).point[::-1]
    np.testing.assert_allclose(point[:-1], MEAN[:-1, 150:157], rtol=0.15)
    (part,) = decomposed(history, HORIZON)
    np.testing.assert_allclose(part.slopes[0], lessons["slopes/values"].mean(axis=0))


def test_a_day_has_the_place_in_the_week_that_it_had_for_the_teacher():
    def features(end, since):
        steps = np.array([[145 - end]])
        return (
            Examples(decomposed(at(end, known={}), HORIZON)[0], since)
            .at(np.array([0]), np.array([end]), steps)
            .features
        )

    assert features(143, 3)[0, -1] == features(140, 0)[0, -1] == 5


def test_with_other_covariates_everything_is_learnt_anew(lessons):
    fewer = at(150, served=True, known={"price": PRICE[:, :157]}, categories={})
    np.testing.assert_array_equal(*(LEARNER.forecast(replace(fewer, lessons=each), 7).point for each in (lessons, {})))


def with_price(history, price):
    return replace(history, known=history.known | {"price": price})


@pytest.mark.parametrize(
    ("change", "holds"),
    [
        (lambda history: with_price(history, 100 * history.known["price"]), False),
        (lambda history: replace(history, categories={"event": ("none", "Fair", "strike")}), False),
        (lambda history: replace(history, values=np.roll(history.values, 1, axis=1)), False),
        (lambda history: replace(history, ids=np.char.upper(history.ids)), False),
        (lambda history: with_price(history, history.known["price"] + 9 * np.eye(SERIES, 157)), True),
        (lambda history: with_price(history, history.known["price"] * np.where(np.arange(157) < 140, 1, 3)), True),
        (
            lambda history: replace(history, values=history.values * np.where(np.arange(SERIES) < 3, 9, 1)[:, None]),
            True,
        ),
    ],
    ids=["units", "labels", "dates", "ids", "a day's price", "later prices", "a few series"],
)
def test_lessons_do_not_hold_for_a_past_that_is_restated(lessons, change, holds):
    assert bool(recalled(change(at(150, lessons=lessons)), "slopes")) == holds
