import json
import shutil
from datetime import UTC, date, datetime, timedelta

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from forecast_assets.core.errors import BusyError
from forecast_assets.pipeline.checks import retention as retention_check
from forecast_assets.pipeline.commands import by_hand
from forecast_assets.pipeline.commands.prediction import predict
from forecast_assets.pipeline.partitions import Partition
from forecast_assets.pipeline.tables.results import fold_forecasts
from forecast_assets.policies.demotions import Scope
from forecast_assets.report.words.status import status_lines, status_of
from forecast_assets.serving.evaluations import Evaluations
from forecast_assets.serving.ledger import Ledger
from forecast_assets.serving.repairs import repair
from forecast_assets.serving.retention import last_verification, prune, verifications
from forecast_assets.store.project import Project
from forecast_assets.store.store import table_key
from forecast_assets_tests import products, servers
from forecast_assets_tests.products import day, stored, table

LATER = timedelta(days=30)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """Six real decisions, three replayed ones before them, and a week of data to spare."""
    root = tmp_path_factory.mktemp("original")
    product = products.write_weather(root, *products.weather(91, stations=2, sharp=lambda _: 0.1))
    products.run(product, day(42), day(77))
    products.run(product, day(21), day(35))
    return product


def copy_of(product, folder):
    return Project(shutil.copytree(product.root, folder)).product(product.name)


@pytest.fixture
def product(original, tmp_path):
    return copy_of(original, tmp_path / "project")


def contents(product):
    paths = (path for path in stored(product.store).rglob("*.*") if not {"retention", "receipts"} & {*path.parts})
    return {path: path.read_bytes() for path in paths}


def prune_later(product, **options):
    return prune(product, **{"dry_run": False, "now": datetime.now(UTC) + LATER, **options})


def test_the_newest_three_evaluations_and_those_behind_the_release_are_kept(product):
    before, evaluations = contents(product), Evaluations(product.store).finished()
    planned = prune_later(product, dry_run=True)
    assert contents(product) == before
    assert prune_later(product).prunable == planned.prunable
    kept = {*evaluations[:3], *table(product, "release")["evaluation"]}
    assert set(Evaluations(product.store).finished()) == kept != set(evaluations)
    gone = before.keys() - contents(product).keys()
    assert {path.relative_to(stored(product.store)).parts[0] for path in gone} == {
        "evaluations",
        "scores",
        "states",
        "plans",
    }
    assert planned.bytes == sum(len(before[path]) for path in gone)
    assert last_verification(product.store).prunable == planned.prunable
    again = prune_later(product)
    assert not again.suspended and not again.prunable


def test_the_fits_of_origins_that_no_kept_backtest_has_are_dropped(tmp_path):
    settings = {"policy": "champion", "horizon": 2, "backtest": {"windows": 1}}
    product = products.write_product(tmp_path, "parts", products.sparse_sales(3), **settings)
    for month in (1, 10, 11, 12):
        products.run(product, date(2023, month, 1))
    before, predicted = set(product.store.keys("forecasts/")), predict(product).forecasts["forecast"]
    prune_later(product)
    gone = before - set(product.store.keys("forecasts/"))
    assert sorted(key.rpartition("/")[2][:6] for key in gone) == ["202208", "202302"]
    assert predict(product).forecasts["forecast"].equals(predicted)


def test_a_recent_approval_keeps_its_evaluation(product):
    by_hand.pin(product, Scope(), "north", "a trial")
    [pinned] = table(product, "release")["evaluation"].unique()
    by_hand.unpin(product, Scope(), "it is over")
    for number in (4, 3, 2):  # newer evaluations of the same partition
        changed = products.write_weather(
            product.root, *products.weather(91, stations=2, sharp=lambda _: 0.1), quantiles=[number / 10]
        )
        products.run(changed, day(84))
    assert f"evaluations/{pinned}" not in prune(product, dry_run=True).prunable
    assert f"evaluations/{pinned}" in prune_later(product, dry_run=True).prunable


def test_runs_replays_and_predictions_are_the_same_after_a_prune(product, tmp_path):
    untouched = copy_of(product, tmp_path / "untouched")
    assert prune_later(product).prunable
    assert_frame_equal(predict(product).forecasts, predict(untouched).forecasts)
    for each in (product, untouched):
        products.run(each)
        products.run(each, day(28), day(35))
        products.run(each, day(49))
        Ledger(each.store, replay=True).rewind(products.utc(2024, 1, 30))
        products.run(each, day(28), day(35))
    for name in ("served", "release", "evidence", "leaderboard", "live_ledger", "replay_served"):
        ours, theirs = (table(each, name).select(pl.exclude("^stood_.*$")) for each in (product, untouched))
        assert_frame_equal(ours, theirs, check_exact=True)
    assert not prune_later(product).suspended


