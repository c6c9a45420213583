"""Adjustments: what they do to the numbers, how long they last, the workbook's way back, and their value added."""

import json
import re
import shlex
import shutil
from datetime import date
from functools import partial
from itertools import count

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import forecast_assets
from forecast_assets.core.errors import InputError
from forecast_assets.definitions import project_definitions
from forecast_assets.orchestration.adjusting import Request, carry_out
from forecast_assets.pipeline.commands import by_hand
from forecast_assets.pipeline.commands.prediction import predict
from forecast_assets.pipeline.tables.published import Published
from forecast_assets.policies.demotions import Scope
from forecast_assets.report.outputs import write_outputs
from forecast_assets.report.workbook import write_workbook
from forecast_assets.serving.integrity import verify
from forecast_assets.serving.ledger import Ledger
from forecast_assets.store.store import Store
from forecast_assets_tests.command import done
from forecast_assets_tests.plans import SALES, edited, shop, typing
from forecast_assets_tests.products import run, sparse_sales, table, utc, write_product

FIRST, LAST = "north | 007", "south | f"


def adjust(product, reason="why", author="ann", **request):
    return carry_out(product, Request(reason, author=author, **request))


def numbers(forecasts, series=FIRST):
    return forecasts.filter(series=series)["forecast"].to_list()


def test_a_number_is_set_and_moved_in_order_and_never_below_zero(october):
    before = table(october, "forecasts")
    adjust(october, "fair", series=FIRST, period="2023-10", through="2023-11", to=40)
    adjust(october, "more", series=FIRST, period="Nov 2023", by="25%")
    adjust(october, "lost", series=LAST, period="2023 Q4", by="-500")
    now = table(october, "forecasts")
    assert numbers(now) == [40, 50, numbers(before)[2]]
    assert now.filter(series=FIRST)["adjustment_reason"].to_list() == ["fair", "fair; more", None]
    assert now.filter(series=LAST).select("forecast", "lo_80", "hi_80").rows() == [(0, 0, 0)] * 3
    assert now["statistical"].equals(before["forecast"])
    assert now.select(pl.col("forecast").is_between("lo_80", "hi_80").all() & (pl.min("lo_80") >= 0)).item()
    untouched = now["adjustment_reason"].is_null()
    assert_frame_equal(now.filter(untouched), before.filter(untouched))
    assert table(october, "served")["forecast"].equals(before["forecast"])


def test_a_total_is_shared_in_proportion_and_by_the_whole_horizon_where_all_is_zero(october):
    def north():
        return table(october, "forecasts").filter(pl.col("series").str.starts_with("north"), lead=1)

    adjust(october, total=["Region=north"], period="2023-10", to=90)
    shares = north()["statistical"] / north()["statistical"].sum()
    assert north()["forecast"].to_list() == pytest.approx((90 * shares).to_list())
    assert table(october, "forecasts")["adjustment_reason"].count() == 3
    adjust(october, total=["all"], period="2023-10", by="-100%")
    adjust(october, total={"region": "north"}, period="2023-10", by=30)
    volumes = table(october, "served").group_by("series").agg(pl.sum("forecast")).sort("series")["forecast"][:3]
    assert north()["forecast"].to_list() == pytest.approx((30 * volumes / volumes.sum()).to_list())
    run(shop(october.root, until=date(2023, 11, 1)))
    stood = table(october, "track_record")["forecast"][:3]
    assert stood.to_list() == pytest.approx((30 * volumes / volumes.sum()).to_list())


def test_an_adjusted_total_keeps_its_record_when_its_series_change_and_outlives_its_column(tmp_path):
    def month(number, tea, **settings):
        kind = pl.when(pl.col("series").is_in(tea)).then(pl.lit("tea")).otherwise(pl.lit("coffee"))
        sales = sparse_sales(3).filter(pl.col("time") < date(2023, number, 1)).with_columns(kind=kind)
        run(product := write_product(tmp_path, "sales", sales, horizon=1, preset="fast", **settings))
        return product

    kinds = {"covariates": {"static": ["kind"]}}
    adjust(month(10, ["part0"], **kinds), total=["kind=tea"], period="2023-10", through="2023-12", to=90)
    month(10, ["part0"], **kinds)
    month(11, ["part1"], **kinds)
    product = month(12, [])
    record = table(product, "track_record").drop_nulls("adjustment_reason")
    assert record["series", "valid_time", "forecast"].rows() == [
        ("part0", utc(2023, 10, 1), 90),
        ("part1", utc(2023, 11, 1), 90),
    ]
    assert numbers(table(product, "forecasts"), "part1") == [90]


