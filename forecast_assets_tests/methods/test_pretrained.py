"""What can be tested of the pretrained model without its libraries. The rest is in pretrained_tests/."""

import numpy as np
import pytest
from scipy import stats

from forecast_assets.core.config.methods import MethodEntry
from forecast_assets.core.errors import ConfigError
from forecast_assets.methods import pretrained
from forecast_assets.methods.registry import resolve

LEVELS = np.array([0.01, *np.arange(1, 20) / 20, 0.99])


def test_without_the_extra_naming_it_gives_the_install_command(tmp_path, monkeypatch):
    monkeypatch.setattr(pretrained, "find_spec", lambda name: None)
    with pytest.raises(ConfigError, match=r"chronos-2 needs the pretrained extra: pip install '\.\[pretrained\]'"):
        resolve(MethodEntry(use="chronos-2"), {}, tmp_path)


@pytest.mark.parametrize("shape", [0.2, 2, 10, 30, 300])
def test_the_point_is_near_the_mean_however_skewed_demand_is(shape):
    demand = stats.gamma(shape)
    near = pytest.approx(demand.mean(), rel=0.015 if shape > 1 else 0.05)
    assert pretrained.point_of(demand.ppf(LEVELS), LEVELS) == near


def test_a_far_quantile_does_not_move_the_point_of_a_narrow_band():
    quantiles = stats.norm(100, 3).ppf(LEVELS) + 300 * (LEVELS > 0.98)
    assert pretrained.point_of(np.array([quantiles, 0 * quantiles]), LEVELS) == pytest.approx([100, 0], abs=0.01)
