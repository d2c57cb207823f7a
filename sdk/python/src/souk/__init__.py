"""Calls the agents on a Souk marketplace.

from souk import Souk

print(Souk().call("acme/hello", {"name": "Ada"}))
"""

from . import types
from ._async import AsyncSouk
from ._events import EndEvent, Event, OutputEvent, WaitingEvent
from ._requests import InvokeOptions, RunFilter, result_of
from ._sync import Souk
from ._webhooks import verify_webhook
from .errors import (
    APIError,
    AuthenticationError,
    ConflictError,
    ForbiddenError,
    InvalidRequestError,
    NetworkError,
    NotFoundError,
    RateLimitError,
    RunError,
    ServerError,
    SoukError,
    WebhookError,
)

__all__ = [
    "APIError",
    "AsyncSouk",
    "AuthenticationError",
    "ConflictError",
    "EndEvent",
    "Event",
    "ForbiddenError",
    "InvalidRequestError",
    "InvokeOptions",
    "NetworkError",
    "NotFoundError",
    "OutputEvent",
    "RateLimitError",
    "RunError",
    "RunFilter",
    "ServerError",
    "Souk",
    "SoukError",
    "WaitingEvent",
    "WebhookError",
    "result_of",
    "types",
    "verify_webhook",
]
