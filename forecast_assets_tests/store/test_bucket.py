"""A store's keys, leases and receipts on a real S3-compatible server, also behind a faulty network."""

import socket
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from uuid import uuid4

import polars as pl
import pytest

from forecast_assets.core.addresses import Address, address_of
from forecast_assets.core.errors import BucketError, BusyError, InputError, StoreError
from forecast_assets.store import leases, s3
from forecast_assets.store.store import Format, Store
from forecast_assets_tests import buckets, servers


@pytest.fixture
def place(port):
    return Address(buckets.BUCKET, f"{uuid4().hex}/a prefix%20é")


def test_tables_are_read_alone_together_and_by_their_labels(place, port):
    store, schema = Store(place), pl.Schema({"number": pl.Int64, "other": pl.Float64})
    labels = {"long": "x" * 100_000}
    store.put("b/1.parquet", pl.DataFrame({"number": [1, -1]}), labels)
    store.put("b/2/x.parquet", pl.DataFrame({"other": [0.5], "number": [2]}))
    keys = ["b/1.parquet", "b/2/x.parquet"]
    with store.locked(), store.in_use():
        store.put_record("bb.json", Format(version=1))
        assert store.keys() == store.keys("b") == [*keys, "bb.json"]
    assert store.labels(keys[0])["long"] == labels["long"]
    assert store.stack(keys, schema, pl.col("number") > 0).rows() == [(1, None), (2, 0.5)]
    assert (store.stack([], schema).schema, [each.height for each in store.read_all(keys)]) == (schema, [2, 1])
    scanned = store.scan(keys[0])
    store.delete(keys[0])
    assert (scanned.collect().height, store.keys("b/"), store.damaged([], quickly=False)) == (2, keys[1:], [])
    with pytest.raises(StoreError, match=f"{place}/b/1.parquet is missing"):
        store.read_all(keys)
    buckets.client(port).put((place / keys[1]).key, b"")
    with pytest.raises(StoreError, match=r"x.parquet is damaged"):
        store.labels(keys[1])


def test_a_table_that_is_scanned_for_each_shard_is_fetched_once_for_each_version(place, tmp_path, monkeypatch):
    store, fetched, download = Store(place, tmp_path), [], s3.Objects.download
    monkeypatch.setattr(s3.Objects, "download", lambda *given: fetched.append(given[1]) or download(*given))
    scans = []
    for number in range(3):
        Store(place).put("panel/truth.parquet", pl.DataFrame({"number": [number]}))
        scans += [store.scan("panel/truth.parquet") for _ in range(2)]
        assert scans[-1].collect().item() == number
    assert (len(fetched), sum(path.is_file() for path in tmp_path.rglob("*"))) == (3, 2)


def test_of_writers_at_once_one_creates_a_key_and_none_makes_another_look_damaged(place):
    def write(number):
        store, record = Store(place), Format(version=number)
        store.put_record("outbox/replaced.json", record)
        store.delete("outbox/deleted.json") if number % 2 else store.put_record("outbox/deleted.json", record)
        return store.create("ledger/000001.json", record)

    with ThreadPoolExecutor(8) as threads:
        made = list(threads.map(write, range(8)))
    assert [number for number in range(8) if made[number]] == [
        Store(place).record("ledger/000001.json", Format).version
    ]
    assert Store(place).damaged([], quickly=False) == []


def test_a_commit_whose_answer_is_lost_is_known_to_be_ones_own(place, port, monkeypatch):
    puts = []

    def lose_an_answer(request, forward):
        answer = forward()
        if request.command == "PUT" and request.path.endswith("000001.json"):
            puts.append(answer[0])
            return (503, [], b"") if len(puts) == 1 else answer
        return answer

    with buckets.Gateway(port, lose_an_answer) as gateway:
        buckets.point_at(monkeypatch, gateway.server_port)
        made = [Store(place).create("ledger/000001.json", Format(version=1)) for _ in range(2)]
    assert (made, puts) == ([True, False], [200, 412, 412])


@pytest.mark.parametrize("condition", ["if-none-match", "if-match"])
def test_a_server_that_ignores_a_condition_is_refused_before_anything_is_stored(place, port, monkeypatch, condition):
    def ignore_it(request, forward):
        return (200, [("etag", '"1"')], b"") if condition in request.headers else forward()

    with buckets.Gateway(port, ignore_it) as gateway:
        buckets.point_at(monkeypatch, gateway.server_port)
        with pytest.raises(BucketError, match="its server ignores conditional writes"):
            Store(place).prepare()
        assert Store(place).keys() == []


