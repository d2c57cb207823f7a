"""What is sent, and what is made of the answer. Nothing here does any I/O on the network."""

import base64
import json
import os
import pathlib
import random
import secrets
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, TypedDict
from urllib.parse import quote

import httpx

from . import errors
from .types import Problem, Run, Status, Verdict

# How long the gateway may hold a request: less than most proxies allow.
LONG_POLL = 30
# How long a gateway may be away while a run is under way.
_OUTAGE = 120
_ATTEMPTS = 6
_MAX_RETRY_AFTER = 60

_REFUSALS: dict[int, type[errors.APIError]] = {
    **dict.fromkeys((400, 413, 422), errors.InvalidRequestError),
    401: errors.AuthenticationError,
    **dict.fromkeys((402, 403), errors.ForbiddenError),
    404: errors.NotFoundError,
    409: errors.ConflictError,
    429: errors.RateLimitError,
    **dict.fromkeys(range(500, 600), errors.ServerError),
}


class InvokeOptions(TypedDict, total=False):
    files: Mapping[str, bytes | os.PathLike[str]]
    """By their names under the agent's /run/in: the content, or a Path to read."""
    metadata: Mapping[str, str]
    """Your own labels, to find the run by. The agent does not see them."""
    timeout: float
    """In seconds. It counts only if it is shorter than the listing's."""
    session: str
    """Makes the run the next turn of the session with this name."""
    user: str
    """Your own name for the end user whose credentials and sessions the run gets."""
    vouch: list[str]
    """What you vouch for, in place of the input's words."""
    webhook_url: str
    idempotency_key: str
    """Every invoke with this key is the same run. It defaults to a random one."""


class ForUser(TypedDict, total=False):
    user: str
    """Your own name for the end user to act for. Leave it out to act for yourself."""


class RunFilter(TypedDict, total=False):
    listing: str
    version: str
    status: Status
    verdict: Verdict
    user: str
    metadata: Mapping[str, str]
    idempotency_key: str
    since: datetime
    until: datetime


@dataclass
class Request:
    method: str
    path: str
    query: Mapping[str, Any] = field(default_factory=dict)
    body: bytes | None = None
    idempotency_key: str | None = None
    once: bool = False
    """A second delivery would have a second effect."""
    under_way: bool = False
    """A run goes on whether or not this is answered."""


def path(*segments: str) -> str:
    for segment in segments:
        if segment in ("", ".", ".."):
            raise ValueError(f"{segment!r} is not a name or an id")
    return "/v1/" + "/".join(quote(segment, safe="") for segment in segments)


def listing_path(listing: str, *rest: str) -> str:
    publisher, qualified, name = listing.rpartition("/")
    return path("listings", publisher if qualified else "-", name, *rest)


