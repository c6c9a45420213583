"""Chronos-2 with its real weights, on simulated sales. `make test-pretrained` runs this."""

import os
import shutil
from dataclasses import replace

import numpy as np
import pytest

from forecast_assets.core.config.methods import MethodEntry
from forecast_assets.core.errors import ConfigError
from forecast_assets.methods.base import History
from forecast_assets.methods.registry import identities, resolve
from forecast_assets_tests.command import done
from forecast_assets_tests.promotions import shop


def chronos(root, **params):
    return resolve(MethodEntry(use="chronos-2", params=params), {}, root)


def test_it_follows_a_promotion_that_only_the_plan_shows(tmp_path):
    random = np.random.default_rng(0)
    promo = np.append(random.random(120) < 0.25, [0, 1, 0, 0])[None].repeat(3, axis=0).astype(float)
    sales = (100 + 80 * promo + random.normal(0, 3, promo.shape))[:, :120]
    sales[1, :60], sales[2] = np.nan, np.nan
    history = History(sales, 0, (52,), "week", served=True, known={"promo": promo})
    for each in (history, replace(history, categories={"promo": ("", "flyer")})):
        forecast = chronos(tmp_path).create().forecast(each, 4)
        assert forecast.point[:2] == pytest.approx(np.array([[100, 180, 100, 100]] * 2), rel=0.08)
        assert forecast.effects["promo"][0] == pytest.approx([0, 80, 0, 0], abs=15)
        assert (np.diff(forecast.quantiles[:2]) > 3).all()
        assert np.isnan(forecast.point[2]).all()


def test_its_identity_follows_the_weights_and_not_their_place(tmp_path):
    from_hub = chronos(tmp_path)
    assert len(from_hub.create().revision) == 40
    assert from_hub.create().revision in from_hub.version

    def identity(folder):
        return identities({"chronos-2": chronos(tmp_path, model=folder)})

    for folder in ("here", "there", "other"):
        shutil.copytree(from_hub.create().model, tmp_path / folder, copy_function=os.symlink)
    (tmp_path / "other/model.safetensors").unlink()
    (tmp_path / "other/model.safetensors").write_bytes(b"other weights")
    assert identity("here") == identity("there") != identity("other")
    with pytest.raises(ConfigError, match=r"has no config\.json"):
        identity(".")


def test_it_passes_the_audit_and_is_on_the_leaderboard(tmp_path):
    shop(weeks=60).write_csv(tmp_path / "sales.csv")
    flags = ["--horizon", 4, "--preset", "fast", "--past", "visitors", "--method", "chronos-2"]
    printed = done("forecast", tmp_path / "sales.csv", "--out", tmp_path / "out", *flags)
    assert "Public data may be in its training set" in printed
    assert "has no scores" not in printed
    assert "chronos-2" in (tmp_path / "out/series.json").read_text()
