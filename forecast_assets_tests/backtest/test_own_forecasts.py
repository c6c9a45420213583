"""What a user's model forecasts reaches the user as it was given."""

import numpy as np
import polars as pl
import pytest

from forecast_assets import Forecast, register_method
from forecast_assets.backtest.fitting import run_model
from forecast_assets.backtest.records import Part
from forecast_assets.methods.base import Method
from forecast_assets_tests.demand_backtests import history_of
from forecast_assets_tests.products import run, sparse_sales, write_product


class Wide:
    def __init__(self, point=100.0):
        self.point = point

    def forecast(self, history, horizon):
        if (history.values[:, 0] == 13).any():
            raise RuntimeError("unlucky")
        point = np.full((len(history.values), horizon), self.point)
        return Forecast(point, point[:, :, None] + 225 * (np.array(history.levels) - 0.5))


@pytest.mark.parametrize("policy", ["blend", "chain", "champion"])
def test_a_models_own_quantiles_are_kept(policy, tmp_path):
    register_method("wide", Wide)
    steady = sparse_sales(2, 14).with_columns(value=100 + pl.int_range(pl.len()) % 3)
    slow = ["global", "Structural", "AdjustedTheta", "AutoTheta", "AutoETS", "AutoARIMA"]
    product = write_product(tmp_path, "sales", steady, methods=["wide"], policy=policy, preset="fast", exclude=slow)
    backtest = run(product, until="forecasts").planned.backtest(Part("value"))
    quantiles = backtest.quantiles(backtest.forecasts(backtest.plan[-1]), "wide")
    assert quantiles[:, [1, 3, 5]] == pytest.approx(np.tile([10, 100, 190], (12, 1)))


def test_one_failing_series_leaves_the_others_their_quantiles():
    values = np.full((5, 12), 100.0)
    values[3, 0] = 13
    forecast = run_model(Method("wide", "series", Wide), history_of(values), 2, (0, None))
    assert np.isnan(forecast.quantiles[3]).all()
    assert np.delete(forecast.quantiles, 3, axis=0) == pytest.approx(np.tile([10, 190], (4, 2, 1)))


@pytest.mark.parametrize(
    ("level", "point", "kept"), [(100, 250, True), (100, 3000, True), (0, 5, True), (0, 800, True), (100, 1e12, False)]
)
def test_a_promotion_is_plausible_and_a_blow_up_is_not(level, point, kept):
    method = Method("wide", "series", Wide, {"point": float(point)})
    forecast = run_model(method, history_of(np.full(12, level)), 2, (0, None))
    assert (forecast.point == point).all() == kept
