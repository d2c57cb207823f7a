"""The events of a run's stream."""

import time
from dataclasses import dataclass
from typing import Any, Literal

from httpx_sse import ServerSentEvent

from ._requests import Request, path
from .errors import NetworkError
from .types import Run, Waiting

_MAX_FRUITLESS = 6


@dataclass(frozen=True)
class OutputEvent:
    """The agent emitted a value."""

    run_id: str
    id: int
    data: Any
    type: Literal["output"] = "output"


@dataclass(frozen=True)
class WaitingEvent:
    """The run began to wait for an answer, an approval or another run."""

    run_id: str
    id: int
    data: Waiting
    type: Literal["waiting"] = "waiting"


@dataclass(frozen=True)
class EndEvent:
    """The run ended, whatever its status. This is the last event."""

    run_id: str
    id: int
    data: Run
    type: Literal["end"] = "end"


Event = OutputEvent | WaitingEvent | EndEvent

_KINDS: dict[str, type[Event]] = {"output": OutputEvent, "waiting": WaitingEvent, "end": EndEvent}


class Position:
    """How far one run's events have been read, over however many connections."""

    def __init__(self, run_id: str, after: int) -> None:
        self.run_id, self._after = run_id, after
        self._fruitless, self._since = 0, time.monotonic()

    def advance(self, sent: ServerSentEvent) -> Event | None:
        """Return None for a keep-alive, or a type of event that is newer than this client."""
        if not (kind := _KINDS.get(sent.event)):
            return None
        self._after, self._fruitless = int(sent.id), 0
        return kind(self.run_id, self._after, sent.json())

    def rest(self, under_way: bool) -> Request:
        query = {"after": self._after}
        return Request("GET", path("runs", self.run_id, "events"), query, under_way=under_way)

    def pause(self) -> float:
        """Return how long to wait before connecting again, or give up."""
        if time.monotonic() - self._since > 5:
            self._fruitless = 0
        if self._fruitless == _MAX_FRUITLESS:
            raise NetworkError(f"the events of run {self.run_id} keep breaking off")
        self._fruitless, self._since = self._fruitless + 1, time.monotonic()
        return 0.2 * (self._fruitless - 1)
