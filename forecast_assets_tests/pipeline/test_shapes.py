"""Simulated shops through the whole pipeline: the forecasts, the stored shapes and the list of exceptions."""

from datetime import date, datetime

import numpy as np
import polars as pl
import pytest

import forecast_assets
from forecast_assets.backtest.history import Origin
from forecast_assets.core.config import parse_config
from forecast_assets.core.errors import ConfigError, LeakageError
from forecast_assets.pipeline.tables.published import Published
from forecast_assets.report.outputs import write_outputs
from forecast_assets.report.words.summary import summary
from forecast_assets_tests.products import run, table, utc, write_product

QUICK = {"preset": "fast", "exclude": ["global", "Structural"]}


def long(times, **series):
    parts = (pl.DataFrame({"series": name, "time": times, "value": each * 1.0}) for name, each in series.items())
    return pl.concat(parts).fill_nan(None)


def forecasts(product):
    return {
        name: np.array(each) for name, each in table(product, "forecasts").group_by("series").agg("forecast").rows()
    }


@pytest.fixture(scope="module")
def sales():
    """Three years of months, to December 2023."""
    random, month = np.random.default_rng(1), np.arange(36)

    def around(mean):
        return random.poisson(mean, 36)

    return long(
        pl.date_range(date(2021, 1, 1), date(2023, 12, 1), "1mo", eager=True),
        plain=around(100),
        bulk=around(np.where(month == 35, 5000, 100)),
        dead=around(200) * (month < 24),
        new=around(150) * (month >= 29),
        spring=around(np.array([0, 0, 300, 900, *[0] * 8] * 3)),
        out=around(50) * (month < 34),
        blank=np.where(month < 35, around(100), np.nan),
        gone=np.where(month < 20, around(30), np.nan),
        slow=np.isin(month, [2, 9, 13, 22, 27]),
    )


@pytest.fixture(scope="module")
def shop(tmp_path_factory, sales):
    product = write_product(tmp_path_factory.mktemp("shop"), "shop", sales, **QUICK)
    run(product)
    return product


def test_each_shape_gets_the_forecast_that_a_planner_would_make(shop):
    found = forecasts(shop)
    for name, level in {"plain": 100, "bulk": 100, "new": 150, "blank": 100, "dead": 0}.items():
        assert found[name] == pytest.approx(level, rel=0.2), name
    assert found["spring"] == pytest.approx([0, 0, 300, 900, 0, 0], rel=0.15)
    assert found["slow"].sum() > 0.2 and "gone" not in found


def test_the_band_of_a_silent_item_holds_both_no_sales_and_its_usual_ones(shop):
    band = table(shop, "forecasts").filter(series="out")
    assert (band["q0.1"] == 0).all()
    assert band["q0.9"].is_between(52, 70).all()


def test_the_decisions_are_stored_and_the_exceptions_ranked_by_volume(shop):
    shapes = table(shop, "shapes").filter(pl.col("shape") != "out_of_season")
    assert shapes.select("series", "shape", pl.col("first").dt.date(), "periods").rows() == [
        ("bulk", "one_off", date(2023, 12, 1), 1),
        ("dead", "dead", date(2023, 1, 1), 18),
        ("new", "not_launched", date(2021, 1, 1), 29),
        ("out", "stock_out", date(2023, 11, 1), 2),
    ]
    assert table(shop, "exceptions").select("series", "exception").rows() == [
        ("bulk", "one_off"),
        ("dead", "dead"),
        ("new", "launch"),
        ("out", "stock_out"),
        ("gone", "no_forecast"),
    ]


def test_every_output_shows_the_exceptions(shop):
    published = Published(shop)
    write_outputs(published)
    sheet = pl.read_excel(shop.output / "forecasts.xlsx", sheet_name="Exceptions")
    assert sheet["series"].equals(pl.read_csv(shop.output / "exceptions.csv")["series"])
    for text in ("\n".join(summary(published)), (shop.output / "report.html").read_text(), "\n".join(sheet["Detail"])):
        assert "Its data stops after 2022-08-01" in text and "No sale since 2022-12-01" in text


def test_overrides_reach_the_forecast(tmp_path, sales):
    overrides = [
        {"series": "out", "ignore": "2023-11-01..2023-12-31"},
        {"series": ["plain", "plane"], "end": date(2024, 2, 10)},
    ]
    product = write_product(tmp_path, "shop", sales, overrides=overrides, **QUICK)
    run(product)
    found = forecasts(product)
    assert found["out"] == pytest.approx(50, rel=0.25)
    assert found["plain"] == pytest.approx([100, 100, 0, 0, 0, 0], rel=0.2)
    assert any("'plane', which matches no series" in each for each in Published(product).evaluation.warnings)


@pytest.mark.parametrize(
    ("override", "words"),
    [
        ({"ignore": "3 March"}, "not a day"),
        ({"closed": "2024-03-02..2024-03-01"}, "ends before"),
        ({"open_hours": "9 to 5"}, "like 07:00-17:00"),
        ({"open_days": "monday"}, "a day or less"),
        ({"launch": "2024-03-02", "end": "2024-03-01"}, "before launch"),
    ],
)
def test_a_faulty_override_is_refused(override, words):
    with pytest.raises(ConfigError, match=words):
        parse_config({"name": "p", "frequency": "month", "observations": {"path": "x"}, "overrides": override}, "p")