def test_a_lease_stands_while_it_is_renewed_and_runs_keep_only_pruning_out(place, monkeypatch):
    monkeypatch.setattr(leases, "LEASE_SECONDS", 2)
    monkeypatch.setenv("FORECAST_ASSETS_LOCK_WAIT", "0")
    one, other = Store(place), Store(place)
    with one.in_use(), other.in_use(), one.locked():
        with one.locked():
            time.sleep(3.1)
        for turn in (other.locked(), other.in_use(alone=True)):
            with pytest.raises(BusyError, match=f"Another process has held {place}"), turn:
                pass
    with other.in_use(alone=True), other.locked(), pytest.raises(BusyError), one.in_use():
        pass


def test_a_process_that_stalls_under_the_lock_changes_nothing_once_another_has_had_it(place, monkeypatch):
    monkeypatch.setattr(leases, "LEASE_SECONDS", 0)
    monkeypatch.setattr(leases._Lease, "keep_until", lambda *_: None)
    slow, other, confirm = Store(place), Store(place), leases.Leases.confirm

    def stall_after_confirming(self):
        confirm(self)
        monkeypatch.setattr(leases.Leases, "confirm", confirm)
        with other.locked():
            other.put_record("inputs/manifest.json", Format(version=2))

    with slow.locked():
        slow.put_record("inputs/manifest.json", Format(version=0))
        monkeypatch.setattr(leases.Leases, "confirm", stall_after_confirming)
        for change in (
            lambda: slow.put_record("inputs/manifest.json", Format(version=1)),
            lambda: slow.create("ledger/000001.json", Format(version=1)),
            lambda: slow.delete("inputs/manifest.json"),
        ):
            with pytest.raises(BusyError, match="another has taken over"):
                change()
    assert (other.keys(), other.record("inputs/manifest.json", Format).version) == (["inputs/manifest.json"], 2)


def failure_of(place):
    """The message, once it is known that no key is in it or in any error behind it."""
    with pytest.raises(BucketError) as caught:
        Store(place)
    told = "".join(traceback.format_exception(caught.value))
    assert (buckets.KEY_ID in told, buckets.SECRET_KEY in told, caught.value.__context__) == (False, False, None)
    return str(caught.value)


def test_a_server_that_is_silent_refuses_or_lacks_the_bucket_gives_one_message(place, port, monkeypatch):
    assert "answered 404 NoSuchBucket. Check the bucket's name" in failure_of(Address("absent", "sales"))
    quoting = f"<Error><Code>InvalidAccessKeyId</Code><AWSAccessKeyId>{buckets.KEY_ID}</AWSAccessKeyId></Error>"
    with buckets.Gateway(port, lambda *_: (403, [], quoting.encode())) as gateway:
        buckets.point_at(monkeypatch, gateway.server_port)
        assert failure_of(place) == f"{place} answered 403 InvalidAccessKeyId. Check the keys and their rights."
    monkeypatch.setattr(s3, "_SILENCE", timedelta(seconds=0.2))
    with socket.create_server(("127.0.0.1", 0)) as silent:
        buckets.point_at(monkeypatch, silent.getsockname()[1])
        assert failure_of(place).startswith(f"{place} cannot be reached.")


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        ("AWS_SECRET_ACCESS_KEY", "", "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"),
        ("AWS_ACCESS_KEY_ID", f"{buckets.KEY_ID}\n", "AWS_ACCESS_KEY_ID has a line break"),
        ("AWS_ENDPOINT_URL", f"http://{buckets.KEY_ID}:x@127.0.0.1:1", "AWS_ENDPOINT_URL must be a URL"),
    ],
)
def test_without_sound_settings_no_client_is_made(name, value, words, monkeypatch):
    monkeypatch.setattr(s3, "_client", lambda *_: pytest.fail("It would have looked for keys elsewhere."))
    buckets.point_at(monkeypatch, servers.free_port())
    monkeypatch.setenv(name, value)
    assert words in failure_of(Address(buckets.BUCKET))


def test_an_address_with_keys_in_it_is_refused_without_being_repeated():
    assert (address_of("S3://a-b//c/"), address_of("data/s3:/a")) == (Address("a-b", "c"), None)
    with pytest.raises(InputError, match="s3://bucket/prefix") as caught:
        address_of(f"s3://{buckets.KEY_ID}:{buckets.SECRET_KEY}@forecasts/x")
    assert buckets.KEY_ID not in str(caught.value)
