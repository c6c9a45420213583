"""A panel that is worked on in shards is taken in, judged and served as it would be whole."""

import shutil
from dataclasses import replace
from datetime import date, datetime
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from forecast_assets.core import tables
from forecast_assets.core.errors import InputError, StoreError
from forecast_assets.core.identity import frame_fingerprint
from forecast_assets.core.shards import WHOLE, Shard, shard_numbers
from forecast_assets.intake.propose import inference
from forecast_assets.panel import panels
from forecast_assets.panel.inputs import MANIFEST, Inputs
from forecast_assets.pipeline.checks import CHECKS
from forecast_assets.pipeline.commands import by_hand
from forecast_assets.pipeline.commands.adjusting import Signature, Target, adjust
from forecast_assets.pipeline.commands.prediction import predict, what_if
from forecast_assets.pipeline.ingestion.ingest import ingest
from forecast_assets.pipeline.ingestion.rulings import accept
from forecast_assets.pipeline.steps.covariates import read_covariates
from forecast_assets.pipeline.tables.published import Published
from forecast_assets.pipeline.tables.stored_backtest import backtest_parts
from forecast_assets.planning import track_record
from forecast_assets.policies.demotions import Scope
from forecast_assets.report import sizes
from forecast_assets.report.outputs import write_outputs
from forecast_assets.report.planner import series_served
from forecast_assets.serving.evaluations import Evaluations
from forecast_assets.serving.repairs import repair
from forecast_assets_tests.exports import Shop
from forecast_assets_tests.products import run, sparse_sales, write_product
from forecast_assets_tests.promotions import WEEKS, origin, shop, week, write_shop

SERIES, TIME, VALUE = pl.col("series"), pl.col("time"), pl.col("value")
SALES = sparse_sales(series=160, months=38)
CUT = {"backtest": {"shard_cells": 2000}}
QUICK = {"exclude": ["GlobalSmoothing", "GlobalLearner", "global"], "preset": "fast"}


def until(month, sales=SALES):
    return sales.filter(date(2024, month, 1) > TIME)


def pair(root, rows, **settings):
    """The same product in four shards and whole."""
    return [
        write_product(root / name, "parts", rows, **settings, **more) for name, more in (("cut", CUT), ("whole", {}))
    ]


def assert_alike(products, *names):
    for name in names:
        cut, whole = (Published(each).table(name).drop("release_id", "written_at", strict=False) for each in products)
        assert whole.height, name
        assert_frame_equal(cut, whole, check_row_order=False, rel_tol=1e-9)


def shards_of(ran):
    return len(ran.planned.shards)