def test_they_last_through_runs_pins_and_config_changes_until_lifted_and_are_then_judged(october):
    adjust(october, "fair", series=FIRST, period="2023-10", through="2023-12", to=40)
    adjust(october, "price", "bob", series=LAST, period="2023-10", through="2024-01", by="-20%")
    statistical = table(october, "forecasts").filter(lead=1, series=FIRST)["statistical"].item()
    lowered = table(october, "forecasts").filter(lead=1, series=LAST).row(0, named=True)
    assert table(october, "value_added").is_empty()
    product = shop(october.root, until=date(2023, 11, 1), horizon=4)
    assert numbers(predict(product).forecasts)[:2] == [40, 40]
    run(product)
    by_hand.pin(product, Scope(), "TSB", "a try")
    last = table(product, "forecasts").filter(series=LAST)
    assert (last["forecast"] / last["statistical"]).to_list() == pytest.approx([0.8, 0.8, 0.8, 1])
    adjust(product, "called off", "cy", lift=True, series=FIRST, period="2023-12")
    assert table(product, "forecasts").filter(series=FIRST)["adjustment_reason"].to_list() == ["fair", *[None] * 3]
    log = table(product, "adjustments").filter(series=FIRST)
    assert log["status", "lifted_by"].rows() == [("over", None), ("in force", None), ("lifted", "cy")]

    actual = dict(SALES.filter(time=date(2023, 10, 1))["item", "value"].rows())
    fair = abs(statistical - actual["007"]) - abs(40 - actual["007"])
    price = abs(lowered["statistical"] - actual["f"]) - abs(lowered["forecast"] - actual["f"])
    assert log["value_added"].to_list() == [pytest.approx(fair), None, None]
    assert dict(table(product, "value_added")["group", "value_added"].rows()) == pytest.approx(
        {"all": fair + price}
        | dict.fromkeys(("fair", "ann", "over 50%", "up"), fair)
        | dict.fromkeys(("price", "bob", "10% to 25%", "down"), price)
    )


def test_cells_typed_over_in_place_show_in_every_output_with_their_reason(october):
    workbook = october.output / "forecasts.xlsx"
    edited(workbook, workbook, typing((1, 2, 40), (3, 4, "12.5"), (0, 5, "Reason"), (3, 5, "=<b>own")))
    edited(workbook, workbook, lambda rows: rows.extend([[], ["Checked with sales"]]))
    said = done("--project", october.root, "adjust", "sales", "--file", workbook, "--reason", "fair")
    assert "changes 2 numbers" in said
    expected = [(40, "fair"), (12.5, "=<b>own")]
    for rows in (
        pl.DataFrame(json.loads((october.output / "forecasts.json").read_text())["forecasts"]),
        pl.read_csv(october.output / "forecasts.csv").with_columns(pl.col("adjustment_reason").str.strip_prefix("'")),
        october.store.read("current/served.parquet"),
        predict(october).forecasts,
    ):
        assert rows.drop_nulls("adjustment_reason")["forecast", "adjustment_reason"].rows() == expected
        assert rows["statistical"].to_list() == pytest.approx(table(october, "served")["forecast"].to_list())
    book = pl.read_excel(workbook, sheet_id=0)
    assert book["Adjustments"]["After", "Reason"].rows() == expected
    assert book["Forecast"][0, 2] == 40 != book["Statistical"][0, 2]
    assert "<td>=&lt;b&gt;own</td>" in (october.output / "report.html").read_text()
    assert "Adjusted by hand in 1 forecast: fair" in done("--project", october.root, "explain", "--series", FIRST)
    (kept,) = october.output.glob(".forecast-assets/edited-*/forecasts.xlsx")
    assert adjust(october, file=kept) == ["Those numbers have been taken before, and nothing changes."]
    lifted = forecast_assets.adjust("sales", project=october.root, reason="no fair", lift=True, number=2)
    assert "statistical" not in lifted.columns


