import importlib.util
import pickle
import sys

import numpy as np
import pytest
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from statsforecast.models import CrostonSBA, SeasonalNaive, WindowAverage

from forecast_assets.core.errors import ConfigError
from forecast_assets.methods.adapters import as_method
from forecast_assets.methods.base import Forecast, History, Method

RAMP = np.arange(1.0, 25.0)


def points(method, *rows, horizon=3):
    return method.create().forecast(History(np.array(rows or [RAMP]), 24, (4,), "quarter"), horizon).point


def last_plus(y, horizon, step=0.0):
    if y[-1] < 0:
        raise ValueError("negative")
    return np.full(horizon, y[-1] + step)


def last_season(y, horizon, season):
    return np.resize(y[-season:], horizon)


def ridge(alpha=1e-9):
    return Ridge(alpha=alpha)


class PanelMean:
    scope = "panel"

    def forecast(self, history, horizon):
        return Forecast(np.full((len(history.values), horizon), np.nanmean(history.values)))


class FirstMember:
    needs = ("Naive", "AutoETS")
    trains = False

    def fit(self, training):
        pass

    def predict(self, cases):
        return Forecast(cases.members["Naive"])


@pytest.mark.parametrize(
    ("target", "params", "expected", "family"),
    [
        (last_plus, {"step": 2}, [26, 26, 26], "custom"),
        (last_season, {}, [21, 22, 23], "custom"),
        (last_season, {"season": 2}, [23, 24, 23], "custom"),
        (SeasonalNaive, {}, [21, 22, 23], "statistical"),
        (SeasonalNaive, {"season_length": 2}, [23, 24, 23], "statistical"),
        (WindowAverage(window_size=3), {}, [23, 23, 23], "statistical"),
        (LinearRegression, {"lags": 2}, [25, 26, 27], "linear"),
        (ExtraTreesRegressor(n_estimators=2), {"max_depth": 2}, [25, 26, 27], "tree"),
        (make_pipeline(StandardScaler(), Ridge()), {}, [25, 26, 27], "custom"),
        (ridge, {"alpha": 1e-6}, [25, 26, 27], "custom"),
        (PanelMean, {}, [12.5, 12.5, 12.5], "custom"),
    ],
)
def test_each_kind_of_target_forecasts_also_after_pickling(target, params, expected, family):
    method = pickle.loads(pickle.dumps(as_method(target, name="mine", params=params)))
    np.testing.assert_allclose(points(method), [expected], rtol=1e-5)
    assert (method.name, method.family) == ("mine", family)


def test_class_attributes_set_scope_members_and_training():
    combiner = as_method(FirstMember, name="first", family="mine")
    assert (combiner.scope, combiner.needs, combiner.trains) == ("combiner", ("Naive", "AutoETS"), False)
    assert combiner.family == "mine"
    assert as_method(PanelMean, name="mean").scope == "panel"
    assert as_method(CrostonSBA, name="sba").family == "intermittent"


def test_a_method_is_renamed_and_keeps_the_rest():
    method = as_method(Method("old", "panel", PanelMean, family="tree", cost=3), name="new")
    assert (method.name, method.scope, method.family, method.cost) == ("new", "panel", "tree", 3)


def test_a_series_that_raises_abstains_alone():
    result = points(as_method(last_plus, name="mine"), RAMP, -RAMP)
    assert np.isfinite(result).tolist() == [[True] * 3, [False] * 3]


def test_a_forecast_of_the_wrong_length_abstains():
    assert np.isnan(points(as_method(lambda values, steps: values[-2:], name="mine"))).all()


def test_a_function_cannot_change_the_history():
    def overwrite(y, horizon):
        y[:] = 0
        return np.zeros(horizon)

    history = History(RAMP[None].copy(), 24, (4,), "quarter")
    as_method(overwrite, name="mine").create().forecast(history, 2)
    np.testing.assert_array_equal(history.values[0], RAMP)


def test_an_instance_is_never_fitted_itself_and_an_unset_seed_is_fixed():
    forest = ExtraTreesRegressor(n_estimators=3)
    noise = np.random.default_rng(0).normal(size=24)
    method = as_method(forest, name="forest")
    np.testing.assert_array_equal(points(method, noise), points(method, noise))
    assert not hasattr(forest, "estimators_")


@pytest.mark.parametrize(
    ("target", "params", "message"),
    [
        (42, {}, "cannot be used as a method. Give a Method"),
        (dict, {}, "cannot be used as a method"),
        (LogisticRegression, {}, "cannot be used as a method"),
        (PanelMean(), {}, "a class or factory"),
        (lambda values: values, {}, r"f\(y, horizon\)"),
        (last_plus, {"stepp": 1}, "stepp.*It takes step"),
        (Ridge, {"alfa": 1}, "alfa.*It takes alpha"),
        (Ridge(), {"alfa": 1}, "alfa.*alpha"),
        (Ridge, {"alpha": -1}, "alpha"),
        (Ridge, {"lags": 0}, "lags is a whole number"),
        (WindowAverage, {}, "window_size"),
        (WindowAverage(3), {"window_size": 2}, "set them on the instance"),
        (Method("old", "panel", PanelMean), {"depth": 1}, "takes no params"),
    ],
)
def test_what_cannot_work_is_refused_with_the_fix(target, params, message):
    with pytest.raises(ConfigError, match=message):
        as_method(target, name="mine", params=params)


def test_editing_a_function_changes_its_version_and_no_other(tmp_path, monkeypatch):
    def versions(name, factor):
        path = tmp_path / f"{name}.py"
        path.write_text(
            f"def edited(y, horizon):\n    return y[-horizon:] * {factor}\n\n"
            "def kept(y, horizon):\n    return y[-horizon:]\n"
        )
        spec = importlib.util.spec_from_file_location("users_methods", path)
        module = importlib.util.module_from_spec(spec)
        monkeypatch.setitem(sys.modules, spec.name, module)
        spec.loader.exec_module(module)
        return [as_method(function, name="mine").version for function in (module.edited, module.kept)]

    before, after = versions("before", 1), versions("after", 2)
    assert before[0] != after[0]
    assert before[1] == after[1]


def test_the_version_follows_an_instances_settings_and_the_declared_version():
    def version(target, declared=None):
        return as_method(target, name="mine", version=declared).version

    assert version(Ridge(alpha=1)) == version(Ridge(alpha=1)) != version(Ridge(alpha=2))
    assert version(WindowAverage(3)) == version(WindowAverage(3)) != version(WindowAverage(4))
    assert version(last_plus, "2") != version(last_plus)


def test_closures_and_functions_with_no_source_file_differ_by_what_they_are_made_of():
    def made_with(level):
        return lambda y, horizon: [level] * horizon

    def typed_with(level):
        return eval(f"lambda y, horizon: [{level}] * horizon")

    for make in (made_with, typed_with):
        first, same, other = (as_method(make(level), name="flat").version for level in (50, 50, 60))
        assert first == same != other
