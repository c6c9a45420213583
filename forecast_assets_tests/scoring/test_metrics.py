"""The figures that a run publishes equal those of R and scoringrules."""

from datetime import date

import numpy as np
import polars as pl
import pytest

from forecast_assets_tests.products import day, run, table, write_product, write_weather
from forecast_assets_tests.stats.reference_values import names, reference


def given_forecast(y, horizon, values):
    return np.array(values, dtype=float)


@pytest.mark.parametrize("name", names("point_scores"))
def test_point_scores_equal_r_on_the_leaderboard_and_for_a_series(name, tmp_path):
    given, expected = reference(name)
    frequency, every, first = {1: ("year", "1y", 2008), 4: ("quarter", "3mo", 2020)}[given["season"]]
    times = pl.date_range(date(first, 1, 1), date(2023, 12, 1), every, eager=True)
    sales = pl.DataFrame({"series": "a", "time": times, "value": np.r_[given["train"], given["test"]]})
    method = {"use": f"{__name__}:given_forecast", "params": {"values": given["forecast"].tolist()}}
    settings = {"horizon": 4, "backtest": {"windows": 1, "step": 4}, "lead_buckets": [1], "preset": "fast"}
    product = write_product(
        tmp_path, "sales", sales, frequency=frequency, methods=[method], exclude=["global"], **settings
    )
    run(product)
    changes = given["train"][given["season"] :] - given["train"][: -given["season"]]
    scaled = {
        "mase": expected["MASE"],
        "rmsse": expected["RMSE"] / np.sqrt(np.mean(changes**2)),
        "wape": expected["MAE"] / given["test"].mean(),
    }
    plain = {"mae": expected["MAE"], "rmse": expected["RMSE"], "bias": -expected["ME"]}
    for each, figures in (("leaderboard", scaled | plain), ("candidates", scaled)):
        found = table(product, each).filter(method="given_forecast").select(*figures)
        assert found.to_dicts() == [pytest.approx(figures)]


def scored_source(root, truth, forecasts, **settings):
    """The leaderboard's row of a source. `forecasts` has a `case` for each of its rows."""
    times = pl.Series([day(case) for case in range(len(truth))])
    valid = times[forecasts["case"]]
    source = forecasts.drop("case").with_columns(
        series=pl.lit("a"), source=pl.lit("north"), valid_time=valid, issue_time=valid.dt.offset_by("-1d")
    )
    observed = pl.DataFrame({"series": "a", "time": times, "value": truth})
    product = write_weather(root, observed, source, cadence="day", quality_control=False, **settings)
    run(product, day(len(truth)))
    return table(product, "leaderboard").filter(method="north").row(0, named=True)


def test_quantile_scores_equal_scoringrules(tmp_path):
    import scoringrules

    random, levels = np.random.default_rng(0), np.array([0.1, 0.25, 0.5, 0.75, 0.9])
    truth, quantiles = random.normal(size=8), np.sort(random.normal(size=(8, 5)))
    forecasts = pl.DataFrame(
        {"case": np.repeat(range(8), 5), "quantile": np.tile(levels, 8), "value": quantiles.ravel()}
    )
    row = scored_source(tmp_path, truth, forecasts, quantiles=levels.tolist())
    bands = [
        alpha / 2 * scoringrules.interval_score(truth, quantiles[:, k], quantiles[:, -1 - k], alpha, backend="numpy")
        for k, alpha in enumerate((0.2, 0.5))
    ]
    expected = {
        "pinball": scoringrules.quantile_score(truth[:, None], quantiles, levels, backend="numpy"),
        "crps": scoringrules.crps_quantile(truth, quantiles, levels, backend="numpy"),
        "wis": (np.abs(truth - quantiles[:, 2]) / 2 + sum(bands)) / 2.5,
        "crps_ensemble": scoringrules.crps_ensemble(truth, quantiles, estimator="nrg", backend="numpy"),
        "band_coverage": (quantiles[:, 0] <= truth) & (truth <= quantiles[:, -1]),
    }
    assert {name: row[name] for name in expected} == pytest.approx(
        {name: each.mean() for name, each in expected.items()}
    )
    assert (row["n"], row["loss"]) == (8, pytest.approx(row["pinball"]))


def test_the_brier_score_equals_scoringrules(tmp_path):
    given, expected = reference("brier")
    forecasts = pl.DataFrame({"case": range(len(given["p"])), "value": given["p"]})
    row = scored_source(tmp_path, given["outcome"], forecasts, variables={"value": {"semantics": "event"}})
    assert [row["brier"], row["loss"]] == pytest.approx([np.mean(expected["score"])] * 2)
