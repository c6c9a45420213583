"""The one-shot `forecast` command and its Python twin."""

import json
from datetime import date

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import forecast_assets
from forecast_assets.store.delivery import RESULTS
from forecast_assets_tests.command import command, done
from forecast_assets_tests.products import sparse_sales

IDS = {"part0": "00123", "part1": "123", "part2": "NA", "part3": "=SUM(A1)", "part4": "<b>x", "part5": "a | b"}


def as_text(path):
    return pl.read_csv(path, infer_schema=False)


def refuse_constants(name):
    raise AssertionError(f"{name} is not JSON")


@pytest.fixture(scope="module")
def lines():
    sales = sparse_sales().filter(pl.col("value") > 0)
    return sales.select(sku=pl.col("series").replace(IDS), shop=pl.lit("north"), sold_on="time", quantity="value")


@pytest.fixture(scope="module")
def out(lines, tmp_path_factory):
    folder = tmp_path_factory.mktemp("one_shot")
    lines.write_csv(folder / "sales.csv")
    printed = done(
        "forecast", folder / "sales.csv", "--out", folder / "out", "--id", "sku", "--id", "shop", "--horizon", 3
    )
    assert "Frequency: month" in printed
    assert "seasonal naive" in printed
    return folder / "out"


def test_it_writes_every_file_with_ids_as_they_were_spelled(out, lines):
    assert {path.name for path in out.iterdir() if path.is_file()} == set(RESULTS) - {
        "uplift.csv",
        "totals.csv",
        "orders.csv",
    }
    forecasts, history = as_text(out / "forecasts.csv"), as_text(out / "history.csv")
    assert forecasts.columns == ["sku", "shop", "time", "forecast", "lo_80", "hi_80", "method"]
    assert history.columns == ["sku", "shop", "time", "value"]
    assert set(forecasts["sku"]) == set(history["sku"]) == {*IDS.values(), "'=SUM(A1)"} - {"=SUM(A1)"}
    assert sorted(set(forecasts["time"])) == ["2024-01-01", "2024-02-01", "2024-03-01"]
    assert history.height == 6 * 36
    assert history["value"].cast(float).sum() == lines["quantity"].sum()


def test_series_json_is_valid_and_scores_every_candidate(out):
    series = json.loads((out / "series.json").read_text(), parse_constant=refuse_constants)
    assert {each["sku"] for each in series} == set(IDS.values())
    assert {"class", "method", "reason", "band", "seasonal_naive_mase", "seasonal_naive_wape"} <= series[0].keys()
    assert {"blend", "SeasonalNaive", "TSB"} <= {each["method"] for each in series[0]["candidates"] if each["mase"]}
    assert len(json.loads((out / "forecasts.json").read_text(), parse_constant=refuse_constants)["forecasts"]) == 18


@pytest.mark.parametrize("convert", [lambda frame: frame, pl.DataFrame.lazy, pl.DataFrame.to_pandas])
def test_the_python_function_gives_the_commands_forecasts(out, lines, convert):
    result = forecast_assets.forecast(convert(lines), id=["sku", "shop"], horizon=3)
    assert_frame_equal(
        result,
        pl.read_csv(out / "forecasts.csv", schema=result.schema).with_columns(pl.col("sku").str.strip_prefix("'")),
    )


def test_a_second_forecast_starts_from_the_file_as_given(tmp_path):
    sales = sparse_sales()
    forecast_assets.forecast(sales, out=tmp_path)
    shorter = sales.filter(pl.col("time") < date(2023, 7, 1), pl.col("series") != "part0").with_columns(
        pl.col("value") * 2
    )
    assert_frame_equal(forecast_assets.forecast(shorter, out=tmp_path), forecast_assets.forecast(shorter))


@pytest.mark.parametrize("policy", ["blend", "champion"])
def test_degenerate_series_get_finite_forecasts_by_a_named_method(policy):
    values = {"zeros": [0] * 30, "constant": [7] * 30, "one sale": [0] * 20 + [3] + [0] * 9, "five": [4, 6, 5, 7, 6]}
    times = sparse_sales(1, 30)["time"]
    frame = pl.concat(
        pl.DataFrame({"series": name, "time": times.tail(len(y)), "value": y}) for name, y in values.items()
    )
    result = forecast_assets.forecast(frame, policy=policy)
    assert result.select(pl.col("forecast").is_between("lo_80", "hi_80").fill_null(False).all()).item()
    level = dict(result.group_by("series").agg(pl.col("forecast").mean()).iter_rows())
    assert (level["zeros"], level["constant"]) == (0, pytest.approx(7, rel=0.06))
    assert 0 <= level["one sale"] < 1 < 4 < level["five"] < 8


def test_hourly_forecasts_follow_the_local_clock_across_a_clock_change():
    times = pl.datetime_range(date(2024, 3, 11), date(2024, 4, 2), "1h", time_zone="Europe/Paris", eager=True)[:-6]
    frame = pl.DataFrame({"time": times}).with_columns(
        value=pl.when(pl.col("time").dt.hour() == 8).then(10.0).otherwise(0)
    )
    result = forecast_assets.forecast(frame, timezone="Europe/Paris", horizon=24, preset="fast")
    assert result["time"][0] == times.dt.offset_by("1h")[-1]
    assert result.sort("forecast")["time"][-1].hour == 8


def _truncated(path):
    sparse_sales().write_parquet(path)
    path.write_bytes(path.read_bytes()[:-40])


@pytest.mark.parametrize(
    ("name", "write", "flags", "words"),
    [
        ("sales.csv", lambda path: path.write_text(""), [], "empty"),
        ("sales.csv", lambda path: path.write_text("series,time,value\n"), [], "no rows"),
        ("sales.parquet", _truncated, [], "Parquet"),
        ("sales.csv", sparse_sales().write_csv, ["--value", "valeu"], "valeu"),
        ("missing.csv", lambda path: None, [], "missing.csv"),
    ],
)
def test_bad_input_exits_2_with_one_message_and_leaves_the_results(out, name, write, flags, words, tmp_path):
    write(tmp_path / name)
    before = {path: path.stat().st_mtime_ns for path in out.rglob("*")}
    finished = command("forecast", tmp_path / name, "--out", out, *flags)
    assert finished.code == 2
    assert finished.err.count("\n") == 1
    assert name in finished.err
    assert words in finished.err
    assert {path: path.stat().st_mtime_ns for path in out.rglob("*")} == before


def test_the_input_is_never_overwritten_by_the_results(out):
    finished = command("forecast", out / "history.csv", "--out", out)
    assert (finished.code, "would be overwritten" in finished.err) == (2, True)
