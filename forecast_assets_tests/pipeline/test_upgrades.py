"""An upgrade of a library or of the product is not an edit of a method."""

from dataclasses import replace

import pytest

from forecast_assets import Forecast
from forecast_assets.core.config.methods import MethodEntry
from forecast_assets.core.identity import fingerprint, unedited
from forecast_assets.methods import registry
from forecast_assets.methods.demand.catalog import MODELS
from forecast_assets.pipeline.commands.prediction import predict
from forecast_assets_tests.products import day, run, table, weather, write_weather


class Nudged:
    def __init__(self, by):
        self.by = by

    def fit(self, training):
        pass

    def predict(self, cases):
        return Forecast(cases.sources["north"] + self.by)


def upgrade(monkeypatch, version):
    monkeypatch.setattr(registry, "_library_versions", lambda: {"numpy": version})


def test_upgrades_of_a_library_neither_degrade_a_product_nor_raise_its_bar(tmp_path, monkeypatch):
    methods = [{"use": f"{__name__}:Nudged", "params": {"by": 0.1}}]
    product = write_weather(tmp_path, *weather(49), methods=methods)
    for week, version in enumerate(("3.0.0", "3.0.1")):
        run(product, day(28 + 7 * week))
        upgrade(monkeypatch, version)
        assert predict(product).status == "ok"
    run(product, day(42))
    assert set(table(product, "evidence")["retired_versions"].drop_nulls()) == {0}


def identity(built_in=MODELS, **entry):
    method = registry.resolve(MethodEntry(**entry), built_in, ".")
    return registry.identities({method.name: method})[method.name]


@pytest.mark.parametrize("params", [{}, {"trees": 7}])
def test_a_new_version_of_a_built_in_is_no_edit_but_new_parameters_are(params):
    before = identity(use="global", params=params)
    after = identity({"global": replace(MODELS["global"], version="99")}, use="global", params=params)
    assert before != after
    assert unedited(before, after)
    for edit in ({"trees": 8}, {} if params else {"trees": 7}):
        assert not unedited(before, identity(use="global", params=edit))


def test_a_format_1_fingerprint_tells_an_edit_from_an_upgrade(monkeypatch):
    entry = {"use": f"{__name__}:Nudged", "params": {"by": 1}}
    version = registry.resolve(MethodEntry(**entry), {}, ".").version
    pins = {"numpy": "2.4.6", "scipy": "1.17.1", "scikit-learn": "1.9.1", "statsforecast": "2.1.1"}
    upgrade(monkeypatch, "3.0.0")
    for libraries in (pins, {"numpy": "3.0.0"}):
        stored = fingerprint("Nudged", "combiner", {"by": 1}, version, False, [], libraries)
        assert unedited(stored, identity(**entry))
        assert not unedited(stored, identity(**entry | {"params": {"by": 2}}))
