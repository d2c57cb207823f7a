"""Takes a session's turns, one after another, in one interpreter."""

import contextlib
import os
import re
import sys
from collections.abc import Callable
from typing import Any

from . import link, threads, unique
from .entropy import Entropy
from .patches import Patches

Task = tuple[dict[str, Any], bytes]

# A thread that never sleeps delays the end of each turn by this long.
_PATIENCE = 2.0


class Turns:
    def __init__(self, seeds: unique.Seeds, entropy: Entropy, clock_lag: int) -> None:
        self._seeds, self._entropy, self._lag = seeds, entropy, clock_lag
        self._modules = 0
        self._copies: list[unique.Reseed] = []

    def take(
        self,
        task: Task,
        run: Callable[[dict[str, Any], bytes], bytes],
        flush_output: Callable[[], None],
        accept: Callable[[bytes, list[unique.Reseed]], Task],
    ) -> bytes:
        """Returns only in a child that the agent forked. A turn that fails raises."""
        pid = os.getpid()
        self._seeds.follow(Patches())
        self._entropy.recording = True
        while True:
            self._entropy.drawn.clear()
            result = run(*task)
            if os.getpid() != pid:
                return result
            flush_output()
            link.send_result(result)
            generators = self._seeds.find_again() + self.openssl_copies()
            with link.WRITING:
                self.use_cryptography()
                with threads.held_back(_PATIENCE) as (read, write):
                    task = accept(link.park(read, write), generators)
                    self._entropy.begin(bytes.fromhex(task[0]["urandom_key"]))
                link.confirm_unique()

    def openssl_copies(self) -> list[unique.Reseed]:
        """Wheels, such as psycopg's, bring an OpenSSL of their own."""
        if self._modules != len(sys.modules):
            self._modules = len(sys.modules)
            with open("/proc/self/maps", errors="replace") as maps:
                paths = set(re.findall(r"/\S*/libcrypto-\S+", maps.read()))
            self._copies = [_reseeder(path) for path in paths]
        return self._copies

    def use_cryptography(self) -> None:
        """Its OpenSSL is linked in, out of reach, but reseeds when the clock jumps."""
        if "cryptography.hazmat.bindings._rust" in sys.modules:
            with contextlib.suppress(ImportError):
                from cryptography.hazmat.primitives.asymmetric import x25519  # type: ignore

                if self._lag:  # A server's front has set it back already.
                    link.shift_clock(-self._lag)
                x25519.X25519PrivateKey.generate()


def _reseeder(path: str) -> unique.Reseed:
    import ctypes

    add = ctypes.PyDLL(path).RAND_add
    return lambda seed: add(seed.to_bytes(33, "big"), 33, ctypes.c_double(0))
