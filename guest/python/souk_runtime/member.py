"""One process of a server: it is watched as it starts, and parks when told. See package serving."""

import _thread
import atexit
import contextlib
import gc
import json
import os
import signal
import sys
import time
from types import FrameType
from typing import Any

from . import late, link, threads, unique, warm
from .entropy import Entropy
from .patches import Patches
from .startup import Startup
from .turns import Turns

_DONE, _PARKED, _RESUMED = 33, 37, 38
# A thread that never sleeps delays each parking by this long.
_PATIENCE = 2.0


class Member:
    def __init__(self, folder: str, options: dict[str, Any]) -> None:
        self._folder = folder
        self.options = options
        self._entropy = Entropy()
        self._seeds = unique.Seeds(self._entropy.drawn)
        self._turns = Turns(self._seeds, self._entropy, 0)
        self._in_run = options["start"] == "cold"
        self._waiting = _thread.allocate_lock()
        self._until_parked = contextlib.ExitStack()
        self._seeds.follow(self._until_parked.enter_context(Patches()))
        atexit.register(self._until_parked.close)
        self.startup = Startup(options, self._seeds)
        signal.signal(signal.SIGPWR, self._obey)
        link.use(os.open(f"{folder}/up", os.O_WRONLY))
        if not self._in_run:
            self._until_parked.enter_context(self.startup.watching())

    def await_run(self) -> None:
        """The snapshot is taken in here."""
        self._waiting.acquire()
        _say(_DONE)
        self._waiting.acquire()

    def _obey(self, _signal: int, _frame: FrameType | None) -> None:
        self.startup.has_listened()
        with open(f"{self._folder}/{os.getpid()}", "rb", buffering=0) as down:
            order = _line(os.read, down.fileno())
            if order == b"park\n":
                self._park(down.fileno())
            elif order == b"finish\n" and (request := _request_in_hand()):
                done = request.add_done_callback
                request.get_loop().call_soon_threadsafe(done, lambda _: _say(_DONE))
            else:
                _say(_DONE)

    def _park(self, down: int) -> None:
        generators = self._seeds.find_again() if self._in_run else self._prepare_snapshot()
        generators += self._turns.openssl_copies()
        self._turns.use_cryptography()
        with threads.held_back(_PATIENCE) as (read, write):
            _say(_PARKED, write)
            task = json.loads(_line(read, down))
            os.environ.update(task["env"])
            if "TZ" in task["env"]:
                time.tzset()
            unique.reseed(generators, bytes.fromhex(task["seed"]))
            self._entropy.begin(bytes.fromhex(task["urandom_key"]))
        if "SOUK_SESSION" in task["env"]:
            if not self._in_run:
                self._seeds.follow(Patches())
            self._entropy.recording = True
            self._entropy.drawn.clear()
        late.learn(task["env"], self.startup.project.owns)
        self._in_run = True
        if self._waiting.locked():
            self._waiting.release()
        _say(_RESUMED)

    def _prepare_snapshot(self) -> list[unique.Reseed]:
        warm.warm_libraries()
        self._until_parked.close()
        with Patches() as patches:
            self._seeds.follow(patches)
            warm.follow(warm.take_plan(), self.startup.project, self._seeds)
        gc.unfreeze()  # What an import froze would be hidden from the search.
        gc.collect()
        generators = self._seeds.find_generators()
        # A collection in a fork would otherwise touch, and so copy, the whole heap.
        gc.freeze()
        return generators


current: Member | None = None


def join(folder: str) -> None:
    global current
    with contextlib.suppress(FileNotFoundError), open(f"{folder}/options") as options:
        current = Member(folder, json.load(options))


def _request_in_hand() -> Any:
    """uvicorn's task for a request goes on after the reply, with the background tasks."""
    asyncio = sys.modules.get("asyncio")
    if not asyncio or not (loop := asyncio._get_running_loop()):
        return None
    tasks = asyncio.all_tasks(loop)
    return next((x for x in tasks if getattr(x.get_coro(), "__name__", "") == "run_asgi"), None)


def _say(kind: int, write: link.Write = os.write) -> None:
    link.send(kind, b"%d" % os.getpid(), write)


def _line(read: link.Read, fd: int) -> bytes:
    line = b""
    while not line.endswith(b"\n"):
        line += read(fd, 1 << 16)
    return line
