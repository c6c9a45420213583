"""Notifications by the Standard Webhooks convention. An event stays in the store until it is delivered or given up.

A failed delivery is logged and never fails a run.
"""

import base64
import hmac
import json
import logging
import os
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any, Literal

import requests
from pydantic import BaseModel
from urllib3.exceptions import InvalidHeader
from urllib3.util import Retry

from forecast_assets.core.errors import BucketError, StoreError
from forecast_assets.core.identity import fingerprint
from forecast_assets.store.project import Product
from forecast_assets.store.store import Store

Event = Literal["release.promoted", "release.demoted", "run.failed", "data.held", "retention.suspended"]
_log = logging.getLogger("forecast_assets")
_PAUSES = (5, 300, 1800, *(hours * 3600 for hours in (2, 5, 10, 14, 20, 24)))  # seconds after each failed attempt
_TIMEOUT = 15
_OUTBOX, _GONE = "outbox/events/", "outbox/gone/"


class Message(BaseModel):
    id: str
    event: Event
    body: str
    created: datetime
    due: datetime
    attempts: int = 0
    asked_to_wait: bool = False  # by the receiver, which then gets no other event either until this one is due

    @property
    def key(self) -> str:
        return f"{_OUTBOX}{self.created:%Y%m%dT%H%M%S%f}-{self.id}.json"


def _gone_key(url: str) -> str:
    return f"{_GONE}{fingerprint(url)}.json"


def _is_gone(store: Store, url: str) -> bool:
    with suppress(BucketError):
        return store.exists(_gone_key(url))
    return False


def notify(product: Product, event: Event, data: dict[str, Any]) -> None:
    if product.config.webhook is None:
        return
    now = datetime.now(UTC)
    payload = {"type": event, "timestamp": now.isoformat(), "data": {"product": product.name, **data}}
    body = json.dumps(payload, default=str)
    message = Message(id=f"msg_{fingerprint(payload)}", event=event, body=body, created=now, due=now)
    with suppress(StoreError, BucketError):  # a full disk or a bucket that is down can be the very news
        product.store.put_record(message.key, message)
        if _must_wait(_waiting(product), now):
            return
    _attempt(product, message, now)


def _waiting(product: Product) -> list[Message]:
    found = []
    for key in product.store.keys(_OUTBOX) if product.config.webhook else ():
        with suppress(StoreError):  # another process has just delivered it
            found.append(product.store.record(key, Message))
    return found


def _must_wait(waiting: list[Message], now: datetime) -> bool:
    return any(each.asked_to_wait and each.due > now for each in waiting)


def deliver_due(product: Product, now: datetime | None = None) -> None:
    """Try the waiting events again, oldest first, until one fails."""
    now, waiting = now or datetime.now(UTC), _waiting(product)
    for message in () if _must_wait(waiting, now) else waiting:
        if message.due <= now and not _attempt(product, message, now):
            return


def _post(url: str, secret: str, message: Message) -> requests.Response:
    stamp, key = str(int(time.time())), base64.b64decode(secret.removeprefix("whsec_") + "==")
    signature = hmac.digest(key, f"{message.id}.{stamp}.{message.body}".encode(), "sha256")
    headers = {
        "content-type": "application/json",
        "webhook-id": message.id,
        "webhook-timestamp": stamp,
        "webhook-signature": f"v1,{base64.b64encode(signature).decode()}",
    }
    # The answer's body is not read: it could be endless.
    with requests.post(url, message.body, headers=headers, timeout=_TIMEOUT, allow_redirects=False, stream=True) as got:
        return got


def _attempt(product: Product, message: Message, now: datetime) -> bool:
    """Whether the event is done with. If not, it is stored with the time of its next attempt."""
    store, webhook, failure, wait = product.store, product.config.webhook, "", 0.0
    assert webhook is not None
    with suppress(StoreError, BucketError):
        if _is_gone(store, webhook.url):
            _log.warning("The %s webhook was dropped: its address has answered 410. Set another.", message.event)
        elif not (secret := os.environ.get(webhook.secret_env)):
            failure = f"{webhook.secret_env} is not set"
        else:
            try:
                answer = _post(webhook.url, secret, message)
            except requests.RequestException as error:
                failure = type(error).__name__  # its text would repeat the URL, which can hold a token
            except ValueError:
                failure = f"{webhook.secret_env} does not hold a base64 key"
            else:
                if answer.status_code == requests.codes.gone:
                    store.put_record(_gone_key(webhook.url), message)
                    return _attempt(product, message, now)
                failure = "" if 200 <= answer.status_code < 300 else f"status {answer.status_code}"
                with suppress(InvalidHeader, ValueError, OverflowError):
                    wait = Retry().parse_retry_after(answer.headers.get("retry-after", "0"))
        if failure:
            again = message.attempts < len(_PAUSES)
            outlook = "It will be tried again" if again else "It is given up"
            _log.warning("The %s webhook failed: %s. %s.", message.event, failure, outlook)
            if again:
                due = now + timedelta(seconds=min(max(_PAUSES[message.attempts], wait), _PAUSES[-1]))
                update = {"due": due, "attempts": message.attempts + 1, "asked_to_wait": wait > 0}
                store.put_record(message.key, message.model_copy(update=update))
                return False
        store.delete(message.key)
    return True
