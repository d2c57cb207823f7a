"""Keeps threads that imports started from running in a fork that is not yet unique."""

import contextlib
import os
import sys
import time
from collections.abc import Iterator

from .link import Read, Write

# How long, by the guest's clock, other threads wait before they demand the lock.
# Not for ever: we wait as long ourselves, once, for a thread that never sleeps.
_PATIENCE = 10.0


@contextlib.contextmanager
def held_back(patience: float = _PATIENCE) -> Iterator[tuple[Read, Write]]:
    """Keep the interpreter's lock, and give a read and a write that do not release it."""
    if len(sys._current_frames()) == 1:
        yield os.read, os.write
        return

    import ctypes

    libc = ctypes.PyDLL(None)
    libc.read.restype = libc.write.restype = ctypes.c_ssize_t

    def read(fd: int, size: int) -> bytes:
        buffer = ctypes.create_string_buffer(size)
        while (count := libc.read(fd, buffer, size)) < 0:
            pass  # Interrupted by a signal.
        return buffer.raw[:count]

    interval = sys.getswitchinterval()
    sys.setswitchinterval(patience)
    time.sleep(patience / 200)  # Threads that are already waiting have the old interval.
    try:
        yield read, lambda fd, data: libc.write(fd, data, len(data))
    finally:
        sys.setswitchinterval(interval)
