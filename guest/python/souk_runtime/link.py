"""The runtime's frames to and from init. Package proto defines them."""

import _thread
import os
import signal
from collections.abc import Callable
from typing import NamedTuple, NoReturn

Read = Callable[[int, int], bytes]
Write = Callable[[int, bytes], int]

_FD = 3
_HEADER_SIZE = 5
_MAX_PAYLOAD = 64 << 10
_PARKED, _RESUMED, _RESULT, _EXIT, _SHIFT_CLOCK = 37, 38, 39, 40, 64
_EMIT, _EMIT_PART = 44, 45
_REHEARSES_ALONE = b"\x01"
_HANDOVER_FILE = "/dev/shm/souk-task"
# Any thread may emit.
WRITING = _thread.RLock()

MAX_EVENT = 1 << 20

EXITED, RAISED, OUT_OF_MEMORY = 0, 1, 2
START_COLD = 75


class Ending(NamedTuple):
    code: int
    reason: int
    message: str


SUCCESS = Ending(0, EXITED, "")


def use(fd: int) -> None:
    """Speak to a server's front, in place of init."""
    global _FD
    _FD = fd


def send(kind: int, payload: bytes, write: Write) -> None:
    write(_FD, _frame(kind, payload))


def keep_from_children() -> None:
    os.set_inheritable(_FD, False)


def park(read: Read, write: Write, rehearses: bool = False) -> bytes:
    """Wait for a task. The snapshot is taken here."""
    write(_FD, _frame(_PARKED, _REHEARSES_ALONE if rehearses else b""))
    pending = b""
    parts: list[bytes] = []
    while True:
        end = _HEADER_SIZE + int.from_bytes(pending[1:_HEADER_SIZE], "big")
        if len(pending) < end:
            more = read(_FD, _MAX_PAYLOAD)
            if not more:
                raise EOFError("init closed the runtime's link")
            pending += more
        elif end == _HEADER_SIZE:
            return b"".join(parts)
        else:
            parts.append(pending[_HEADER_SIZE:end])
            pending = pending[end:]


def take_over() -> bytes:
    """Get the task of an interpreter that was started for it."""
    with open(_HANDOVER_FILE, "rb") as file:
        os.remove(_HANDOVER_FILE)
        return file.read()


def shift_clock(seconds: int) -> None:
    _write(_frame(_SHIFT_CLOCK, seconds.to_bytes(4, "big", signed=True)))
    if not os.read(_FD, _HEADER_SIZE):
        raise EOFError("init could not set the clock")


def confirm_unique() -> None:
    _write(_frame(_RESUMED, b""))


def emit(event: bytes) -> None:
    frames = b""
    while len(event) > _MAX_PAYLOAD:
        frames, event = frames + _frame(_EMIT_PART, event[:_MAX_PAYLOAD]), event[_MAX_PAYLOAD:]
    _write(frames + _frame(_EMIT, event))


def finish(result: bytes, ending: Ending) -> NoReturn:
    """Report the end, then stay as evidence: exiting would only cost time."""
    message = ending.message[:1000].encode(errors="replace")
    _write(_result_frames(result) + _frame(_EXIT, bytes((ending.code, ending.reason)) + message))
    while True:
        signal.pause()


def send_result(result: bytes) -> None:
    _write(_result_frames(result))


def _result_frames(result: bytes) -> bytes:
    starts = range(0, len(result), _MAX_PAYLOAD)
    return b"".join([_frame(_RESULT, result[at : at + _MAX_PAYLOAD]) for at in starts])


def _frame(kind: int, payload: bytes) -> bytes:
    return bytes((kind,)) + len(payload).to_bytes(4, "big") + payload


def _write(data: bytes) -> None:
    with WRITING:
        while data:
            data = data[os.write(_FD, data) :]
