"""Bad exports as an operator meets them: through the command line, the sensor, the check and the webhook."""

import json
import shutil
from datetime import date

import dagster as dg
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from forecast_assets.definitions import project_definitions
from forecast_assets.serving.ledger import Ledger
from forecast_assets_tests.command import command, done
from forecast_assets_tests.exports import SERIES, TIME, VALUE, Shop, by_month, month, months, order_lines, where
from forecast_assets_tests.products import run, table, utc
from forecast_assets_tests.servers import SECRET, SECRET_VARIABLE, Receiver

LINES = order_lines(days=range(1, 29, 3))
TABLE = by_month(LINES)
NEW, NUMBER = month(15) <= TIME, SERIES.cast(int)
FAST = {"horizon": 2}


@pytest.fixture(scope="module")
def decided(tmp_path_factory):
    """Order lines up to March 2024, decided once."""
    shop = Shop(tmp_path_factory.mktemp("decided"), "lines", FAST).send(months(LINES, 0, 15))
    run(shop.product)
    return shop.root


@pytest.fixture
def shop(decided, tmp_path):
    return Shop(shutil.copytree(decided, tmp_path / "shop"), "lines", FAST)


def cli(shop, *arguments):
    return command("--project", shop.root, *arguments)


def status(shop):
    return json.loads(cli(shop, "status", "--json").out)[0]


def actions(shop):
    return [(entry.action, entry.partition) for entry in Ledger(shop.product.store).entries()]


def with_line(rows, day, value=7.0):
    return pl.concat([rows, pl.DataFrame({"series": ["004"], "time": [day], "value": [value]})])


def assert_forecasts_from(shop, number):
    forecasts = table(shop.product, "forecasts")
    assert forecasts["valid_time"].min().date() == month(number) and forecasts.height == 40
    assert forecasts["forecast"].sum() == pytest.approx(2 * months(LINES, 0, 1)["value"].sum(), rel=0.1)


@pytest.mark.parametrize(
    ("spoiled", "words"),
    [
        (LINES.filter(NUMBER != 7), "'007' would fall"),
        (LINES.sort("series").head(-150), "'020' would fall"),
        (where(LINES, NEW, value=VALUE * 1000), "other units"),
    ],
    ids=["lacks an item", "cut short", "other units"],
)
def test_a_bad_export_is_held_and_the_last_forecast_stays(shop, spoiled, words):
    before = table(shop.product, "forecasts")
    ran = cli(shop.send(spoiled), "run")
    assert ran.code == 2 and words in ran.out and "accept sales" in ran.out
    assert status(shop)["outcome"] == "held" and words in cli(shop, "status").out
    assert_frame_equal(shop.history(), months(TABLE, 0, 15))
    assert_frame_equal(table(shop.product, "forecasts"), before)


def test_a_thin_month_is_held_then_accepted_and_the_complete_file_issues_its_forecast_again(shop):
    assert "'003'" in cli(shop.send(LINES.filter(NEW, NUMBER <= 2), "april.csv"), "run").out
    assert len(actions(shop)) == 1
    assert "Accepted: " in done("--project", shop.root, "accept")
    done("--project", shop.root, "pin", "sales", "HistoricAverage", "--series", "001", "--reason", "trial")
    assert "Issued again" in cli(shop.send(LINES.filter(NEW), "april.csv"), "run").out
    assert actions(shop)[1:] == [("partition", "2024-04-01"), ("pin", None), ("reissue", "2024-04-01")]
    assert_forecasts_from(shop, 16)
    assert status(shop)["overrides"] and not run(shop.product).committed


def test_respelled_ids_are_held_until_the_config_maps_them(shop):
    assert "'001' as '1'" in cli(shop.send(LINES.with_columns(NUMBER)), "run").out
    shop.configure(id_map={f"{each:03}": str(each) for each in range(1, 21)})
    run(shop.product)
    assert_frame_equal(shop.history(), TABLE.with_columns(NUMBER.cast(str)).sort("time", "series"))
    assert_forecasts_from(shop, 16)