def altered_release(store):
    path = stored(store, table_key("releases", Ledger(store).last().release_id))
    pl.read_parquet(path).with_columns(n=0).write_parquet(path)
    return path


def cut_short(path):
    path.write_bytes(path.read_bytes()[:40])
    return path


def removed(path):
    path.unlink()
    return path


def zeroed(path):
    """The footer stays whole."""
    path.write_bytes(b"PAR1" + bytes(200) + path.read_bytes()[204:])
    return path


def score_file(store):
    return stored(store, table_key("scores", Evaluations(store).latest().scores["value"][-1]))


DAMAGE = {
    "an altered release": altered_release,
    "a release cut short": lambda store: cut_short(
        stored(store, table_key("releases", Ledger(store).last().release_id))
    ),
    "a missing score file": lambda store: removed(score_file(store)),
    "a damaged score file": lambda store: zeroed(score_file(store)),
    "an unreadable log": lambda store: cut_short(stored(store, Ledger(store).key(2))),
    "a hole in the log": lambda store: removed(stored(store, Ledger(store).key(2))),
    "damaged served forecasts": lambda store: zeroed(stored(store, table_key("served", Ledger(store).last().served))),
}


@pytest.mark.parametrize("dry_run", [True, False])
@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_suspends_pruning_and_names_the_path(product, damage, dry_run):
    path = DAMAGE[damage](product.store)
    before = contents(product)
    verification = prune_later(product, dry_run=dry_run)
    assert verification.suspended and not verification.prunable
    assert str(path) in verification.describe()
    assert contents(product) == before
    assert last_verification(product.store) == verification


def test_a_suspension_shows_everywhere_until_a_later_verification_is_clean(product):
    path, project = score_file(product.store), Project(product.root)
    whole = path.read_bytes()
    path.unlink()
    with servers.Receiver() as receiver:
        with project.config_path("weather").open("a") as config:
            config.write(f"webhook: {json.dumps(receiver.webhook)}\n")
        done = servers.cli(product.root, "prune", "--dry-run")
    assert (done.returncode, str(path) in done.stderr) == (1, True)
    assert receiver.events("retention.suspended")[0]["data"]["doubts"] == [
        f"{path} is missing. Run `forecast-assets repair weather`."
    ]

    path.write_bytes(whole)
    assert not retention_check(product, fresh=False).passed
    assert any(
        "release/retention" in line and str(path) in line for line in status_lines(status_of(project, "weather"))
    )
    assert retention_check(product, fresh=True).passed
    assert status_of(project, "weather").failing_checks == {}


def test_the_check_gives_the_verdicts_age_and_verifies_again_after_a_day(product):
    prune(product, dry_run=True, now=datetime.now(UTC) - timedelta(hours=25))
    assert retention_check(product, fresh=False).figures["age_minutes"] == 0
    product.store.delete(verifications(product.store)[-1])
    prune(product, dry_run=True, now=datetime.now(UTC) - timedelta(hours=2))
    assert retention_check(product, fresh=False).figures["age_minutes"] == 120


def test_audit_records_are_kept_for_90_days(product):
    now = datetime.now(UTC)
    for age in (91, 89):
        prune(product, dry_run=True, now=now - timedelta(days=age))
    older, newer = verifications(product.store)
    prune(product, dry_run=False)
    assert (product.store.exists(older), product.store.exists(newer)) == (False, True)


def test_an_unreadable_audit_record_is_a_doubt_until_it_is_dropped(product):
    prune(product, dry_run=True)
    path = cut_short(stored(product.store, verifications(product.store)[-1]))
    assert str(path) in retention_check(product, fresh=False).message
    assert [*repair(product)][-1] == "The store is whole."
    assert retention_check(product, fresh=False).passed


def test_pruning_waits_for_a_run_but_a_dry_run_does_not(product, monkeypatch):
    monkeypatch.setenv("FORECAST_ASSETS_LOCK_WAIT", "0.1")
    with product.store.in_use():
        assert prune_later(product, dry_run=True).prunable
        with pytest.raises(BusyError, match="A run has held"):
            prune_later(product)


def test_running_the_latest_partition_again_brings_back_its_score_file(product):
    removed(score_file(product.store))
    products.run(product, day(77))
    assert not prune(product, dry_run=True).suspended


def test_the_folds_that_no_kept_evaluation_plans_go(tmp_path):
    product = products.write_product(tmp_path, "sales", products.sparse_sales(2, 30), horizon=1)
    products.run(product, date(2023, 1, 1), date(2023, 6, 1))
    newest = Partition.containing(product.config, date(2023, 6, 1))
    before = fold_forecasts(product, newest)
    assert any(key.startswith("folds/") for key in prune_later(product).prunable)
    assert_frame_equal(fold_forecasts(product, newest), before)
    assert products.run(product, date(2023, 2, 1)).outcome == "evaluated"
    assert not prune_later(product).suspended
