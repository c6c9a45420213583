"""What can be tested of the pretrained model without its libraries. The rest is in pretrained_tests/."""

import numpy as np
import pytest
from scipy import stats

from forecast_assets.core.config.methods import MethodEntry
from forecast_assets.core.errors import ConfigError
from forecast_assets.methods import pretrained
from forecast_assets.methods.registry import resolve


def test_without_the_extra_naming_it_gives_the_install_command(tmp_path, monkeypatch):
    monkeypatch.setattr(pretrained, "find_spec", lambda name: None)
    with pytest.raises(ConfigError, match=r"chronos-2 needs the pretrained extra: pip install '\.\[pretrained\]'"):
        resolve(MethodEntry(use="chronos-2"), {}, tmp_path)


def test_the_point_is_the_mean_of_a_skewed_distribution_and_not_its_median():
    levels, demand = np.array([0.01, *np.arange(1, 20) / 20, 0.99]), stats.gamma(2)
    assert pretrained.mean_of(demand.ppf(levels), levels) == pytest.approx(demand.mean(), rel=0.02)
