"""Signatures are verified by the standardwebhooks package, in the receiver."""

from datetime import UTC, datetime, timedelta

import pytest

from forecast_assets.core.config import ProductConfig
from forecast_assets.serving.ledger import Ledger
from forecast_assets.serving.webhooks import deliver_due, notify
from forecast_assets.store.project import Product
from forecast_assets_tests import products
from forecast_assets_tests.servers import SECRET, SECRET_VARIABLE, Receiver, free_port


@pytest.fixture(autouse=True)
def secret(monkeypatch):
    monkeypatch.setenv(SECRET_VARIABLE, SECRET)


@pytest.fixture
def send(tmp_path):
    def send(webhook):
        config = ProductConfig(name="sales", frequency="month", observations={"path": "sales.csv"}, webhook=webhook)
        notify(product := Product(config, tmp_path), "run.failed", {"reason": "Größe → 東京"})
        return product

    return send


def later(**span):
    return datetime.now(UTC) + timedelta(**span)


def test_a_refused_event_is_sent_again_under_the_same_id_when_the_receiver_asks(send):
    with Receiver(503) as receiver:
        product = send(receiver.webhook)
        deliver_due(product, later(seconds=590))
        assert len(receiver.requests) == 1
        for _ in range(2):
            deliver_due(product, later(seconds=610))
    assert [event["data"] for event in receiver.events()] == [{"product": "sales", "reason": "Größe → 東京"}] * 2
    assert len({request["headers"]["webhook-id"] for request in receiver.requests}) == 1


def test_a_receiver_that_asks_for_a_pause_gets_no_new_event_in_it_and_a_start_over_loses_none(send):
    with Receiver(429) as receiver:
        send(receiver.webhook)
        deliver_due(product := send(receiver.webhook), later(seconds=590))
        assert len(receiver.requests) == 1
        product.store.clear(into="set_aside/1")
        deliver_due(product, later(seconds=610))
    first, again, second = (request["headers"]["webhook-id"] for request in receiver.requests)
    assert first == again != second


@pytest.mark.parametrize("status", [500, 307])
def test_attempts_go_on_for_three_days_and_a_redirect_is_not_followed(status, send, caplog):
    with Receiver(*[status] * 20) as receiver:
        product, sent = send(receiver.webhook), []
        for hours in range(1, 100):
            deliver_due(product, later(hours=hours))
            sent.append(len(receiver.requests))
    assert (sent[70], sent[-1]) == (9, 10)
    assert f"status {status}. It is given up" in caplog.text


def test_an_address_that_is_gone_gets_nothing_more(send):
    with Receiver(410) as receiver:
        send(receiver.webhook)
        deliver_due(send(receiver.webhook), later(days=1))
    assert len(receiver.requests) == 1


@pytest.mark.parametrize(("secret", "verifies"), [(SECRET.removeprefix("whsec_"), True), ("YW5vdGhlcg==", False)])
def test_a_secret_needs_no_prefix(secret, verifies, send, monkeypatch):
    monkeypatch.setenv(SECRET_VARIABLE, secret)
    with Receiver() as receiver:
        send(receiver.webhook)
    assert [request["event"] is not None for request in receiver.requests] == [verifies]


def test_an_event_waits_for_the_secret(send, monkeypatch, caplog):
    monkeypatch.delenv(SECRET_VARIABLE)
    with Receiver() as receiver:
        product = send(receiver.webhook)
        assert not receiver.requests
        monkeypatch.setenv(SECRET_VARIABLE, SECRET)
        deliver_due(product, later(minutes=1))
    assert len(receiver.events()) == 1
    assert f"{SECRET_VARIABLE} is not set" in caplog.text


def test_a_receiver_that_is_down_fails_no_run_and_its_url_is_not_logged(tmp_path, caplog):
    webhook = {"url": f"http://127.0.0.1:{free_port()}/token-in-the-path", "secret_env": SECRET_VARIABLE}
    product = products.write_weather(tmp_path, *products.weather(35), webhook=webhook)
    products.run(product)
    assert Ledger(product.store).approvals()
    assert "release.promoted webhook failed" in caplog.text
    assert "token-in-the-path" not in caplog.text


def test_a_promotion_is_announced_once_and_a_replay_not_at_all(tmp_path):
    with Receiver() as receiver:
        product = products.write_weather(tmp_path, *products.weather(42), webhook=receiver.webhook)
        for days in ((), (), (products.day(28),)):
            products.run(product, *days)
    [event] = receiver.events()
    assert (event["type"], event["data"]["release_id"]) == ("release.promoted", Ledger(product.store).last().release_id)
    assert Ledger(product.store, replay=True).entries()