def test_a_workbook_that_was_open_during_a_run_and_is_saved_over_the_new_one_loses_nothing(october, tmp_path):
    workbook = october.output / "forecasts.xlsx"
    opened = shutil.copy(workbook, tmp_path)
    run(product := shop(october.root, until=date(2023, 11, 1)))
    write_outputs(Published(product))
    saved, keys = edited(opened, workbook, typing((1, 4, 7))).read_bytes(), product.store.keys()
    for refused in (
        lambda: write_outputs(Published(product)),
        lambda: adjust(product, series=LAST, period="2023-11", by="10%"),
    ):
        with pytest.raises(InputError, match="hand it back"):
            refused()
    assert (workbook.read_bytes(), product.store.keys()) == (saved, keys)
    forecast_assets.adjust("sales", project=product.root, file=workbook, reason="fair")
    assert pl.read_excel(workbook, sheet_name="Forecast")[0, "Dec 2023"] == 7


def test_a_one_shot_forecast_is_adjusted_as_its_workbook_says_and_never_drops_that(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    SALES.filter(pl.col("time") < date(2023, 10, 1)).write_csv("sales.csv")
    again = partial(forecast_assets.forecast, id=["region", "item"], horizon=1, out="my results", policy="champion")
    again("sales.csv")
    hint = pl.read_excel(workbook := "my results/forecasts.xlsx").filter(Topic="To change a number")["Summary"].item()
    edited(workbook, "FILE.xlsx", typing((1, 2, 40)))
    done(*shlex.split(re.search(r"forecast-assets (.*?)\. ", hint.replace("FILE", "FILE.xlsx"))[1]))
    with pytest.raises(InputError, match="would drop them") as refusal:
        again("sales.csv")
    done(*shlex.split(re.search("`forecast-assets (.*)`", str(refusal.value))[1]))
    assert pl.read_csv("my results/forecasts.csv")["forecast"][0] == 40
    assert "statistical" not in again(SALES).columns  # its period is over


def test_an_old_workbook_changes_only_what_was_typed(october, tmp_path):
    workbook = edited(october.output / "forecasts.xlsx", tmp_path / "old.xlsx", typing((1, 4, 7)))
    late = edited(october.output / "forecasts.xlsx", tmp_path / "late.xlsx", typing((1, 2, 7), (1, 4, 7)))
    run(product := shop(october.root, until=date(2023, 11, 1)))
    with pytest.raises(InputError, match="2023-10-01 is over"):
        adjust(product, file=late)
    adjust(product, file=workbook)
    assert table(product, "adjustments")["series", "valid_time", "after"].rows() == [(FIRST, utc(2023, 12, 1), 7)]


def test_an_old_workbook_follows_a_new_id_and_sets_no_merged_series(october, tmp_path):
    renamed, merged = (
        edited(october.output / "forecasts.xlsx", tmp_path / f"{row}.xlsx", typing((row, 4, 7))) for row in (1, 5)
    )
    run(product := shop(october.root, date(2023, 11, 1), {FIRST: "north | 7", "south | d": "south | e"}))
    with pytest.raises(InputError, match=r"only a part of 'south . e'"):
        adjust(product, file=merged)
    adjust(product, file=renamed)
    assert numbers(table(product, "forecasts"), "north | 7")[1] == 7


@pytest.mark.parametrize(
    ("sales", "settings"),
    [
        (sparse_sales(1).drop("series"), {"horizon": 1}),
        (sparse_sales(2).with_columns(pl.col("series").replace("part0", "Total")), {"horizon": 2}),
        (sparse_sales(2).with_columns(pl.col("series").str.replace("part", "202"), more="value"), {"horizon": 2}),
    ],
    ids=["one number", "a series called Total", "two variables"],
)
def test_a_workbook_of_any_shape_comes_back(tmp_path, sales, settings):
    values = [name for name in ("value", "more") if name in sales.columns]
    run(product := write_product(tmp_path, "sales", sales, observations={"value": values}, **settings))
    write_workbook(Published(product), workbook := tmp_path / "forecasts.xlsx")
    adjust(product, file=edited(workbook, workbook, lambda rows: rows[1].__setitem__(-1, 77)))
    assert table(product, "forecasts").drop_nulls("adjustment_reason")["forecast", "lead"].rows() == [
        (77, settings["horizon"])
    ]


def test_the_operators_job_adjusts_and_the_assets_follow(october):
    job = project_definitions(october.root).resolve_job_def("sales_adjust")
    settings = {"reason": "fair", "author": "ann", "total": ["all"], "period": "2023-10", "to": 60.0}
    result = job.execute_in_process({"ops": {"sales__adjust": {"config": settings}}})
    assert {"served", "adjustments", "report"} <= {
        event.asset_key.path[-1] for event in result.get_asset_materialization_events()
    }
    assert october.store.read("current/served.parquet").filter(lead=1)["forecast"].sum() == pytest.approx(60)


def test_on_weekly_data_a_month_names_the_weeks_that_start_in_it(tmp_path):
    weeks = pl.date_range(date(2023, 6, 19), date(2024, 2, 19), "1w", eager=True)
    run(product := write_product(tmp_path, "sales", sparse_sales(1).with_columns(time=weeks), frequency="week"))
    with pytest.raises(InputError, match="a week or a month"):
        adjust(product, period="2024-03", to=9)
    adjust(product, period="Mar 2024", to=9)
    assert table(product, "adjustments")["valid_time"].dt.day().to_list() == [4, 11, 18, 25]


def swap_two_periods(rows):
    for row in rows:
        row[2], row[3] = row[3], row[2]


def test_bad_input_gets_a_clear_error_and_changes_nothing(october, tmp_path):
    def workbook(edit, numbers=count()):  # noqa: B008
        return {"file": edited(october.output / "forecasts.xlsx", tmp_path / f"{next(numbers)}.xlsx", edit)}

    run(other := shop(tmp_path / "other", until=date(2022, 1, 1)))
    write_workbook(Published(other), tmp_path / "other.xlsx")
    one, keys = {"series": FIRST, "period": "2023-10"}, october.store.keys()
    for request, words in [
        ({**one, "period": "2023-09", "to": 1}, "2023-09-01 is over"),
        ({**one, "period": "2024-01", "to": 1}, "has no forecast yet"),
        ({**one, "period": "soon", "to": 1}, "soon"),
        ({**one, "through": "2023-09", "to": 1}, "--through"),
        ({**one, "series": "north | 07", "to": 1}, "Did you mean 'north . 007'"),
        ({**one, "to": -1}, "-1 is not between 0"),
        ({**one, "to": float("nan")}, "not an amount"),
        ({**one, "by": "-120%"}, "more than all"),
        ({**one, "by": "1e300"}, "is not between"),
        ({**one, "to": 1, "by": "1"}, "Give one of"),
        ({**one, "to": 1, "reason": " "}, "Give a reason"),
        ({"period": "2023-10", "to": 1}, "Name what to adjust"),
        ({"period": "2023-10", "to": 1, "total": ["region=west"]}, "No series has region 'west'"),
        ({"period": "2023-10", "to": 1, "total": ["region=north", "item=f"]}, "No series has region north and item f"),
        ({**one, "lift": True}, "No adjustment in force"),
        ({"file": tmp_path / "other.xlsx"}, "another product's workbook"),
        ({"file": october.output / "forecasts.csv"}, "not a readable workbook"),
        (workbook(swap_two_periods), "columns have been moved"),
        (workbook(typing()), "no number .* has been typed over"),
        (workbook(typing((1, 2, 5), (2, 2, "lots"))), "row 3.*lots"),
        (workbook(typing((1, 2, 5), (2, 3, None))), "row 3: Nov 2023 is blank"),
        (workbook(typing((1, 2, 5), (2, 3, -5))), "-5 is not between 0"),
        (workbook(typing((1, 1, "new"))), "row 2: 'north . new' was not in the workbook"),
        (workbook(lambda rows: rows.append(rows[1])), "more than one row"),
    ]:
        with pytest.raises(InputError, match=words):
            adjust(october, **request)
    assert october.store.keys() == keys


def test_a_period_whose_sales_have_been_read_cannot_be_adjusted_or_lifted_before_the_next_run(october):
    adjust(october, series=FIRST, period="2023-10", to=40)
    predict(product := shop(october.root, until=date(2023, 11, 1)))
    for request in ({"to": 3}, {"lift": True}):
        with pytest.raises(InputError, match=r"is over|No adjustment in force"):
            adjust(product, series=FIRST, period="2023-10", **request)


@pytest.mark.parametrize("write", ["keep", "put_record", "create"])
def test_a_kill_leaves_earlier_adjustments_whole_and_the_new_one_not_made(october, monkeypatch, write):
    def killed(*_):
        raise KeyboardInterrupt

    adjust(october, series=FIRST, period="2023-10", to=40)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Store, write, killed)
        adjust(october, series=FIRST, period="2023-10", by="50%")
    assert (numbers(table(october, "forecasts"))[0], verify(october.store)) == (40, [])
    adjust(october, series=FIRST, period="2023-10", by="50%")
    assert (numbers(table(october, "forecasts"))[0], len(Ledger(october.store).entries())) == (60, 3)
