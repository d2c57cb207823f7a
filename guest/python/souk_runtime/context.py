"""What a handler is told about its run, and its way to the broker."""

import json
import os
import socket
import threading
import time
from typing import Any
from urllib.parse import quote

from . import events
from .result import encode


class ToolError(Exception):
    """A tool call or a question that the broker refused, or a call that the tool failed."""

    def __init__(self, tool: str, status: int, body: Any) -> None:
        problem = body if isinstance(body, dict) else {}
        self.tool = tool
        self.status = status
        self.body = body
        self.reason: str = problem.get("reason", "")
        detail = problem.get("detail", body)
        super().__init__(f"{tool}: {status} {self.reason}".strip() + f": {detail}")


class Clock:
    """The run's time. It stands still while the run is suspended, and while this is entered."""

    def __init__(self, deadline: float) -> None:
        self._due = time.monotonic() + deadline - time.time()
        self._lock = threading.Lock()
        self._asking = 0
        self._paused_at = 0.0

    def remaining(self) -> float:
        with self._lock:
            return self._due - (self._paused_at if self._asking else time.monotonic())

    def __enter__(self) -> None:
        with self._lock:
            if not self._asking:
                self._paused_at = time.monotonic()
            self._asking += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._asking -= 1
            if not self._asking:
                self._due += time.monotonic() - self._paused_at


class Context:
    ToolError = ToolError

    def __init__(self, task: dict[str, Any]) -> None:
        self.run_id: str = task["run"]
        self.listing: str = task["listing"]
        self.version: str = task["version"]
        self.publisher: str = task["publisher"]
        self.tenant: str = task["tenant"]
        self.session: str | None = task.get("session")
        """The name of the session that this run is a turn of."""
        self._clock = Clock(task["deadline_ms"] / 1000)

    @property
    def deadline(self) -> float:
        """When the host ends the run, on the scale of time.time(). It moves as the run waits."""
        return time.time() + self._clock.remaining()

    def remaining(self) -> float:
        """Seconds until the deadline."""
        return max(0.0, self._clock.remaining())

    def emit(self, value: object) -> None:
        """Send a value, as JSON, to whoever follows the run."""
        events.emit(value)

    def call_tool(self, name: str, args: dict[str, Any] | None = None) -> Any:
        """Call one of the operator's tools and return its reply, or raise ToolError."""
        return _call(name, f"/tool/{quote(name, safe='')}", encode(args or {}, "args"))

    async def acall_tool(self, name: str, args: dict[str, Any] | None = None) -> Any:
        """call_tool, without blocking the event loop."""
        import asyncio

        return await asyncio.to_thread(self.call_tool, name, args)

    def ask(self, question: object) -> Any:
        """Put a question, as JSON, to the run's caller, and return the answer, however late."""
        body = b'{"question":%b}' % encode(question, "question")
        with self._clock:
            return _call("ask", "/ask", body)["answer"]

    async def aask(self, question: object) -> Any:
        """ask, without blocking the event loop."""
        import asyncio

        return await asyncio.to_thread(self.ask, question)

    def call_listing(self, listing: str, input: object = None) -> Any:
        """Wait for the result of "publisher/name" on input, or raise ToolError."""
        body = encode({} if input is None else input, "input")
        # The id tells the broker that a second call with the same input is no retry.
        path = f"/listing/{quote(listing, safe='')}?id={os.urandom(12).hex()}"
        with self._clock:
            return _call(listing, path, body)

    async def acall_listing(self, listing: str, input: object = None) -> Any:
        """call_listing, without blocking the event loop."""
        import asyncio

        return await asyncio.to_thread(self.call_listing, listing, input)


def _call(name: str, path: str, request: bytes) -> Any:
    status, raw = post(
        os.environ["SOUK_BROKER_URL"], path, request, os.environ.get("SOUK_RUN_TOKEN")
    )
    try:
        body = json.loads(raw) if raw else None
    except ValueError:
        body = raw.decode(errors="replace")
    if not 200 <= status < 300:
        raise ToolError(name, status, body)
    return body


def post(url: str, path: str, body: bytes, token: str | None) -> tuple[int, bytes]:
    # HTTP/1.0 has no chunks, so the reply ends with the connection. A first
    # request through http.client would cost more than the rest of a short run.
    authority = url.removeprefix("http://")
    host, _, port = authority.partition(":")
    lines = [
        f"POST {path} HTTP/1.0",
        f"Host: {authority}",
        "Content-Type: application/json",
        f"Content-Length: {len(body)}",
    ]
    if token:
        lines.append(f"Authorization: Bearer {token}")
    parts = []
    with socket.socket() as connection:
        connection.connect((host, int(port)))
        try:
            connection.sendall("\r\n".join([*lines, "", ""]).encode() + body)
        except (BrokenPipeError, ConnectionResetError):
            pass  # The broker refused early, and its reply says why.
        try:
            while part := connection.recv(1 << 16):
                parts.append(part)
        except ConnectionResetError:
            pass
    head, whole, reply = b"".join(parts).partition(b"\r\n\r\n")
    if not whole:
        raise ConnectionError("the broker closed the connection without a reply")
    return int(head.split(maxsplit=2)[1]), reply
