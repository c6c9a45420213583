"""The demo's weather story comes from the rules, and its shipments meet the quality gate on a held-out period."""

import numpy as np
import polars as pl

import forecast_assets
from forecast_assets.intake import competitions, simulated
from forecast_assets.store.project import Project
from forecast_assets_tests.command import done
from forecast_assets_tests.products import table

# Seasonal naive's median MASE on these series and months is about 0.78.
MASE_CEILING = 0.66


def test_the_demo_tells_its_story(tmp_path, monkeypatch):
    load = competitions.load
    few = pl.col("series").rank("dense") <= 3
    monkeypatch.setattr(competitions, "load", lambda *name: tuple(part.filter(few) for part in load(*name)))
    printed = done("--project", tmp_path, "demo")
    assert "seasonal naive" in printed
    assert str(tmp_path / "output") in printed

    project = Project(tmp_path)
    grocer = project.product("grocer")
    assert table(grocer, "totals")["level"].n_unique() == 4
    assert table(grocer, "orders")["order"].sum() > 0
    pasta = table(grocer, "forecasts").filter(series="Harbour | Pasta")["forecast"]
    assert pasta[2] > 1.5 * pasta[1]  # its promotion
    assert "Simulated data" in (grocer.output / "report.html").read_text()
    hourly = project.product("weather_hourly")
    releases = table(hourly, "releases")
    assert simulated.EQUAL_CHALLENGER not in releases["method"]
    assert releases.filter(method=simulated.BETTER_CHALLENGER)["visible_at"].min().date() < simulated.BREAKS_ON
    demoted = table(hourly, "live_ledger").filter(verdict="demoted")
    assert set(demoted["method"]) == {simulated.BETTER_CHALLENGER}
    assert demoted["cutoff"].min().date() > simulated.BREAKS_ON
    assert simulated.BETTER_CHALLENGER not in table(hourly, "release")["method"]
    for name in simulated.WEATHER_PRODUCTS:
        assert table(project.product(name), "forecasts").height
        assert "simulated" in (tmp_path / "output" / name / "report.html").read_text().lower()


def test_served_forecasts_beat_seasonal_naive_on_a_held_out_period():
    every_fourth = pl.col("series").rank("dense") % 4 == 0
    train, test = (part.filter(every_fourth) for part in competitions.load("m3-monthly", "MICRO"))
    served = forecast_assets.forecast(train, horizon=18)
    ours, naive = [], []
    for (series,), past in train.group_by("series"):
        y, truth = past["value"].to_numpy(), test.filter(series=series)["value"].to_numpy()
        scale = np.abs(y[12:] - y[:-12]).mean()
        ours.append(np.abs(served.filter(series=series)["forecast"].to_numpy() - truth).mean() / scale)
        naive.append(np.abs(np.resize(y[-12:], 18) - truth).mean() / scale)
    print(f"Median MASE {np.median(ours):.3f}; seasonal naive {np.median(naive):.3f}")
    assert len(ours) == 118
    assert np.median(ours) < min(np.median(naive), MASE_CEILING)
