"""Does what an interpreter's exit does for an agent, without the cost of taking it apart."""

import _io
import atexit
import builtins
import contextlib
import gc
import io
import os
import sys
import types
import weakref
from typing import Any

from . import failure, function
from .context import Context

# How long threads may keep a run waiting before its log says so.
_PATIENCE = 5.0
# Their finalizers only warn, or let go of what ends with the guest anyway.
_NOTHING_TO_SAVE = {"asyncio", "subprocess", "socket", "multiprocessing", "openai", "anthropic"}
# A wrapper writes to what it wraps, so the outermost goes first.
_OTHER, _TEXT, _FILTER, _BUFFER, _C_LIBRARY = range(1, 6)


class Leftovers:
    def __init__(self) -> None:
        # By id, since a class need not be hashable. Holding it keeps the id its own.
        self._kinds: list[type] = []
        self._turns: dict[int, int] = {}
        self._from_imports: list[weakref.ref[Any]] = []
        self._modules = 0
        self._libc: Any = None

    def remember(self) -> None:
        """Call it before gc.freeze, which hides what the imports made."""
        for item in self._find():
            with contextlib.suppress(TypeError):
                if not _is_standard_stream(item):
                    self._from_imports.append(weakref.ref(item))
        if _has_extension():
            self._libc = _bind_libc()
        self._modules = len(sys.modules)
        # A run's own objects are mostly of these kinds.
        for kind in (*vars(builtins).values(), *vars(types).values(), Context):
            if type(kind) is type:
                self._learn(kind)

    def rehearse(self) -> None:
        """Search as wind_down does, and finalize nothing."""
        self._find()
        if self._libc:
            self._libc.free(None)  # The same kind of call as the flush, with no effect.

    def wind_down(self) -> None:
        try:
            function.end_tasks()
            _join_threads()
        except BaseException as error:
            failure.report(error, uncaught=False)
        atexit._run_exitfuncs()

        items = [item for known in self._from_imports if (item := known()) is not None]
        items += self._find()
        if self._libc or (len(sys.modules) != self._modules and _has_extension()):
            self._flush_c_streams()
        if not items:
            return
        for item in items:
            if type(item) is io.BufferedWriter:  # It may wrap a filter, too.
                with contextlib.suppress(OSError, ValueError):
                    item.flush()
        # Latest first: those are the likeliest to use the others.
        for item in sorted(reversed(items), key=lambda x: self._turns[id(type(x))]):
            try:
                if (turn := self._turns[id(type(item))]) == _C_LIBRARY:
                    self._flush_c_streams()
                else:
                    _finalize(item, turn)
            except Exception as error:
                failure.report(error, uncaught=False)

    def _flush_c_streams(self) -> None:
        if libc := self._libc or _bind_libc():
            libc.fflush(None)

    def _learn(self, kind: type) -> None:
        self._kinds.append(kind)
        self._turns[id(kind)] = _turn(kind)

    def _find(self) -> list[Any]:
        # Plain loops: under emulation, each new kind of operation costs a run its translation.
        found = []
        for item in gc.get_objects():
            key = id(type(item))
            if key not in self._turns:
                self._learn(type(item))
            if self._turns[key]:
                found.append(item)
        return found


def _turn(kind: type) -> int:
    """When to finalize such an object, or zero for never."""
    if issubclass(kind, (io.BufferedWriter, io.BufferedRandom)):
        return _BUFFER
    if issubclass(kind, io.TextIOWrapper):
        return _TEXT
    if _io._IOBase in kind.__mro__:
        return 0 if kind.__module__ in ("_io", "socket") else _FILTER
    if kind.__name__ == "CDLL":
        return _C_LIBRARY
    finalizer = next((vars(base)["__del__"] for base in kind.__mro__ if "__del__" in vars(base)), 0)
    if type(finalizer) is types.FunctionType:
        return 0 if str(finalizer.__module__).partition(".")[0] in _NOTHING_TO_SAVE else _OTHER
    return 0


def _finalize(item: Any, turn: int) -> None:
    if turn == _OTHER:
        if not gc.is_finalized(item):
            item.__del__()
        return
    with contextlib.suppress(ValueError, AttributeError):  # It is closed, or was never opened.
        if _is_standard_stream(item):
            item.flush()
        elif item.writable():
            item.close()


def _has_extension() -> bool:
    """Most runs have no native code but Python's, and are spared the flush of its files."""
    with open("/proc/self/maps", "rb") as maps:
        mapped = maps.read()
    return b"-packages/" in mapped or b" /app/" in mapped


def _bind_libc() -> Any:
    """Binding takes ten times as long as a call. Without ctypes, this gives None."""
    with contextlib.suppress(ImportError, OSError):
        import ctypes

        libc = ctypes.CDLL(None)
        libc.fflush.restype = libc.free.restype = None
        return libc


def _is_standard_stream(item: Any) -> bool:
    with contextlib.suppress(Exception):
        return isinstance(item, io.IOBase) and (
            item in (sys.stdout, sys.stderr) or item.fileno() <= 2
        )
    return False


def _join_threads() -> None:
    threading = sys.modules.get("threading")
    if not threading or threading.active_count() == 1:
        return
    if any(not thread.daemon for thread in threading.enumerate()[1:]):
        note = threading.Timer(_PATIENCE, _mention_threads, [threading])
        note.daemon = True
        note.start()
    threading._shutdown()
    # Daemons would be dead by now, and not find their files closed.
    vars(threading)["excepthook"] = lambda _: None


def _mention_threads(threading: Any) -> None:
    names = [thread.name for thread in threading.enumerate()[1:] if not thread.daemon]
    if names:
        os.write(2, f"souk: the run ends when these threads do: {', '.join(names)}\n".encode())
