"""The live gate on made-up records of a monthly product: 20 series, six steps ahead, issued every month."""

import numpy as np
import polars as pl
import pytest
from scipy.stats import ttest_1samp

from forecast_assets.core.config import parse_config
from forecast_assets.serving.live_gate import Hearing, window_of
from forecast_assets.stats.breakdown import ServedLosses
from forecast_assets_tests.products import utc

CONFIG = parse_config({"name": "a", "frequency": "month", "observations": {"path": "x"}}, "test")
BACKTEST = {"blend": 1.0, "SeasonalNaive": 1.3}
SERIES, ISSUED, PERIOD = pl.col("number"), pl.col("issued"), pl.col("period")


def month(number):
    return utc(2024 + number // 12, number % 12 + 1, 1)


def heard(months, blend=1, naive=1, promised=1, surprise=0, lumpy=False):
    """After so many months. `blend` and `naive` multiply the methods' errors, and `promised` their backtest errors.

    Both miss a `surprise` in the first series. `lumpy` marks the series of a second class.
    """
    cases = [
        (str(number), number, issued, issued + step, month(issued), month(issued + step), step + 1)
        for number in range(20)
        for issued in range(months)
        for step in range(min(6, months - issued))
    ]
    names = ["series", "number", "issued", "period", "issue_time", "valid_time", "lead"]
    noise = np.random.default_rng(0).normal(size=(2, len(cases)))
    labels = {"variable": "units", "demand_class": "smooth", "method": "blend", "mode": "replay", "lead_bucket": None}
    noise += surprise * np.array([case[1] == 0 for case in cases])
    rows = pl.DataFrame(cases, names, orient="row").with_columns(
        loss=(pl.lit(pl.Series(noise[0])) * blend) ** 2,
        SeasonalNaive=(pl.lit(pl.Series(noise[1])) * BACKTEST["SeasonalNaive"] * naive) ** 2,
        backtest_error=pl.lit(1.0) * promised,
        power=2.0,
        **{name: pl.lit(value, pl.String) for name, value in labels.items()},
    )
    rows = rows.with_columns(demand_class=pl.when(lumpy).then(pl.lit("lumpy")).otherwise("demand_class"))
    release = rows.select("series", "variable", "lead_bucket", "method", "backtest_error", pinned=False).unique()
    references = release.with_columns(
        pl.col("backtest_error") * BACKTEST["SeasonalNaive"], method=pl.lit("SeasonalNaive")
    )

    def shadow(some, method):
        return some["loss" if method == "blend" else method].to_numpy()

    window = window_of(rows, CONFIG, month(months))
    hearing = Hearing(CONFIG, month(months), window, lambda: references, {}, shadow, [])
    return hearing.run(release).row(0, named=True), hearing.demotions


def times(factor, where):
    return pl.when(where).then(factor).otherwise(1)


@pytest.mark.parametrize("months", [1, 2, 3, 4, 9])
@pytest.mark.parametrize("shared", [PERIOD, ISSUED], ids=["period", "origin"])
def test_one_hard_month_demotes_nothing_however_many_cases_it_has(months, shared):
    for hard in range(max(0, months - 3), months):
        verdict, demotions = heard(months, blend=times(10, shared == hard))
        assert not demotions
        assert verdict["verdict"] in {1: ["too few cases"], 2: ["too few rounds"]}.get(months, ["replacement blocked"])


@pytest.mark.parametrize("shared", [PERIOD, ISSUED], ids=["period", "origin"])
def test_a_method_that_triples_its_error_is_out_within_three_periods(shared):
    verdict, (demotion,) = heard(12, blend=times(3, shared >= 9))
    assert (verdict["verdict"], verdict["rounds"], demotion.replacement) == ("demoted", 3, "SeasonalNaive")
    assert (verdict["live_error"], verdict["replacement_error"]) == pytest.approx((3, 1.3), rel=0.15)


@pytest.mark.parametrize(
    ("broken", "classes"),
    [(SERIES >= 0, {"smooth", "lumpy"}), (SERIES != 5, {"smooth"})],
    ids=["everywhere", "in the others"],
)
def test_a_class_of_one_series_follows_the_others_if_its_own_cases_agree(broken, classes):
    _, demotions = heard(12, blend=times(3, (ISSUED >= 9) & broken), lumpy=(SERIES == 5) & (ISSUED <= 9))
    assert {each.demand_class for each in demotions} == classes


def test_a_hard_stretch_excuses_a_method_only_as_far_as_it_hurt_the_reference():
    assert heard(9, blend=5.0, naive=2.2)[0]["verdict"] == "demoted"
    assert heard(9, blend=3.5, naive=2.2)[0]["verdict"] == "replacement blocked"


def test_a_wild_month_does_not_hide_a_break():
    assert heard(12, blend=times(3, ISSUED >= 9) * times(100, PERIOD == 10))[0]["verdict"] == "demoted"


def test_one_series_with_a_huge_backtest_error_does_not_hide_a_break():
    assert heard(12, blend=times(3, ISSUED >= 9), promised=times(100, SERIES == 0))[0]["verdict"] == "demoted"


def test_a_backtest_that_was_harder_than_service_does_not_hide_a_break():
    assert heard(12, promised=3)[0]["verdict"] == "passed"
    verdict, (demotion,) = heard(12, blend=times(3, ISSUED >= 9), promised=3)
    assert (verdict["backtest_error"], demotion.earlier_error) == pytest.approx((3, 1), rel=0.1)


def test_a_launch_that_both_methods_miss_does_not_hide_a_break():
    assert heard(12, surprise=100, promised=3)[0]["verdict"] == "replacement blocked"
    assert heard(12, surprise=100, blend=times(3, (ISSUED >= 9) & (SERIES > 0)))[0]["verdict"] == "demoted"


def test_a_reference_that_did_not_forecast_the_same_cases_does_not_take_over():
    assert heard(9, blend=3, naive=float("nan"))[0]["verdict"] == "replacement blocked"


def test_the_p_value_is_that_of_the_weaker_t_test():
    random = np.random.default_rng(0)
    rounds, periods = (each.ravel() for each in np.meshgrid(range(4), range(5)))
    own, other = random.exponential((2, 1), (20, 2)).T
    expected = []
    for labels in (rounds, periods):
        a, b = (np.sqrt([loss[labels == each].mean() for each in set(labels)]) for loss in (own, other))
        expected.append(ttest_1samp(np.clip((a - b) / (a + b), -0.5, 0.5), 0, alternative="greater").pvalue)
    assert ServedLosses(rounds, periods, own, own, np.ones(20), 2).p_value(other) == pytest.approx(max(expected))
