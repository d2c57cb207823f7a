"""Standard Webhooks signatures."""

import base64
import hmac
import json
import time
from collections.abc import Mapping

from .errors import WebhookError
from .types import WebhookEvent

_TOLERANCE = 300


def verify_webhook(secret: str, headers: Mapping[str, str], body: bytes) -> WebhookEvent:
    """Return the event of a delivery, or raise WebhookError. The body is the exact bytes.

    A delivery may be repeated, with the same webhook-id header.
    """
    key = base64.b64decode(secret.strip().removeprefix("whsec_"), validate=True)
    if not key:
        raise ValueError('the webhook secret must be "whsec_" and a key in base64')
    given = {name.lower(): value for name, value in headers.items()}
    delivery, timestamp = given.get("webhook-id", ""), given.get("webhook-timestamp", "")
    if not (delivery and timestamp.isdecimal() and len(timestamp) < 20):
        raise WebhookError("it has no webhook-id or webhook-timestamp")
    if abs(time.time() - int(timestamp)) > _TOLERANCE:
        raise WebhookError("its time is more than five minutes from this clock's")
    signed = f"{delivery}.{timestamp}.".encode(errors="replace") + body
    wanted = b"v1," + base64.b64encode(hmac.digest(key, signed, "sha256"))
    # There are several while a secret is being rotated.
    signatures = given.get("webhook-signature", "").encode(errors="replace").split()
    if not any(hmac.compare_digest(signature, wanted) for signature in signatures):
        raise WebhookError("no signature matches")
    event: WebhookEvent = json.loads(body)
    return event
