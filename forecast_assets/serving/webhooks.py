"""Notifications, signed by the Standard Webhooks convention. A failed delivery is logged and never fails a run."""

import base64
import hmac
import json
import logging
import os
import time
from datetime import UTC, datetime
from typing import Any, Literal

from forecast_assets.core.config import ProductConfig
from forecast_assets.core.identity import fingerprint

Event = Literal["release.promoted", "release.demoted", "run.failed", "data.held", "retention.suspended"]
_log = logging.getLogger("forecast_assets")
_PAUSES = (0.0, 0.5, 2.0)  # seconds before each attempt
_TIMEOUT = 5


def _signature(secret: str, message: str) -> str:
    """A `whsec_` secret is base64, as the convention has it. Any other is used as it is."""
    key = base64.b64decode(secret.removeprefix("whsec_") + "==") if secret.startswith("whsec_") else secret.encode()
    return "v1," + base64.b64encode(hmac.digest(key, message.encode(), "sha256")).decode()


def notify(config: ProductConfig, event: Event, data: dict[str, Any]) -> bool:
    """Whether the event was delivered."""
    if config.webhook is None:
        return False
    import requests

    if not (secret := os.environ.get(config.webhook.secret_env)):
        _log.warning("The %s webhook was not sent: %s is not set.", event, config.webhook.secret_env)
        return False
    payload = {"type": event, "timestamp": datetime.now(UTC).isoformat(), "data": {"product": config.name, **data}}
    body, message_id, failure = json.dumps(payload, default=str), f"msg_{fingerprint(payload)}", ""
    for pause in _PAUSES:
        time.sleep(pause)
        stamp = str(int(time.time()))
        try:
            headers = {
                "content-type": "application/json",
                "webhook-id": message_id,
                "webhook-timestamp": stamp,
                "webhook-signature": _signature(secret, f"{message_id}.{stamp}.{body}"),
            }
            answer = requests.post(config.webhook.url, body, headers=headers, timeout=_TIMEOUT, allow_redirects=False)
        except (requests.RequestException, ValueError) as error:
            failure = type(error).__name__  # its text would repeat the URL, which can hold a token
            continue
        if 200 <= answer.status_code < 300:
            return True
        failure = f"status {answer.status_code}"
    _log.warning("The %s webhook failed after %d attempts: %s.", event, len(_PAUSES), failure)
    return False
