"""Has os.urandom follow the run's seed, so that a replay draws the same UUIDs and tokens.

The kernel's generator cannot be made to repeat itself: it mixes in the time of
interrupts. This one is keyed BLAKE2b over a counter, with a key that the host
drew for this run alone.
"""

import itertools
import os
import random
from _blake2 import blake2b

_BLOCK = 64
# Bulk data is faster from the kernel, and is no identifier.
_MOST = 4096


class Entropy:
    def __init__(self) -> None:
        """Take os.urandom's place. Until a run begins, the kernel still answers."""
        self._kernel = os.urandom
        self._key = b""
        self._pid = 0
        self._counter = itertools.count()
        self.drawn: set[bytes] = set()
        """What was drawn before the run, or while recording, and may have become a seed."""
        self.recording = False
        os.urandom = random._urandom = self.urandom  # type: ignore[attr-defined]

    def begin(self, key: bytes) -> None:
        self._key, self._pid, self._counter = key, os.getpid(), itertools.count()

    def urandom(self, size: int, /) -> bytes:
        if not self._key:
            return self._record(self._kernel(size))
        # A forked child would repeat its parent.
        if self._pid != os.getpid() or not 0 < size <= _MOST:
            return self._kernel(size)
        blocks = (
            blake2b(next(self._counter).to_bytes(8, "big"), key=self._key).digest()
            for _ in range(0, size, _BLOCK)
        )
        drawn = b"".join(blocks)[:size]
        return self._record(drawn) if self.recording else drawn

    def _record(self, drawn: bytes) -> bytes:
        if len(drawn) <= _BLOCK and len(self.drawn) < _MOST:
            self.drawn.add(drawn)
        return drawn