def test_a_rolling_export_with_a_backdated_line_and_a_mistyped_year(shop):
    late, typo = date(2023, 2, 6), date(2025, 4, 15)
    out = done("--project", shop.send(with_line(with_line(months(LINES, 12, 16), late), typo), "new.csv").root, "run")
    assert "Set aside 1 row: the date is far from all others. See inbox/new.csv, row 803" in out
    assert_frame_equal(shop.history(), by_month(with_line(LINES, late)))
    assert_forecasts_from(shop, 16)


def test_two_months_of_lines_that_end_on_the_28th_as_all_do_are_whole(shop):
    run(shop.send(months(LINES, 0, 14)).product)
    done("--project", shop.send(LINES.filter(NEW, TIME.dt.day() < 14)).root, "run")
    done("--project", shop.send(months(LINES, 14, 16)).root, "run")
    assert_frame_equal(shop.history(), TABLE)


def test_a_wrong_file_that_was_deleted_is_withdrawn(shop):
    shop.configure(delete_ingested=True)
    before = table(shop.product, "forecasts")
    run(shop.send(LINES.filter(NEW).with_columns(VALUE * 2), "wrong.csv").product)
    assert not list((shop.root / "inbox").iterdir())
    assert "Withdrew 200 rows" in done("--project", shop.root, "withdraw", "sales", "wrong.csv")
    assert_frame_equal(shop.history(), months(TABLE, 0, 15))
    assert_frame_equal(
        *(each.select("series", "valid_time", "forecast") for each in (table(shop.product, "forecasts"), before))
    )
    run(shop.send(LINES.filter(NEW), "right.csv").product)
    assert_frame_equal(shop.history(), TABLE)
    assert_forecasts_from(shop, 16)


def test_an_unreadable_file_leaves_predict_the_last_good_data_and_is_forgotten_once_removed(shop):
    (broken := shop.root / "inbox/broken.xlsx").write_text("not a workbook")
    assert cli(shop, "run").code == 2
    predicted = cli(shop, "predict")
    assert (predicted.code, predicted.out.count("\n")) == (0, 41) and "broken.xlsx" in predicted.err
    assert "broken.xlsx" in status(shop)["message"]
    broken.unlink()
    assert (status(shop)["outcome"], "broken" in cli(shop, "status").out) == ("evaluated", False)


def test_a_one_shot_forecast_leaves_out_a_mistyped_year_a_total_and_a_part_of_a_month(tmp_path):
    lines = months(LINES, 0, 15).filter(NUMBER <= 3, date(2023, 1, 20) <= TIME)
    totals = lines.group_by("time").agg(VALUE.sum()).select(series=pl.lit("Total"), time="time", value="value")
    with_line(pl.concat([lines, totals]), date(2025, 3, 15)).write_csv(file := tmp_path / "lines.csv")
    done("forecast", file, "--out", tmp_path / "out", "--preset", "fast")
    history = pl.read_csv(tmp_path / "out/history.csv", schema_overrides={"series": pl.String}, try_parse_dates=True)
    assert (history.height, history["value"].sum()) == (3 * 14, months(lines, 1, 15)["value"].sum())


def test_a_one_shot_forecast_keeps_an_odd_last_month_when_told_to(tmp_path):
    (rows := where(TABLE.filter(NUMBER <= 3), NEW, value=VALUE * 20)).write_csv(file := tmp_path / "sales.csv")
    done("forecast", file, "--out", tmp_path / "out", "--preset", "fast", "--horizon", 1, "--accept")
    assert pl.read_csv(tmp_path / "out/history.csv")["value"].sum() == rows["value"].sum()


