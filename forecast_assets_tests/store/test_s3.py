"""What the client of a bucket makes of bad settings and odd answers. These need no real server."""

import socket
import traceback
from datetime import timedelta

import pytest

from forecast_assets.core.addresses import Address, address_of
from forecast_assets.core.errors import BucketError, InputError
from forecast_assets.store import s3
from forecast_assets.store.store import Store
from forecast_assets_tests import buckets, servers


def failure_of(place):
    """The message, once it is known that no key is in it or in any error behind it."""
    with pytest.raises(BucketError) as caught:
        Store(place)
    told = "".join(traceback.format_exception(caught.value))
    assert (buckets.KEY_ID in told, buckets.SECRET_KEY in told, caught.value.__context__) == (False, False, None)
    return str(caught.value)


def test_a_server_that_is_silent_or_refuses_gives_one_message(monkeypatch):
    place = Address(buckets.BUCKET, "sales")
    quoting = f"<Error><Code>InvalidAccessKeyId</Code><AWSAccessKeyId>{buckets.KEY_ID}</AWSAccessKeyId></Error>"
    with buckets.Gateway(None, lambda *_: (403, [], quoting.encode())) as gateway:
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


def test_the_marker_of_a_folder_that_is_named_like_a_file_is_no_file(monkeypatch):
    """Spark writes such folders, and Amazon's S3 lists their markers."""
    sizes = {"sales.parquet/": 0, "sales.parquet/part-0.parquet": 9, "sales.parquet/part-1.parquet": 0}
    listing = "".join(
        f"<Contents><Key>{key}</Key><Size>{size}</Size><LastModified>2024-01-01T00:00:00Z</LastModified></Contents>"
        for key, size in sizes.items()
    )
    with buckets.Gateway(
        None, lambda *_: (200, [], f"<ListBucketResult>{listing}</ListBucketResult>".encode())
    ) as mock:
        buckets.point_at(monkeypatch, mock.server_port)
        assert list(s3.Objects(Address(buckets.BUCKET)).under("sales.parquet")) == list(sizes)[1:]
