"""What an agent emits, by ctx.emit or by yielding."""

import contextlib
from collections.abc import AsyncIterator, Generator

from . import link
from .failure import ContractError
from .result import encode


def emit(value: object) -> bytes:
    """Return the event as it was sent."""
    event = encode(value, "event")
    if len(event) > link.MAX_EVENT:
        raise ValueError(f"it has {len(event)} bytes, and an event may have {link.MAX_EVENT}")
    link.emit(event)
    return event


def drain(generator: Generator[object, None, object]) -> tuple[object, bytes]:
    """Emit all that it yields. Return what it returns, and its last event."""
    last = b"null"
    with contextlib.closing(generator):
        while True:
            try:
                value = next(generator)
            except StopIteration as end:
                return end.value, last
            last = _emit_yielded(value)


async def adrain(generator: AsyncIterator[object]) -> tuple[object, bytes]:
    last = b"null"
    async for value in generator:
        last = _emit_yielded(value)
    return None, last


def _emit_yielded(value: object) -> bytes:
    try:
        return emit(value)
    except (TypeError, ValueError) as error:
        raise ContractError(f"what the handler yielded was refused: {error}") from None
