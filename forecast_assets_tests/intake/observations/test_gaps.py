"""A period with no row is zero only where that is plausible for its series. The data is simulated."""

import numpy as np
import polars as pl
import pytest

from forecast_assets.core.config import parse_config
from forecast_assets.intake.observations.reading import read_observations

DAYS = np.arange("2024-01-01", "2024-07-01", dtype="M8[D]")  # from a Monday
HOLES = [20, 51, 52, 130]


def sales(mean, without=(), pack=1):
    values = pack * np.random.default_rng(0).poisson(mean, len(DAYS))
    values[[0, -1]] += pack
    values[list(without)] = 0
    return values


@pytest.fixture
def read(tmp_path):
    def read(gaps="auto", **series):
        frames = (pl.DataFrame({"series": name, "time": DAYS, "value": values}) for name, values in series.items())
        pl.concat(frames).filter(pl.col("value") > 0).write_csv(tmp_path / "sales.csv")
        settings = {"name": "p", "frequency": "day", "observations": {"path": "sales.csv", "gaps": gaps}}
        return read_observations(parse_config(settings, "test"), tmp_path)

    return read


def test_a_table_of_large_values_has_holes_and_no_zeros(read):
    observed = read(A=sales(100, HOLES), B=sales(300, [9]))
    assert (observed.gaps, observed.report.filled) == ("unknown", 0)
    assert read("zero", A=sales(100, HOLES), B=sales(300, [9])).report.filled == 5


def test_each_series_is_judged_by_its_own_values(read):
    zeros = {
        "slow": sales(2),
        "packs": sales(2.5, pack=12),
        "shut_on_sundays": sales(100, range(6, 180, 7)),
        "dead": sales(100, range(100, len(DAYS))),
    }
    observed = read(busy=sales(100, HOLES), **zeros)
    unknown = observed.truth.filter(pl.col("value").is_null())
    assert unknown.select("series", pl.col("time").dt.date()).rows() == [("busy", DAYS[at].item()) for at in HOLES]
    filled = sum(int((values == 0).sum()) for values in zeros.values())
    assert (observed.gaps, observed.report.filled, observed.report.holes) == ("zero", filled, 4)
    assert f"zero: {filled} filled. In 4 more" in observed.report.warnings[-1]