def test_the_sensor_goes_past_misdated_rows_holds_a_thin_month_and_follows_its_correction(tmp_path, monkeypatch):
    monkeypatch.setenv(SECRET_VARIABLE, SECRET)
    monkeypatch.setenv("FORECAST_ASSETS_SENSOR_SECONDS", "1")
    with Receiver() as receiver, dg.DagsterInstance.ephemeral() as instance:
        shop = Shop(tmp_path, settings=FAST | {"webhook": receiver.webhook}).send(months(TABLE, 0, 14))
        run(shop.product)
        repository, cursor = project_definitions(tmp_path).get_repository_def(), None

        def sensed(rows, name):
            nonlocal cursor
            shop.send(rows, name)
            for _ in range(2):
                context = dg.build_sensor_context(instance, cursor, repository_def=repository)
                tick = repository.get_sensor_def("sales_files").evaluate_tick(context)
                cursor = tick.cursor
            [request] = tick.run_requests
            job = repository.get_job(repository.get_sensor_def("sales_files").job_name)
            result = job.execute_in_process(instance=instance, partition_key=request.partition_key)
            return next(each for each in result.get_asset_check_evaluations() if each.check_name == "plausible")

        assert sensed(where(months(TABLE, 14, 15), NUMBER == 1, time=month(16)), "march.csv").passed
        assert actions(shop)[1:] == [("partition", "2024-03-01")]
        assert table(shop.product, "forecasts")["valid_time"].min() == utc(2024, 4, 1)
        shop.send(months(TABLE, 14, 15), "march.csv")

        check = sensed(TABLE.filter(NEW, NUMBER <= 2), "april.csv")
        [event] = [each["data"] for each in receiver.events() if each["type"] == "data.held"]
        assert not check.passed and "only 2 of the 20 series" in check.description
        assert event["reason"] == check.description == status(shop)["message"] and len(actions(shop)) == 2

        assert sensed(where(TABLE.filter(NEW), NUMBER == 1, value=0.0), "april.csv").passed
        mistyped = TABLE.filter(NEW, NUMBER == 1).with_columns(time=month(27))
        assert sensed(pl.concat([TABLE.filter(NEW), mistyped]), "april.csv").passed
    assert actions(shop)[2:] == [("partition", "2024-04-01"), ("reissue", "2024-04-01")]
    assert (status(shop)["outcome"], "truth/plausible" in status(shop)["failing_checks"]) == ("evaluated", False)
    assert_forecasts_from(shop, 16)


def test_a_month_that_lacks_a_day_is_unknown_and_a_quarters_budget_is_not_a_months(tmp_path):
    days = pl.date_range(month(0), date(2023, 12, 31), eager=True)
    meter = pl.DataFrame({"series": "a", "time": days, "value": 1.5}).filter(date(2023, 6, 9) != TIME)
    plans = [("budget", month(at), 135) for at in (12, 15)] + [("sales_team", month(at), 45) for at in (12, 13)]
    plan = pl.DataFrame(plans, schema=["source", "valid_time", "value"], orient="row")
    plan.with_columns(series=pl.lit("a"), issue_time=date(2023, 12, 20)).write_csv(tmp_path / "plan.csv")
    shop = Shop(tmp_path, settings=FAST | {"policy": "blend", "forecasts": {"path": "plan.csv"}}).send(meter)
    done("--project", tmp_path, "run")
    assert table(shop.product, "panel").filter(VALUE.is_null())["time"].to_list() == [utc(2023, 6, 1)]
    assert set(table(shop.product, "sources")["source"]) == {"sales_team"}


def test_a_message_names_no_flag_that_the_command_lacks(tmp_path):
    shop = Shop(tmp_path).send(pl.DataFrame({"series": "a", "time": ["03/04/2024"], "value": 1}))
    said = cli(shop, "run").err
    assert "Give the config key `day_first`." in said and "--" not in said
    said = command("forecast", tmp_path / "inbox/sales.csv", "--out", tmp_path / "out").err
    assert "--day-first or --month-first" in said
