from dataclasses import replace

import polars as pl

from forecast_assets.core.config import parse_config
from forecast_assets.core.config.fingerprints import config_fingerprint, fitting_fingerprint
from forecast_assets.core.identity import frame_fingerprint
from forecast_assets.methods.base import Method
from forecast_assets.methods.demand.catalog import MODELS
from forecast_assets.methods.registry import identities

FRAME = pl.DataFrame({"series": ["a", "b", None], "value": [1.5, None, 0.0], "n": [1, 2, 3]})


def config(**settings):
    return parse_config({"name": "a", "frequency": "month", "observations": {"path": "x"}, **settings}, "test")


def test_a_tables_fingerprint_follows_its_content_and_not_its_row_order():
    assert frame_fingerprint(FRAME) == frame_fingerprint(FRAME.reverse())
    changes = [FRAME.fill_null(0), FRAME.fill_null(""), FRAME.head(2), FRAME.with_columns(pl.col("n").reverse())]
    assert len({frame_fingerprint(each) for each in (FRAME, *changes)}) == 5


def test_fingerprints_that_name_stored_files_never_change():
    assert (frame_fingerprint(FRAME), config_fingerprint(config())) == ("132cbeab2e9110ec", "e54f43e9c965d9cc")


def test_only_keys_that_change_results_change_the_configs_fingerprint():
    moved = config(name="b", observations={"path": "y", "decimal": ","}, compute={"workers": 3}, methods=["Naive"])
    assert config_fingerprint(moved) == config_fingerprint(config()) != config_fingerprint(config(horizon=4))
    stricter = config(gate={"alpha": 0.01})
    assert config_fingerprint(stricter) != config_fingerprint(config())
    assert fitting_fingerprint(stricter) == fitting_fingerprint(config())


def test_editing_a_method_changes_its_identity_and_its_combiners_only():
    methods = {
        "TSB": MODELS["TSB"],
        "AutoTheta": MODELS["AutoTheta"],
        "blend": Method("blend", "combiner", needs=("TSB",)),
    }
    before = identities(methods)
    for name, expected in (("TSB", {"TSB", "blend"}), ("AutoTheta", {"AutoTheta"})):
        after = identities(methods | {name: replace(methods[name], version="2")})
        assert {key for key in methods if before[key] != after[key]} == expected
