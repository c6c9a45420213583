"""Covariates through a whole run: plans that are kept, leaks that are caught, and fits that are not reused."""

from datetime import timedelta

import numpy as np
import polars as pl
import pytest

from forecast_assets.backtest.records import Part
from forecast_assets.core.errors import InputError, LeakageError
from forecast_assets.methods.base import Forecast
from forecast_assets.pipeline.checks import CHECKS
from forecast_assets.pipeline.commands.what_if import with_plan
from forecast_assets.pipeline.ingestion.ingest import ingest
from forecast_assets.pipeline.pending import pending_partitions
from forecast_assets.pipeline.tables.published import Published
from forecast_assets.report.outputs import write_outputs
from forecast_assets_tests.command import command, done
from forecast_assets_tests.products import run, stored, table
from forecast_assets_tests.promotions import ahead, shop, week, write_shop

LIFT = {"methods": ["forecast_assets_tests.promotions.Lift"]}


def newest(ran, method="Lift"):
    backtest = ran.planned.backtest(Part("value"))
    return backtest.forecasts(backtest.plan[-1]).points[method].reshape(4, -1)


def test_a_changed_price_is_forecast_anew(tmp_path):
    def forecasts(sales):
        return newest(run(write_shop(tmp_path, sales, known=["promo", "price"], settings=LIFT), until="forecasts"))

    halved = pl.when(series="item0", time=week(42)).then(pl.col("price") / 2).otherwise("price")
    before, after = forecasts(shop()), forecasts(shop().with_columns(price=halved))
    assert (after / before).ravel().tolist() == [1, 1, 2, 1] + [1] * 12


def test_a_product_keeps_the_plans_that_it_was_given(tmp_path):
    """Week 42's promotion is planned, then taken off the calendar. Week 43's comes with two weeks' notice."""

    def given(weeks, *promotions):
        plan = pl.DataFrame({"time": list(map(week, promotions)), "promo": 1})
        return write_shop(tmp_path, shop(weeks=weeks, ahead=0), plan, known="promo", settings=LIFT)

    served = newest(run(given(40, 41, 42)))
    run(given(41, 41, 43))
    ran = run(product := given(44, 41, 43, 46))
    assert ahead(product, "promo", week(40))[0] == [0, 1, 1, 0]
    assert ahead(product, "promo", week(41))[0] == [1, 0, 1, 0]
    assert ahead(product, "promo")[0] == [0, 0, 1, 0]
    backtest = ran.planned.backtest(Part("value"))
    then = next(fold for fold in backtest.folds if fold.fold.origin.date() == week(40))
    assert np.array_equal(then.points["Lift"], served.ravel())
    assert then.points["Lift"][2] > 1.8 * then.truth[2]


@pytest.fixture
def pinned(tmp_path):
    """A product that serves `Lift`."""
    ran = run(product := write_shop(tmp_path, shop(), known=["promo", "price"], settings=LIFT))
    assert [check.evaluate(product, ran.run.partitions[0]).passed for check in CHECKS["truth"]] == [True] * len(
        CHECKS["truth"]
    )
    done("--project", tmp_path, "pin", "shop", "Lift", "--reason", "It is simple")
    return product


def test_a_changed_plan_is_pending_and_gives_a_new_forecast(pinned):
    before = table(pinned, "forecasts")["forecast"]
    assert pending_partitions(pinned) == []
    sales = shop().with_columns(promo=pl.when(time=week(41)).then(0).otherwise("promo"))
    product = write_shop(pinned.root, sales, known=["promo", "price"], settings=LIFT)
    assert [each.key for each in pending_partitions(product)] == [str(week(39))]
    assert [entry.action for entry in run(product).committed] == ["reissue"]
    assert (table(product, "forecasts")["forecast"] / before).to_list() == pytest.approx([1, 0.5, 1, 1] * 4, rel=0.05)
    assert pending_partitions(product) == []


def test_a_what_if_changes_only_what_it_names_and_stores_nothing(pinned):
    def files():
        return {path: path.read_bytes() for path in stored(pinned.store).rglob("*") if path.is_file()}

    before, served, plan = files(), table(pinned, "forecasts")["forecast"], pinned.root / "idea.csv"
    plan.write_text(f"series,time,promo\nitem1,{week(42)},yes\n,{week(41)},no\n")
    rows = pl.read_csv(done("--project", pinned.root, "predict", "--plan", plan).encode())
    expected = [1, 0.5, 1, 1, 1, 0.5, 2, 1] + [1, 0.5, 1, 1] * 2
    assert (rows["forecast"] / served).to_list() == pytest.approx(expected, rel=0.05)
    assert rows["change"].to_list() == pytest.approx((rows["forecast"] - served).to_list(), abs=1e-3)
    assert files() == before
    for text, message in {
        f"item9,{week(42)},1": "unknown series",
        f"item1,{week(3)},1": "no value for a period",
    }.items():
        plan.write_text(f"series,time,promo\n{text}\n")
        assert message in command("--project", pinned.root, "predict", "--plan", plan).err


