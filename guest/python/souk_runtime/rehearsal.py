"""What a ready fork does before it has a run: Souk's own part of one, and none of the agent's."""

import contextlib
import os
import signal
import sys
from collections.abc import Callable, Iterator
from typing import Any

from . import link, unseen, warm
from .function import Function
from .handler import answer
from .leftovers import Leftovers

# Nothing in a parked guest sends these, unlike a timer's or a child's.
_UNPROMPTED = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT}
_UNPROMPTED |= {signal.SIGSEGV, signal.SIGFPE, signal.SIGABRT, signal.SIGBUS, signal.SIGILL}


class Rehearsal:
    def __init__(self, leftovers: Leftovers, flush_output: Callable[[], None]) -> None:
        self._leftovers, self._flush_output = leftovers, flush_output
        self._stand_in = Function(_stand_in, "the stand-in", "input", "ctx")
        self._caught = _caught_signals()
        # Another thread may take a signal before init stops it, and this one would run the handler.
        quiet = len(sys._current_frames()) == 1 or self._caught <= _UNPROMPTED
        # These would be called as the runtime wakes, before it can hide from them.
        self.possible = quiet and not (sys.gettrace() or sys.getprofile())

    @contextlib.contextmanager
    def signals_held(self) -> Iterator[None]:
        """The agent's handlers wait for its run."""
        if not self._caught:
            yield
            return
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, self._caught)
        try:
            yield
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def perform(self, task: dict[str, Any], raw_input: bytes) -> None:
        with unseen.by_the_agent():
            os.environ["SOUK_REHEARSAL"] = ""
            del os.environ["SOUK_REHEARSAL"]
            link.confirm_unique()
            warm.rehearse()
            link.send_result(answer(self._stand_in, task, raw_input))
            self._leftovers.rehearse()
            if sys.stdout is sys.__stdout__ and sys.stderr is sys.__stderr__ and sys.stdout:
                sys.stdout.write("A rehearsal's output is dropped.\n")
                self._flush_output()


def _caught_signals() -> set[int]:
    """Those with a handler, of Python's or a library's, but for the interpreter's own."""
    with open("/proc/self/status", "rb") as status:
        mask = int(status.read().partition(b"SigCgt:")[2].split()[0], 16)
    caught = {int(number) for number in signal.valid_signals() if mask >> (number - 1) & 1}
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        caught.discard(signal.SIGINT)
    return caught


def _stand_in(input: dict[str, Any], ctx: Any) -> dict[str, Any]:
    """What most handlers do: an emulator translates each kind of operation at its first use."""
    ctx.emit(input)
    words = [word.strip().lower() for word in input["text"].split() if word not in input]
    counts = {word: len(word[::-1]) + 1 for word in sorted(words)}
    text = f"{input.get('count', 0) * 2}: {', '.join(counts)}"
    return {"text": text, "counts": counts, "run": ctx.run_id, "late": ctx.remaining() < 0.5}
