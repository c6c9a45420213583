"""The Python interface, as a notebook uses it."""

from datetime import date
from xml.etree import ElementTree

import polars as pl
import pytest
from polars.testing import assert_frame_equal
from sklearn.linear_model import Ridge

import forecast_assets
from forecast_assets import InputError
from forecast_assets.methods import registry
from forecast_assets_tests.command import done
from forecast_assets_tests.products import sparse_sales

QUICK = {"horizon": 2, "preset": "fast", "backtest": {"windows": 2}, "compute": {"workers": 1}}
SALES = sparse_sales(3).select(shop=pl.lit("<north>"), sku="series", month="time", units="value")


def last_plus_one(y, horizon):
    return [y[-1] + 1] * horizon


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    return tmp_path_factory.mktemp("notebook")


@pytest.fixture(scope="module")
def result(out):
    return forecast_assets.evaluate(
        SALES.to_pandas(),
        id=["shop", "sku"],
        methods=[Ridge(alpha=2), Ridge, last_plus_one],
        exclude="TSB",
        quantiles=[0.99, 0.05],
        out=out,
        **QUICK,
    )


def test_a_pandas_frame_and_an_estimator_give_tables_a_plot_and_a_report(result, tmp_path, monkeypatch):
    forecasts, methods = result.forecasts, set(result.leaderboard["method"])
    assert forecasts.columns == ["shop", "sku", "time", "forecast", "lo_80", "hi_80", "method", "q0.05", "q0.99"]
    assert (forecasts["q0.05"] <= forecasts["lo_80"]).all()
    assert (forecasts["q0.99"] > forecasts["hi_80"]).all()
    assert {"Ridge", "Ridge_2", "last_plus_one", "blend"} <= methods
    assert "TSB" not in methods
    assert_frame_equal(result.history, SALES.rename({"month": "time", "units": "value"}))
    assert result.totals.is_empty() and result.orders.is_empty()
    assert result.exceptions.columns[:2] == ["shop", "sku"]

    picture = ElementTree.fromstring(result.plot(("<north>", "part1"))._repr_svg_())
    assert picture.find("{*}text").text == "<north> | part1"
    assert [len(line.get("points").split()) for line in picture.findall("{*}polyline")] == [36, 2]
    with pytest.raises(InputError, match=r"no series 'north \| part1'.*<north> \| part1"):
        result.plot("north | part1")

    monkeypatch.setenv("HOME", str(tmp_path))
    assert "WAPE" in result.save("~").read_text()
    with pytest.raises(InputError, match="neither a project"):
        forecast_assets.open_product("~")
    assert_frame_equal(pl.read_csv(tmp_path / "forecasts.csv", schema=forecasts.schema), forecasts)
    sheet = pl.read_excel(tmp_path / "forecasts.xlsx", sheet_name="q0.99")
    assert sheet["Jan 2024"].to_list() == pytest.approx(forecasts.filter(time=date(2024, 1, 1))["q0.99"].to_list())


def test_the_backtest_has_the_actuals_and_adds_up_to_the_leaderboard(result):
    rows = result.backtest.join(SALES, left_on=["sku", "time"], right_on=["sku", "month"])
    assert rows.height == result.backtest.height
    assert (rows["actual"] == rows["units"]).all()
    errors = rows.group_by("method", "lead").agg(mae=(pl.col("forecast") - pl.col("actual")).abs().mean())
    assert_frame_equal(errors, result.leaderboard[errors.columns], check_row_order=False, check_dtypes=False)


def test_a_stored_backtest_needs_no_method_and_a_result_outlives_its_folder(result, out, tmp_path, monkeypatch):
    monkeypatch.setattr(registry, "_registered", {})
    assert_frame_equal(forecast_assets.open_product(out).backtest, result.backtest)
    done("--project", out / ".project", "export", "forecast", "backtest", "--out", tmp_path / "backtest.parquet")
    assert "Ridge" in pl.read_parquet(tmp_path / "backtest.parquet")["method"]
    (out / ".project").rename(moved := tmp_path / "moved")
    assert result.table("truth").height == SALES.height
    moved.rename(out / ".project")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"exclude": ["TBS"]}, "exclude: 'TBS' is not a built-in method"),
        ({"quantile": 0.9}, "no argument 'quantile'. Did you mean 'quantiles'"),
        ({"quantiles": [95]}, "quantiles"),
        ({"methods": [object()]}, "cannot be used as a method"),
    ],
)
def test_a_wrong_argument_is_named(options, words):
    with pytest.raises(InputError, match=words):
        forecast_assets.forecast(sparse_sales(1), **options)


def test_the_command_line_takes_quantiles(tmp_path):
    SALES.write_csv(file := tmp_path / "sales.csv")
    done("--project", tmp_path, "init", "sales", "--observations", file, "--id", "sku", "--quantile", 0.99)
    assert "output_quantiles: [0.99]" in (tmp_path / "configs" / "sales.yaml").read_text()
