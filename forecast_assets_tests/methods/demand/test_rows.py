import numpy as np
import pytest

from forecast_assets.backtest.fitting import run_model
from forecast_assets.methods.demand.catalog import MODELS
from forecast_assets.methods.demand.rows import counted, lengths, median_of, row_sum
from forecast_assets_tests.demand_backtests import history_of


def holed(rows, columns):
    random = np.random.default_rng(0)
    return np.where(random.random((rows, columns)) < 0.4, np.nan, random.normal(size=(rows, columns)))


@pytest.mark.filterwarnings("ignore:All-NaN")
@pytest.mark.parametrize("members", [1, 2, 3, 8])
def test_the_median_passes_over_unknown_members(members):
    values = holed(members, 40_000)
    np.testing.assert_array_equal(median_of(list(values)), np.nanmedian(values, axis=0))


def test_a_rows_sum_has_the_same_bits_alone_and_among_many_in_either_layout():
    values = holed(400, 300)
    alone = np.concatenate([row_sum(row[None]) for row in values])
    np.testing.assert_allclose(alone, np.nansum(values, axis=1))
    for layout in (values, np.asfortranarray(values)):
        np.testing.assert_array_equal(row_sum(layout), alone)


@pytest.mark.parametrize("columns", [0, 255, 256, 70_000])
def test_counts_do_not_overflow(columns):
    assert counted(np.ones((2, columns), bool)).tolist() == lengths(np.ones((2, columns))).tolist() == [columns] * 2


@pytest.mark.parametrize("name", ["CrostonSBA", "IMAPA"])
def test_shared_work_is_not_reused_for_values_that_were_changed_in_place(name):
    history = history_of(np.array([[0.0, 3, 0, 0, 5, 0, 2, 0]]))
    before = MODELS[name].create().forecast(history, 1).point
    history.values[:] *= 2
    np.testing.assert_allclose(MODELS[name].create().forecast(history, 1).point, 2 * before)


def test_seasonal_naive_abstains_on_the_whole_series_where_one_step_has_never_been_seen():
    values = np.tile(np.arange(8.0), (2, 1))
    values[1, 1::4] = np.nan
    point = run_model(MODELS["SeasonalNaive"], history_of(values, (4,)), 3, (0, None)).point
    np.testing.assert_array_equal(point, [[4, 5, 6], [np.nan] * 3])
