"""What the two forms of the client do differently, beyond their keywords."""

from contextlib import AbstractContextManager, nullcontext
from contextlib import aclosing as async_closing
from contextlib import closing as sync_closing
from time import sleep as sync_sleep

import anyio
from anyio import sleep as async_sleep

__all__ = [
    "async_closing",
    "async_shield",
    "async_sleep",
    "sync_closing",
    "sync_shield",
    "sync_sleep",
]


def async_shield(seconds: float) -> anyio.CancelScope:
    """Lets a cancelled task clean up. Under Starlette it would be cancelled at every await."""
    return anyio.move_on_after(seconds, shield=True)


def sync_shield(seconds: float) -> AbstractContextManager[None]:
    return nullcontext()
