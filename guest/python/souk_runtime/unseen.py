"""Keeps what Souk does in the agent's process from running its code, or changing its state."""

import _random
import contextlib
import gc
import random
import sys
import warnings
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

from .patches import Patches

_IGNORE_ALL = ("ignore", None, Warning, None, 0)
# Python puts these questions to every class and finder that it knows.
_ASKED_OF_ALL = {"__subclasshook__", "__subclasscheck__", "__instancecheck__", "find_spec"}


@contextlib.contextmanager
def by_the_agent() -> Iterator[None]:
    """No hook is called, nothing is logged, a seeded sequence is kept, and no garbage is left."""
    with contextlib.ExitStack() as undo:
        undo.callback(sys.settrace, sys.gettrace())
        undo.callback(sys.setprofile, sys.getprofile())
        sys.settrace(None)
        sys.setprofile(None)
        undo.callback(gc.callbacks.extend, gc.callbacks[:])
        gc.callbacks.clear()
        generator = vars(random)["_inst"]
        undo.callback(_random.Random.setstate, generator, _random.Random.getstate(generator))
        filters: Any = warnings.filters
        filters.insert(0, _IGNORE_ALL)
        undo.callback(filters.remove, _IGNORE_ALL)
        if logs := getattr(getattr(sys.modules.get("logging"), "Logger", None), "manager", None):
            undo.callback(_disable_logs, logs, logs.disable)
            _disable_logs(logs, sys.maxsize)
        gc.freeze()  # Or a collection would call the finalizers of the agent's garbage.
        yield
        gc.collect()
        gc.freeze()


def _disable_logs(manager: Any, level: int) -> None:
    # logging.disable takes a lock, which a thread that is held back may have.
    manager.disable = level
    for logger in (manager.root, *manager.loggerDict.values()):
        vars(logger).get("_cache", {}).clear()


class _Stop(KeyboardInterrupt):
    """Libraries and event loops let this kind through."""


class Fence:
    """Stops code at the first call that would leave some packages and the standard library.

    Whatever instruments a library, by a patch, a hook or a plug-in, is such a call.
    """

    def __init__(self, packages: list[str], is_own: Callable[[str], bool]) -> None:
        standard = sys.stdlib_module_names - {"unittest"}  # A mock remembers its calls.
        self._inside = (
            *(f"{name}." for name in (*packages, *standard, __package__)),
            "namedtuple_",
        )
        self._is_own = is_own
        self._passed: set[object] = set()
        self._met = ""

    def obstacle(self, work: Callable[[], None]) -> str:
        """Do the work, and say what stopped it, if anything did."""
        bootstrap = sys.modules["_frozen_importlib"]
        find_and_load = bootstrap._find_and_load

        def load_freely(*arguments: object, **options: object) -> object:
            """An import may need any package, and is the Watch's to judge."""
            trace, profile = sys.gettrace(), sys.getprofile()
            sys.settrace(None)
            sys.setprofile(None)
            try:
                return find_and_load(*arguments, **options)
            finally:
                sys.setprofile(profile)
                sys.settrace(trace)

        self._met = ""
        with Patches() as patches:
            patches.set(bootstrap, "_find_and_load", load_freely)
            patches.set(sys, "unraisablehook", lambda _: None)
            sys.settrace(self._on_call)
            try:
                work()
            except (Exception, _Stop) as error:
                # Another release of a library may be used differently.
                self._met = self._met or type(error).__name__
            gc.collect()  # What was cut short may have more to do as it is dropped.
            sys.setprofile(None)
            sys.settrace(None)
        return self._met

    def _on_call(self, frame: FrameType, event: str, _: object) -> None:
        code = frame.f_code
        if event != "call" or code in self._passed:
            return
        module = frame.f_globals.get("__name__", "namedtuple_")  # Only generated code has none.
        inside = f"{module}.".startswith(self._inside) and not self._is_own(code.co_filename)
        # A ready fork may start no thread.
        if (
            inside
            and (module, code.co_name) != ("threading", "start")
            or code.co_name in _ASKED_OF_ALL
        ):
            self._passed.add(code)
            return
        self._met = self._met or f"{module}.{code.co_name}"
        # Python drops a hook that raises, so its other kind of hook takes over.
        if sys.gettrace():
            sys.setprofile(self._on_call)
        else:
            sys.settrace(self._on_call)
        raise _Stop
