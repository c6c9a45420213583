"""Signatures are verified by the standardwebhooks package, in the receiver."""

import pytest

from forecast_assets.core.config import ProductConfig
from forecast_assets.serving import webhooks
from forecast_assets.serving.ledger import Ledger
from forecast_assets.serving.webhooks import notify
from forecast_assets_tests import products
from forecast_assets_tests.servers import SECRET, SECRET_VARIABLE, Receiver, free_port


@pytest.fixture(autouse=True)
def secret_and_no_pauses(monkeypatch):
    monkeypatch.setenv(SECRET_VARIABLE, SECRET)
    monkeypatch.setattr(webhooks, "_PAUSES", (0,) * len(webhooks._PAUSES))


def send(webhook):
    config = ProductConfig(name="sales", frequency="month", observations={"path": "sales.csv"}, webhook=webhook)
    return notify(config, "run.failed", {"reason": "Größe → 東京"})


def test_a_refused_event_is_sent_again_under_the_same_id():
    with Receiver(503) as receiver:
        assert send(receiver.webhook)
    assert [event["data"] for event in receiver.events()] == [{"product": "sales", "reason": "Größe → 東京"}] * 2
    assert len({request["headers"]["webhook-id"] for request in receiver.requests}) == 1


@pytest.mark.parametrize("status", [500, 307])
def test_attempts_are_bounded_and_a_redirect_is_not_followed(status, caplog):
    with Receiver(*[status] * 9) as receiver:
        assert not send(receiver.webhook)
    assert len(receiver.requests) == 3
    assert f"status {status}" in caplog.text


def test_another_secret_does_not_verify(monkeypatch):
    monkeypatch.setenv(SECRET_VARIABLE, "another secret")
    with Receiver() as receiver:
        send(receiver.webhook)
    assert [request["event"] for request in receiver.requests] == [None]


def test_nothing_is_sent_unsigned(monkeypatch, caplog):
    monkeypatch.delenv(SECRET_VARIABLE)
    with Receiver() as receiver:
        assert not send(receiver.webhook)
    assert not receiver.requests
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
