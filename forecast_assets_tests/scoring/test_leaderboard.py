from functools import partial

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from forecast_assets.core.tables import SCORES
from forecast_assets.scoring.leaderboard import (
    COMPARISONS,
    DIAGNOSTICS,
    LEADERBOARD,
    comparisons,
    diagnostics,
    leaderboard,
)
from forecast_assets.scoring.slice_losses import Slices
from forecast_assets.stats.diebold_mariano import classic_diebold_mariano, diebold_mariano
from forecast_assets_tests.policies.score_tables import DAY, LATER, LOSSES, START, noisy, product, scores_of


@pytest.fixture(scope="module")
def errors():
    errors = noisy(60, blend=1, equal_weight=1.5, vendor=0.5)
    errors["vendor"][np.random.default_rng(1).random((60, 4)) < 0.5] = np.nan
    errors["blend"][:10, :2] = np.nan
    return errors


def bins(values):
    return pl.lit([float(value) for value in values], pl.List(pl.Float32))


def test_each_method_is_scored_on_its_own_cases_best_first(errors):
    board = leaderboard(Slices(scores_of(errors), product(), LATER), LOSSES)
    assert board.select("method", "is_reference").rows() == [("vendor", False), ("blend", True), ("equal_weight", True)]
    for row in board.iter_rows(named=True):
        own = errors[row["method"]][~np.isnan(errors[row["method"]])]
        mae = np.abs(own).mean()
        expected = [own.size, own.size / 240, mae, np.sqrt((own**2).mean()), own.mean(), mae / 10]
        assert [row[name] for name in ("n", "coverage", "mae", "rmse", "bias", "wape")] == pytest.approx(expected)
        assert [row[name] for name in ("mase", "crps", "band_coverage", "brier")] == [None] * 4


def test_quantile_and_scaled_scores_use_their_own_counts():
    sums = {"n_quantiles": 2, "pinball": 3, "covered": 1, "n_scaled": 1, "scaled_absolute": 2, "scaled_squared": 9}
    scores = SCORES.conform(scores_of({"blend": np.full((5, 4), 0.5)}).with_columns(**sums))
    board = leaderboard(Slices(scores, product(), LATER), {"temp": "brier"})
    assert board.select("crps", "wis", "band_coverage", "mase", "rmsse", "brier").row(0) == (3, 3, 0.5, 2, 3, 0.25)


def test_buckets_are_in_order_of_lead(errors):
    scores = pl.concat([scores_of(errors, lead=11, bucket="D11+"), scores_of(errors, lead=2, bucket="D2")])
    for table in (partial(leaderboard, losses=LOSSES), comparisons):
        buckets = table(Slices(scores, product(), LATER))["lead_bucket"]
        assert buckets.unique(maintain_order=True).to_list() == ["D2", "D11+"]


def test_a_comparison_uses_common_cases_and_tests_the_rounds_that_are_due(errors):
    table = comparisons(Slices(scores_of(errors, lead=3), product(), START + 50 * DAY))
    row = table.filter(method="vendor", reference="blend").row(0, named=True)
    gains = np.abs(errors["blend"]) - np.abs(errors["vendor"])
    series = np.array([np.nanmean(day) for day in gains[:47] if not np.isnan(day).all()])
    assert (row["n"], row["rounds"], row["overlap"]) == ((~np.isnan(gains)).sum(), series.size, 3)
    assert row["skill"] == pytest.approx(np.nansum(gains) / np.abs(errors["blend"])[~np.isnan(gains)].sum())
    assert row["dm_p"] == pytest.approx(diebold_mariano(series, 3).p_value)
    assert row["classic_dm_statistic"] == pytest.approx(classic_diebold_mariano(series, 3).statistic)
    assert table.filter(reference="blend").select((pl.col("dm_q") >= pl.col("dm_p")).all(), pl.len()).row(0) == (
        True,
        2,
    )


def test_skill_against_a_perfect_or_disjoint_reference_is_null():
    scores = scores_of({"blend": [0, 0, np.nan], "equal_weight": [np.nan, np.nan, 1], "vendor": [1, 1, np.nan]})
    table = comparisons(Slices(scores, product(), LATER)).filter(method="vendor")
    assert table.select("n", "skill", "dm_p").rows() == [(2, None, None), (0, None, None)]


def test_row_order_changes_no_bit(errors):
    scores = pl.concat(scores_of(errors, series=name) for name in "ab")
    shuffled = scores.sample(fraction=1, shuffle=True, seed=0)
    for table in (partial(leaderboard, losses=LOSSES), comparisons):
        first, second = (table(Slices(rows, product(), LATER)) for rows in (scores, shuffled))
        assert_frame_equal(first, second, check_exact=True)


def test_no_scores_or_no_references_give_empty_tables():
    assert leaderboard(Slices(SCORES.empty(), product(), LATER), LOSSES).schema == LEADERBOARD.schema
    assert_frame_equal(comparisons(Slices(SCORES.empty(), product(), LATER)), COMPARISONS.empty())
    assert_frame_equal(comparisons(Slices(scores_of({"vendor": [1]}), product(), LATER)), COMPARISONS.empty())
    assert_frame_equal(diagnostics(SCORES.empty()), DIAGNOSTICS.empty())


def test_reliability_bins_need_twenty_cases():
    def probabilities(rounds):
        return scores_of({"blend": np.ones((rounds, 4))}).with_columns(
            pit=bins([4] + [0] * 9), bin_forecast=bins([0.25] + [0] * 9), bin_outcome=bins([1] + [0] * 9)
        )

    assert diagnostics(probabilities(4)).is_empty()
    table = diagnostics(probabilities(5)).select("diagnostic", "bin", "count", "forecast", "observed")
    assert table.rows()[:2] == [("reliability", 0, 20, 0.0625, 0.25), ("reliability", 1, 0, None, None)]


def test_a_failed_diagnostic_warns_and_leaves_the_other():
    scores = scores_of({"blend": np.ones((30, 4))}).with_columns(pit=bins([1, 3] + [0] * 8))
    broken = scores.with_columns(variable=pl.lit("rain"), bin_forecast=bins([1]), bin_outcome=bins([1]))
    with pytest.warns(RuntimeWarning, match="reliability"):
        table = diagnostics(pl.concat([scores, broken]))
    assert table["share"].to_list() == [0.25, 0.75] + [0] * 8