def test_a_what_if_for_a_category_moves_only_its_items_that_are_on_sale(tmp_path):
    new = shop(1).tail(2).with_columns(series=pl.lit("new"))
    product = write_shop(tmp_path, pl.concat([shop(), new]), known=["promo", "price"], static="kind")
    ingested, plan = ingest(product), tmp_path / "idea.csv"
    plan.write_text(f"kind,start,end,promo\ntea,{week(40)},{week(42)},1\n")
    rows = with_plan(product, ingested, plan, ingested.manifest.through)[0].whole.stored.covariates
    changed = rows.drop_nulls("known_at").group_by("series").len()
    assert dict(changed.rows()) == {"item0": 3, "item2": 3, "new": 1}
    plan.write_text(f"series,time,price\nitem0,{week(40)},0\n")
    with pytest.raises(InputError, match="column 'price', row 2: 0 is like nothing"):
        with_plan(product, ingested, plan, ingested.manifest.through)


def test_a_what_if_counts_a_dated_price_for_its_days(tmp_path):
    ingested, plan = ingest(product := write_shop(tmp_path, shop(ahead=0), known="price")), tmp_path / "idea.csv"
    plan.write_text(f"series,start,end,price\nitem0,{week(41) + timedelta(3)},{week(41) + timedelta(6)},1.5\n")
    rows = with_plan(product, ingested, plan, ingested.manifest.through)[0].whole.stored.covariates
    assert rows.drop_nulls("known_at").sort("time")["value"].to_list() == pytest.approx([1.8, 2.2])


def test_a_forecast_is_its_baseline_and_its_uplifts_and_noise_is_worth_nothing(tmp_path):
    new = shop(1, weeks=60).tail(4).with_columns(series=pl.lit("new"))
    sales = pl.concat([shop(6, weeks=60), new]).with_columns(noise=np.random.default_rng(1).normal(size=6 * 64 + 4))
    run(product := write_shop(tmp_path, sales, known=["promo", "noise"], static="kind"))
    write_outputs(published := Published(product))
    rows, served = pl.read_csv(product.output / "uplift.csv"), published.table("forecasts")
    assert (rows["baseline"] + rows["uplift"]).to_list() == pytest.approx(served["forecast"].to_list(), abs=0.01)
    assert rows["baseline"][:4].to_list() == pytest.approx([50] * 4, rel=0.1)
    assert rows["uplift_promo"][:4].to_list() == pytest.approx([0, 50, 0, 0], abs=6)
    book = pl.read_excel(product.output / "forecasts.xlsx", sheet_name=["Uplift", "Covariates"])
    assert book["Uplift"].row(0)[1:] == pytest.approx(rows["uplift"][:4].to_list(), abs=0.01)
    saved = dict(book["Covariates"]["Covariate", "Error saved"].rows())
    assert saved["promo"] > 0.7
    assert abs(saved["noise"] or 0) < 0.01
    launch, old = (served.filter(series=name).row(0, named=True) for name in ("new", "item2"))
    assert 50 < launch["forecast"] < 250  # its likes sell 50, 150 and 250
    assert launch["hi_80"] - launch["lo_80"] > 4 * (old["hi_80"] - old["lo_80"])


class Remembers:
    """Keeps the furthest view of a covariate that any origin gave it."""

    seen = {}  # noqa: RUF012

    def __init__(self, group, name):
        self.group, self.name = group, name

    def forecast(self, history, horizon):
        width, rows = history.values.shape[1], getattr(history, self.group)[self.name]
        for series, row in zip(history.ids, rows, strict=True):
            self.seen[series] = max(self.seen.get(series, row), row, key=len)
        later = np.array([np.pad(self.seen[series], (0, horizon))[width : width + horizon] for series in history.ids])
        return Forecast(10 + np.log1p(later))


@pytest.mark.parametrize(("group", "name"), [("past", "visitors"), ("known", "promo")])
def test_a_model_that_reads_a_later_covariate_or_a_later_plan_fails_by_name(tmp_path, monkeypatch, group, name):
    monkeypatch.setattr(Remembers, "seen", {})
    plan = pl.DataFrame({"time": [week(38)] * 2, "promo": [1, 0], "known_at": [week(10), week(37)]})
    peeker = {"use": f"{__name__}.Remembers", "name": "peeker", "params": {"group": group, "name": name}}
    sales, settings = shop(ahead=0).drop("promo"), {"methods": [peeker]}
    with pytest.raises(LeakageError, match=r"^shop \S+: peeker leaks[^;]*$"):
        run(write_shop(tmp_path, sales, plan, known="promo", past="visitors", settings=settings), until="forecasts")