def encode(body: object) -> bytes:
    text = json.dumps(body, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
    return text.encode(errors="backslashreplace")


def _keeping_user(fields: Mapping[str, Any]) -> Mapping[str, Any]:
    """Have the gateway refuse user=None, which if it were dropped would act for the tenant."""
    return {**fields, "user": ""} if fields.get("user", "") is None else fields


def invocation(listing: str, input: object, options: InvokeOptions, **more: object) -> Request:
    body: dict[str, Any] = {**_keeping_user(options), **more}
    body["input"] = {} if input is None else input
    key = body.pop("idempotency_key", None) or secrets.token_urlsafe(18)
    body["metadata"] = dict(options.get("metadata") or {})
    files = options.get("files") or {}
    body["files"] = [{"name": name, "data": _base64(file)} for name, file in files.items()]
    return Request("POST", listing_path(listing, "invoke"), {}, encode(body), key)


def _base64(file: bytes | os.PathLike[str]) -> str:
    if isinstance(file, str):
        raise TypeError("a file is bytes or a Path: a str could be either")
    content = pathlib.Path(file).read_bytes() if isinstance(file, os.PathLike) else file
    return base64.b64encode(content).decode()


def run_query(filter: RunFilter) -> dict[str, Any]:
    query: dict[str, Any] = {
        name: value.astimezone().isoformat() if isinstance(value, datetime) else value
        for name, value in filter.items()
    }
    query["metadata"] = [f"{key}={value}" for key, value in (filter.get("metadata") or {}).items()]
    return query


def has_ended(run: Run) -> bool:
    return run["status"] not in ("queued", "running")


def result_of(run: Run) -> Any:
    """Return the result of a run that succeeded. Any other that has ended is a RunError."""
    if not has_ended(run):
        raise errors.SoukError(f"run {run['run']} is still {run['status']}")
    if run["status"] != "succeeded" or run.get("redacted") or "result" in run.get("erased", ()):
        raise errors.RunError(run)
    return run["result"]


class Gateway:
    """Where requests go, and as whom."""

    def __init__(self, url: str | None, token: str | None) -> None:
        self.url = (url or os.environ.get("SOUK_URL", "")).strip().rstrip("/")
        self._token = (token or os.environ.get("SOUK_TOKEN", "")).strip()
        if not self.url.startswith(("http://", "https://")):
            raise errors.SoukError("give url, or set SOUK_URL, with http:// or https://")
        if not (self._token and self._token.isascii() and self._token.isprintable()):
            raise errors.SoukError("give token, or set SOUK_TOKEN, to an API key")

    def arguments(self, request: Request, events: bool) -> dict[str, Any]:
        """Those of httpx's build_request."""
        headers = {
            "Authorization": f"Bearer {self._token}",
            "User-Agent": "souk-python",
            "Accept": "text/event-stream" if events else "application/json",
            "Content-Type": request.body and "application/json",
            "Idempotency-Key": request.idempotency_key,
        }
        query = _keeping_user(request.query)
        return {
            "method": request.method,
            "url": self.url + request.path,
            "params": {name: value for name, value in query.items() if value is not None},
            "headers": {name: value for name, value in headers.items() if value},
            "content": request.body,
            # A stream has a keep-alive every ten seconds.
            "timeout": httpx.Timeout(45 if events else 3 * LONG_POLL, connect=10, pool=None),
        }


def decode(response: httpx.Response) -> Any:
    try:
        return response.json() if response.content else None
    except ValueError:
        raise errors.SoukError(f"{response.url.host} did not answer as a gateway does") from None


def refusal(response: httpx.Response) -> errors.APIError:
    status, wait = response.status_code, response.headers.get("Retry-After", "")
    # A proxy may answer, or something that is not Souk.
    title = f"{response.url.host} answered with HTTP {status}"
    problem: Problem = {"title": title, "status": status, "code": ""}
    if response.headers.get("Content-Type") == "application/problem+json":
        problem.update(decode(response))
    return _REFUSALS.get(status, errors.APIError)(problem, int(wait) if wait.isdecimal() else 0)


class Retries:
    """The tries of one request."""

    def __init__(self, request: Request, max_attempts: int | None) -> None:
        self._request, self._patient = request, max_attempts is None
        self._left, self._backoff, self._until = max_attempts or _ATTEMPTS, 0.2, 0.0

    def pause(self, failure: errors.APIError | httpx.RequestError) -> float:
        """Return how long to wait before the next, or raise if none is safe or can help."""
        error: errors.SoukError
        if isinstance(failure, errors.APIError):
            error, at_least = failure, failure.retry_after
            passing = failure.status in (429, 502, 503, 504) and at_least <= _MAX_RETRY_AFTER
            unsent, cut_off = failure.status == 429, failure.status in (502, 504)
        else:
            error, at_least = errors.NetworkError(f"{failure.request.url.host}: {failure!r}"), 0
            error.__cause__, passing = failure, not isinstance(failure, httpx.LocalProtocolError)
            unsent = isinstance(failure, httpx.ConnectError | httpx.ConnectTimeout)
            cut_off = not unsent
        under_way = self._request.under_way or (cut_off and self._request.idempotency_key)
        if self._patient and under_way and not self._until:
            self._until = time.monotonic() + _OUTAGE
        self._left -= 1
        spent = self._left <= 0 and time.monotonic() >= self._until
        if spent or not passing or (self._request.once and not unsent):
            raise error
        pause, self._backoff = self._backoff * random.uniform(0.5, 1), min(2 * self._backoff, 5)
        return at_least + pause