def test_a_finer_cut_divides_a_coarser_and_keeps_respellings_together():
    series = pl.Series([f"A-{number:04}" for number in range(1, 4001)])
    assert (shard_numbers(series, 16) // 4 == shard_numbers(series, 4)).all()
    assert np.bincount(shard_numbers(series, 4)).min() > 850
    respelled = pl.Series([f"a{number}" for number in range(1, 4001)])
    assert (shard_numbers(respelled, 64) == shard_numbers(series, 64)).all()
    assert Shard(1, 2).parts(4) == [Shard(2, 4), Shard(3, 4)] and WHOLE.parts(1) == [WHOLE]


def test_models_of_one_series_give_the_same_results_over_two_months(tmp_path):
    for month in (1, 2):
        products = pair(tmp_path, until(month), policy="champion")
        assert [shards_of(run(each)) for each in products] == [4, 1]
        cut, whole = (Published(each).manifest.observations for each in products)
        assert cut == whole if month == 1 else (cut["repeated"], cut["rows"]) == (160 * 24, whole["rows"] - 160 * 24)
    assert_alike(products, "truth", "panel", "candidates", "exceptions", "track_record", "series")
    cut, whole = map(Published, products)
    assert cut.evaluation.data_fingerprint == whole.evaluation.data_fingerprint
    for group, figures in whole.evaluation.accuracy["value"].items():
        assert vars(cut.evaluation.accuracy["value"][group]) == pytest.approx(vars(figures))
    boards = (each.table("leaderboard").select("method", "lead_bucket", "n", "mae") for each in (cut, whole))
    assert_frame_equal(*boards, check_row_order=False)
    for each in (cut, whole):
        write_outputs(each)
    for name in ("history.csv", "exceptions.csv"):
        assert (cut.product.output / name).read_text() == (whole.product.output / name).read_text()
    assert_frame_equal(*(pl.read_csv(each.output / "forecasts.csv").drop("lo_80", "hi_80") for each in products))
    assert sum(map(len, backtest_parts(cut))) == sum(map(len, backtest_parts(whole)))


def test_later_data_does_not_change_an_earlier_partitions_shards(tmp_path):
    early = SALES.filter(date(2022, 9, 1) > TIME)
    products = [write_product(tmp_path / str(len(rows)), "parts", rows, **CUT, **QUICK) for rows in (SALES, early)]
    assert [shards_of(run(each, date(2022, 8, 1))) for each in products] == [2, 2]
    assert_alike(products, "forecasts", "leaderboard")


def test_a_pin_a_prediction_and_totals_reach_every_shard_and_outputs_stay_small(tmp_path, monkeypatch):
    product = write_product(tmp_path, "parts", until(1), totals=["total"], **CUT, **QUICK)
    run(product)
    forecasts, total = Published(product).table("forecasts"), Published(product).table("totals")
    assert forecasts["series"].n_unique() == 160
    assert total["forecast"].sum() == pytest.approx(forecasts["forecast"].sum())
    assert predict(product).forecasts["forecast"].sum() == pytest.approx(forecasts["forecast"].sum())
    for limit in ("MOST_HISTORY_VALUES", "MOST_JSON_FORECASTS", "MOST_CHARTS"):
        monkeypatch.setattr(sizes, limit, 100)
    written = {path.name for path in write_outputs(Published(product))}
    assert not written & {"history.csv", "forecasts.json", "series.json"}
    assert pl.read_csv(product.output / "forecasts.csv").height == forecasts.height
    assert "charts the 100 largest of 160 series" in (product.output / "report.html").read_text()
    by_hand.pin(product, Scope(), "Naive", "A test.")
    assert Published(product).table("forecasts")["method"].to_list() == ["Naive"] * forecasts.height


def test_tables_that_are_worked_in_parts_give_what_they_give_whole(tmp_path, monkeypatch):
    run(product := write_product(tmp_path, "parts", until(1), **CUT, **QUICK))
    forecasts = Published(product).table("forecasts")
    whole = frame_fingerprint(forecasts)
    monkeypatch.setattr(tables, "_PART", 7)
    assert frame_fingerprint(forecasts) == whole
    volumes = forecasts.group_by("series").agg(volume=pl.sum("forecast"))
    assert_frame_equal(series_served(Published(product))["series", "volume"], volumes, check_row_order=False)


def test_the_exceptions_follow_a_changed_forecast(tmp_path):
    run(product := write_product(tmp_path, "parts", until(1), **CUT, **QUICK))
    assert "part3" not in Published(product).table("exceptions")["series"]
    adjust(product, Target("part3", period="2024-01", through="2024-06"), Signature("A fair", "ann"), to=500)
    assert Published(product).table("exceptions").filter(series="part3")["exception"].to_list() == ["far_from_recent"]


@pytest.mark.parametrize(("dense", "passes"), [(500, False), (8, True)])
def test_losing_to_seasonal_naive_fails_a_check_unless_only_a_sliver_of_the_series_does(tmp_path, dense, passes):
    ran = run(product := write_product(tmp_path, "parts", until(1, sparse_sales()), **QUICK))
    evaluations = Evaluations(product.store)
    record = evaluations.record(ran.planned.plan.evaluation)
    everyone = replace(record.accuracy["value"]["all"], series=100_000)
    groups = {"all": everyone, "dense": replace(everyone, series=dense, median_mase=1.0, naive_median_mase=0.5)}
    record = record.model_copy(update={"accuracy": {"value": groups}})
    product.store.put_record(evaluations.record_key(record.id), record)
    (check,) = (each for each in CHECKS["evidence"] if each.name == "beats_seasonal_naive")
    assert check.evaluate(product, ran.run.partitions[-1]).passed == passes


@pytest.fixture
def decided(tmp_path):
    products = pair(tmp_path, until(1), policy="champion")
    for each in products:
        run(each)
    return lambda rows, **settings: pair(tmp_path, rows, policy="champion", **settings)


def test_bad_exports_are_held_and_a_new_id_finds_its_history_in_another_shard(decided):
    thin = until(2).filter((date(2024, 1, 1) > TIME) | (SERIES < "part11"))
    for rows in (thin, thin.filter(date(2024, 1, 1) <= TIME)):
        (reason,) = ingest(decided(rows)[0]).hold.reasons
        assert "has data for only" in reason and "of the 4 shards" in reason
    assert len(set(shard_numbers(pl.Series(["part7", "fresh"]), 4))) == 2
    products = decided(until(2).with_columns(SERIES.replace("part7", "fresh")))
    for each in products:
        assert "'part7' as 'fresh'" in ingest(each).hold.reason
        assert accept(each) and ingest(each).hold is None
    assert_alike(products, "truth")
    assert Published(products[0]).table("truth")["value"].sum() == until(2)["value"].sum()


def test_a_small_export_adds_to_a_large_store(decided):
    corrected = until(1).filter(series="part3", time=date(2023, 12, 1)).with_columns(VALUE + 1)
    products = decided(pl.concat([corrected, until(2).filter(date(2024, 1, 1) <= TIME)]))
    assert [ingest(each).hold for each in products] == [None, None]
    assert_alike(products, "panel")


def test_an_old_row_is_passed_over_only_if_the_store_is_known_to_hold_it(decided):
    def corrected(by):
        return until(2).with_columns(VALUE + by * ((SERIES == "part3") & (date(2021, 5, 1) == TIME)))

    archives = []
    for by, repeated in ((0, 160 * 24), (1, 0), (1, 160 * 25), (0, 0)):
        products = decided(corrected(by).sample(fraction=1, shuffle=True, seed=repeated))
        assert [ingest(each).manifest.observations["repeated"] for each in products] == [repeated, 0]
        assert_alike(products, "panel", "truth")
        archives += products[0].store.keys("inputs/truth-")
    assert [archives.index(each) for each in archives] == [0, 1, 1, 3] and "until-20220901" in archives[0]
    before = ingest(cut := products[0]).manifest
    ingest(decided(corrected(2))[0])
    cut.store.put_record(MANIFEST, before)  # as a kill between the two would leave it
    ingest(decided(corrected(0).reverse())[0])
    assert Published(cut).table("panel")["value"].sum() == until(1)["value"].sum()


def test_an_attribute_that_changes_just_where_the_repeated_rows_end_is_refused(tmp_path):
    def sent(month, kind):
        rows = until(month).with_columns(kind=kind)
        return write_product(tmp_path, "parts", rows, policy="champion", covariates={"static": ["kind"]}, **CUT)

    run(sent(1, pl.lit("bolt")))
    changed = pl.when(date(2023, 1, 1) <= TIME, series="part3").then(pl.lit("nut")).otherwise(pl.lit("bolt"))
    with pytest.raises(InputError, match="two values of 'part3'"):
        ingest(sent(2, changed))
    assert ingest(sent(2, pl.lit("bolt"))).manifest.observations["repeated"] == 160 * 24


def test_the_census_of_an_archive_is_not_taken_for_that_of_the_next(decided):
    early = until(1).filter(series="part3", time=TIME.min()).with_columns(TIME.dt.offset_by("-1mo"))
    for rows in (until(1), pl.concat([early, until(2)])):
        cut, whole = products = decided(rows)
        assert [ingest(each).hold for each in products] == [None, None]
        assert cut.store.exists("panel/archived_by_series.parquet")
        assert_frame_equal(Published(cut).panels.census, Published(whole).panels.census, check_row_order=False)


def test_a_store_of_format_1_gets_an_archive_once_its_panel_is_cut(decided):
    cut, whole = decided(until(2))
    grown = write_product(whole.root, "parts", until(2), policy="champion", **CUT)
    assert [ingest(each).hold for each in (cut, grown)] == [None, None]
    assert Inputs(grown).truth_table.archive
    assert_alike([cut, grown], "truth", "panel")


def test_a_lost_archive_stops_the_run_and_is_read_again_after_a_repair(decided):
    cut, _ = products = decided(until(2))
    Path(cut.store.where(Inputs(cut).truth_table.archive.key)).unlink()
    with pytest.raises(StoreError, match=r"truth-until-.* is missing"):
        ingest(cut)
    assert list(repair(cut))
    assert [ingest(each).hold for each in products] == [None, None]
    assert_alike(products, "truth")


def test_a_large_panels_nightly_work_does_not_grow_with_its_decisions(tmp_path, monkeypatch):
    monkeypatch.setattr(panels, "_WATCHED_CASES", 600)
    monkeypatch.setattr(track_record, "MOST_ROWS", 1000)
    product = write_product(tmp_path, "parts", until(3), **CUT, **QUICK)
    ran = run(product, date(2023, 10, 1), date(2024, 2, 1))
    assert {len(plan) for plan in ran.planned.folds.values()} == {5}
    published, half = Published(product), (shard_numbers(SALES["series"].unique(), 2) == 0).sum()
    assert published.table("verification")["n"].sum() == half * (4 + 3 + 2 + 1)
    verdicts = published.table("live_ledger")
    assert 0 < verdicts.filter(pl.col("cutoff") == pl.max("cutoff"))["n"].sum() <= half * 10
    kept = published.table("track_record").group_by(pl.col("valid_time").dt.month(), "lag").len().sort(pl.all())
    assert kept.rows() == [(1, 1, 160), (1, 3, 160), (2, 1, 160), (2, 3, 160)]


def test_a_total_row_and_a_partial_period_are_left_out_of_all_shards(tmp_path):
    random = np.random.default_rng(0)
    days = pl.date_range(date(2023, 1, 1), date(2023, 9, 12), eager=True).to_frame("time")
    rows = pl.DataFrame({"series": [f"item{number}" for number in range(130)]}).join(days, how="cross")
    rows = rows.with_columns(value=random.poisson(3, rows.height) * 1.0)
    rows = pl.concat(
        [rows, rows.group_by("time").agg(VALUE.sum()).select(series=pl.lit("Total"), time=TIME, value=VALUE)]
    )
    cut, whole = (ingest(each) for each in pair(tmp_path, rows))
    assert_frame_equal(cut.panels.whole.truth, whole.panels.whole.truth, check_row_order=False)
    assert "Total" not in cut.panels.census["series"] and cut.manifest.through.date() == date(2023, 9, 1)
    for key in ("rows", "used", "merged", "totals", "partial_period", "series"):
        assert cut.manifest.observations[key] == whole.manifest.observations[key]


def test_covariates_are_stored_and_seen_alike_when_the_plan_changes(tmp_path):
    sales = shop(series=130, weeks=WEEKS + 1).with_columns(
        offer=pl.when(series="item5", time=week(3)).then(pl.lit("coupon")).otherwise(pl.lit("none"))
    )
    sales = sales.with_columns(
        offer=pl.when(series="item6", time=week(WEEKS + 1)).then(pl.lit("coupon")).otherwise("offer")
    )
    before = sales.filter(week(WEEKS + 4) > TIME).with_columns(value=pl.when(week(WEEKS) > TIME).then(VALUE))
    dearer = pl.col("price") + 0.1 * (SERIES == "item9")
    after = sales.with_columns(price=pl.when(week(WEEKS - 2) <= TIME).then(dearer).otherwise("price"))
    plan = pl.DataFrame({"time": [week(number) for number in range(WEEKS + 5)], "heat": np.arange(WEEKS + 5) % 7})
    roles = {"known": ["promo", "price", "offer", "heat"], "static": ["kind"]}
    for rows in (before, after):
        products = [
            write_shop(tmp_path / name, rows, plan, settings=QUICK | more, **roles)
            for name, more in (("cut", CUT), ("whole", {}))
        ]
        assert list(map(shards_of, runs := [run(each) for each in products])) == [4, 1]
    assert_alike(products, "covariates")
    assert list(read_covariates(runs[0].run)) == list(read_covariates(runs[1].run))
    assert (
        Published(products[0]).manifest.observations["repeated"] and len(Inputs(products[0]).covariates_table.keys) == 2
    )
    for day in (week(WEEKS), None):
        cut, whole = (origin(each, day).history.known for each in products)
        assert all(np.array_equal(cut[name], whole[name]) for name in roles["known"])
    then, now = (origin(products[0], day).history for day in (week(WEEKS), None))
    prices = [each.known["price"][each.ids == "item9"][0, WEEKS - 3 : WEEKS - 1] for each in (then, now)]
    assert prices[1] - prices[0] == pytest.approx([0, 0.1])
    pl.DataFrame({"time": [week(WEEKS + 2)], "promo": [1]}).write_csv(file := tmp_path / "other.csv")
    assert what_if(products[0], file).forecasts["series"].n_unique() == 130
    for name, more in (("cut", CUT), ("whole", {})):  # a change that reaches into the archive
        ingest(write_shop(tmp_path / name, sales.with_columns(dearer), plan, settings=QUICK | more, **roles))
    assert_alike(products, "covariates")
    wrong = after.with_columns(
        offer=pl.when(series="item6", time=week(WEEKS + 1)).then(pl.lit("cupon")).otherwise("offer")
    )
    with pytest.raises(InputError, match="Did you mean 'coupon'"):
        ingest(write_shop(tmp_path / "wrong", wrong, plan, settings=CUT, **roles))


def test_a_large_file_in_the_order_of_its_stores_still_shows_both_id_columns(tmp_path, monkeypatch):
    draft = inference._draft
    monkeypatch.setattr(inference, "_draft", lambda settings: draft(settings | CUT))
    stores = pl.DataFrame({"store": ["north", "south", "west"]})
    stores.join(SALES.rename({"series": "item"}), how="cross", maintain_order="left_right").write_parquet(
        tmp_path / "a.parquet"
    )
    proposal = inference.propose("parts", tmp_path / "a.parquet", tmp_path)
    assert proposal.is_large and sorted(proposal.settings["observations"]["id"]) == ["item", "store"]
    assert any("480 series" in note for note in proposal.notes)


def test_order_lines_with_times_of_day_count_once_however_exports_overlap(tmp_path):
    random, new_year = np.random.default_rng(0), datetime(2024, 1, 1)
    seconds = pl.Series(random.integers(-122 * 86_400, 31 * 86_400, 12_000) * 10**6).cast(pl.Duration("us"))
    series = [f"part{each}" for each in random.integers(0, 160, len(seconds))]
    lines = pl.DataFrame({"series": series, "time": seconds + new_year, "value": 1.0})
    late = pl.DataFrame({"series": "part1", "time": datetime(2023, 10, 5), "value": 9.0})
    Shop(tmp_path / "first", "lines", CUT).send(lines.filter(new_year > TIME)).take_in()
    exports = {
        "overlapping": (lines.filter(datetime(2023, 12, 27) <= TIME), 12_000),
        "cancelled": (lines.slice(40), 11_960),
        "corrected": (lines.filter(new_year > TIME).slice(40), (lines["time"] < new_year).sum() - 40),
        "late": (pl.concat([lines.filter(new_year <= TIME), late]), 12_009),
    }
    for name, (rows, total) in exports.items():
        shutil.copytree(tmp_path / "first", tmp_path / name)
        sales = Shop(tmp_path / name, "lines", CUT).send(rows)
        assert (sales.take_in(), sales.history()["value"].sum()) == (None, total), name


def test_a_rare_variable_is_forecast_from_the_panels_last_period_in_every_shard(tmp_path):
    rare = SALES.filter((SERIES == "part1") | SERIES.is_in(["part2", "part7", "part9"]) & (date(2023, 10, 1) > TIME))
    rows = pl.concat([SALES.with_columns(variable=pl.lit("sales")), rare.with_columns(variable=pl.lit("rare"))])
    rows, settings = rows.filter(date(2022, 9, 1) <= TIME), {"variables": {"sales": {}, "rare": {}}, **QUICK, **CUT}
    ran = run(product := write_product(tmp_path, "parts", until(1, rows), **settings))
    assert shards_of(ran) == 2 and not any("asks for" in each for each in ran.ingested.manifest.warnings)
    assert Published(product).table("forecasts")["valid_time"].min().date() == date(2024, 1, 1)
    assert ingest(write_product(tmp_path, "parts", until(2, rows), **settings)).hold is None


def test_a_short_list_of_promotions_changes_and_is_dated_in_every_shard(tmp_path):
    sales = shop(series=64, weeks=9, ahead=0).drop("promo")
    settings = {"backtest": {"shard_cells": 200, "windows": 1}, "horizon": 2, **QUICK}
    assert shard_numbers(pl.Series(["item5", "item1"]), 2).tolist() == [0, 1]

    def listed(rows, item):
        plan = pl.DataFrame({"series": ["item5", item], "time": [week(3), week(9)], "promo": 1})
        return write_shop(tmp_path, rows, plan, settings=settings, known=["promo"])

    assert shards_of(run(listed(sales.filter(week(8) > TIME), "item1"))) == 2
    product = listed(sales, "item5")
    for day, item in ((week(8), "item1"), (None, "item5")):
        history = origin(product, day).history
        assert history.ids[history.known["promo"][:, 9] > 0].tolist() == [item]
    plan = pl.DataFrame({"series": "item5", "time": week(6), "promo": 1, "known_at": week(2)})
    ingested = ingest(
        write_shop(tmp_path / "dated", shop(series=64, weeks=9), plan, settings=settings, known=["promo"])
    )
    shards = ingested.panels.each(ingested.manifest.through, "Checking")
    assert [each.variables["value"].covariates.columns[0].dated_from.date() for each in shards] == [
        date(2024, 1, 16)
    ] * 2