def test_a_shop_keeps_its_local_hours_over_a_change_of_the_clocks(tmp_path):
    times = pl.datetime_range(datetime(2024, 3, 4), datetime(2024, 3, 29, 23), "1h", eager=True)
    times = times.filter(times.dt.hour().is_between(9, 16) & (times.dt.weekday() < 6))
    rows = long(times, till=np.random.default_rng(0).poisson(30, len(times)))
    product = write_product(tmp_path, "shop", rows, frequency="hour", timezone="Europe/Paris", horizon=96, **QUICK)
    run(product)
    local = pl.col("valid_time").dt.convert_time_zone("Europe/Paris")
    selling = table(product, "forecasts").filter(pl.col("forecast") != 0)
    hours = selling.select(local.dt.day(), hour=local.dt.hour()).rows()
    assert hours == [(d, h) for d in (29, 1) for h in range(9, 17)]
    assert selling["forecast"].to_numpy() == pytest.approx(30, rel=0.15)
    assert table(product, "shapes")["pattern"].to_list() == ["Monday to Friday 09:00-17:00"]
    assert table(product, "exceptions").is_empty()


def test_the_audit_catches_a_shape_that_is_decided_from_later_sales(tmp_path, sales, monkeypatch):
    at = Origin.at

    def peeking(panel, time, window, **options):
        origin = at(panel, time, window, **options)
        later = panel.truth.grid(utc(2030, 1, 1), window.end, window.end + 1)
        origin.shape.factor[:] *= not (later > 1e5).any()
        return origin

    monkeypatch.setattr(Origin, "at", peeking)
    with pytest.raises(LeakageError):
        run(write_product(tmp_path, "shop", sales, **QUICK))


def weekly(change, **options):
    """Four items that sell about 100 a week, after `change` has been made to their sales."""
    values = np.random.default_rng(0).normal(100, 15, (4, 80)).round()
    change(values)
    times = pl.date_range(date(2023, 1, 2), date(2025, 1, 1), "1w", eager=True)[:80]
    return forecast_assets.evaluate(long(times, **dict(zip("ABCD", values, strict=True))), **QUICK, **options)


@pytest.mark.parametrize(
    ("weeks", "overrides"), [([76], []), ([79], []), ([70, 71], []), ([75], {"series": "A", "ignore": "2024-06-10"})]
)
def test_safety_stock_covers_no_one_off_order(weeks, overrides):
    options = {"horizon": 6, "lead_time": 2, "overrides": overrides}
    plain, bulk = (
        weekly(lambda values, sale=sale: values[0].put(weeks, sale), **options).orders["order"].to_numpy()
        for sale in (100, 2000)
    )
    assert bulk == pytest.approx(plain, rel=0.05)


@pytest.mark.parametrize(
    ("step", "periods", "is_open", "lead_time"),
    [("1mo", 36, lambda at: (at + 1) % 12 < 4, 2), ("1d", 140, lambda at: at % 7 < 5, 6)],
    ids=["one season", "weekdays"],
)
def test_safety_stock_is_for_the_noise_of_the_open_periods(step, periods, is_open, lead_time):
    mean = 300 * is_open(np.arange(periods + lead_time + 1))
    values = np.random.default_rng(0).normal(mean[:periods], 0.12 * mean[:periods], (12, periods)).round()
    values[0, -2] += 4000 * (step == "1d")  # booked on a Saturday
    times = pl.date_range(date(2018, 1, 1), date(2025, 1, 1), step, eager=True)[:periods]
    sales = long(times, **{f"item {row}": each for row, each in enumerate(values)})
    orders = forecast_assets.evaluate(sales, horizon=7, lead_time=lead_time, **QUICK).orders["order"].to_numpy()
    enough = mean[periods:].sum() + 1.645 * 0.12 * np.linalg.norm(mean[periods:])
    assert 0.98 < orders.mean() / enough < 1.15  # the true mean is not known, which takes more stock
    assert orders.max() < 1.4 * enough


@pytest.mark.parametrize("open_days", [(5, 6), (1, 3, 5), (0, 1, 2, 3, 4)])
def test_a_daily_table_without_its_zeros_is_forecast_by_the_day(open_days):
    times = pl.date_range(date(2024, 1, 1), date(2024, 5, 19), eager=True)
    is_open, random = np.isin(np.arange(140) % 7, open_days), np.random.default_rng(0)
    sales = long(times, **{f"{mean}": random.poisson(mean * is_open) for mean in (100, 0.3, 0.2)})
    sales = sales.filter((pl.col("value") > 0) | (pl.int_range(pl.len()) == 147))  # one zero is written
    found = forecast_assets.forecast(sales, horizon=7, **QUICK)
    assert found.filter(series="0.3")["forecast"].sum() == pytest.approx(0.3 * len(open_days), rel=0.6)
    by_weekday = found.filter(series="100").sort(pl.col("time").dt.weekday())["forecast"].to_numpy()
    assert by_weekday == pytest.approx(100 * is_open[:7], rel=0.1)


def test_a_shutdown_neither_lowers_the_forecasts_nor_widens_their_bands():
    forecasts = weekly(lambda values: values[:, -2:].fill(0), horizon=6).forecasts
    assert forecasts.select("lo_80", "forecast", "hi_80").mean().row(0) == pytest.approx((81, 100, 119), abs=7)


def test_a_silence_with_stray_sales_is_listed_with_them():
    def change(values):
        values[0, -30:], values[1, -4:] = np.arange(30) == 29, [0, 1, 0, 2]

    details = dict(weekly(change, horizon=6).exceptions.select("series", "detail").rows())
    assert details["A"] == "Only 1 sold from 2023-12-18 on, which is too little to be chance. The forecast is 0."
    assert details["B"].startswith("Only 3 sold from 2024-06-17 to 2024-07-08, which is unlike it. The forecast is low")
