"""Notices an import that gets what belongs to a run: the time, a random value or a setting.

The build then starts again, and leaves the bundle's own code to each run. What a library does
while it is itself imported is its own affair, unless that is to read a setting.
"""

import contextlib
import os
import re
import signal
import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, NoReturn

from . import link, unique
from .patches import Patches
from .project import Project

_RUNTIME_DIR = os.path.dirname(__file__) + os.sep
_MAPPING = ("os", "collections.abc")  # The modules that os.environ is made of.
_IMPORTLIB = "<frozen importlib._bootstrap"
_TOKENS = ("SOUK_RUN_TOKEN", "PS_RUN_TOKEN")
_READ_AT_START = re.compile(r"PYTHON[A-Z_0-9]+|LANG|(LC|LD|MALLOC|GLIBC)_.*")
_DEVICE = rb"/dev/u?random\b"
_INPUT = rb"\bstdin\b|\btask\.json\b|/run/in\b"
_STOPWATCHES = {"monotonic", "monotonic_ns", "perf_counter", "perf_counter_ns", "default_timer"}
# What these files read does not reach their callers, or is the same in every run.
_HARMLESS = re.compile(
    r"/(ssl|platform|ctypes/util|logging/\w+|souk_runtime/(unique|warm)"
    r"|pydantic/plugin/_schema_validator|bedrock_agentcore/runtime/app)\.py$"
)


class Watch:
    def __init__(
        self, project: Project, manifest: dict[str, Any], seeds: unique.Seeds, serves: bool = False
    ) -> None:
        self.project, self._seeds, self._serves = project, seeds, serves
        self._settings: list[str] = manifest["settings"]
        self._lag = int(manifest["clock_lag"])
        self._strict = manifest["warm"] != "entrypoint"
        # A hook that shares the entrypoint's file cannot be imported without it.
        hook = manifest["hooks"].get("before_snapshot", "").partition(":")[0]
        shared = hook == manifest["entrypoint"].partition(":")[0]
        self._fallback = "libraries" if manifest["warm"] or shared else "dependencies"
        if manifest["warm"] == "libraries":  # One of them imports the bundle's code.
            self._fallback = "afresh"
        self._loads_own_code = manifest["warm"] in ("", "entrypoint") or (
            bool(hook) and manifest["warm"] == "dependencies"
        )
        is_script = ":" not in manifest["entrypoint"]
        self._files_of_a_run = re.compile(_DEVICE + (b"|" + _INPUT if is_script else b""))
        self._states = seeds.unseeded_states()

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """The clock is right in here, for all but OpenSSL."""
        with Patches() as patches:
            tapped = self._tap(patches)
            if tapped and not self._serves:  # A server's front keeps the clock.
                link.shift_clock(self._lag)
                patches.callback(link.shift_clock, -self._lag)
            if self._strict:
                self._check_what_cannot_be_watched(tapped)
                self._watch_environment(patches)
                self._watch_imports(patches)
            yield

    def _check_what_cannot_be_watched(self, tapped: bool) -> None:
        for name in filter(_READ_AT_START.fullmatch, self._settings):
            start_cold("afresh", f"Python reads the setting {name} as it starts")
        if self._loads_own_code and "TZ" in self._settings:
            start_cold(self._fallback, "any local time depends on the setting TZ")
        if self._loads_own_code and not tapped:
            start_cold(self._fallback, "this Python does not let Souk see what an import reads")

    def _tap(self, patches: Patches) -> bool:
        try:
            from . import taps

            # The C library reads TZ again when it is told to.
            names = [name for name in self._settings if self._strict and name != "TZ"]
            # An event loop would be woken by each of its own looks at the stopwatch.
            tapped = taps.Taps(names, self._lag, stopwatch=not self._serves)
        except (ImportError, OSError, AttributeError):
            return False
        patches.callback(tapped.remove)
        if self._serves:
            os.register_at_fork(after_in_child=tapped.follow_fork)

        def noted(_signal: int, frame: FrameType | None) -> None:
            clock, entropy = tapped.take(taps.CLOCK), tapped.take(taps.ENTROPY)
            # Locks and sleeps use the monotonic clock too.
            if tapped.take(taps.STOPWATCH) and frame and self._is_own(frame):
                clock |= not _STOPWATCHES.isdisjoint(frame.f_code.co_names)
            if name := tapped.take_variable():
                self._read_setting(frame, f"reads the setting {name}")
            if clock or entropy:
                self._blame(frame, "draws a random value" if entropy else "reads the clock")

        if self._strict:
            patches.handle(taps.SIGNAL, noted)
            # There is no telling what another process read.
            patches.handle(signal.SIGCHLD, lambda _, frame: self._blame(frame, "runs a program"))
        return True

    def _watch_environment(self, patches: Patches) -> None:
        environ = type(os.environ)
        get, names = environ.__getitem__, environ.__iter__

        def watched_get(mapping: Any, key: Any) -> Any:
            name = os.fsdecode(key) if isinstance(key, bytes) else key
            if name in self._settings and name != "TZ":
                self._read_setting(sys._getframe(1), f"reads the setting {name}")
            elif name in _TOKENS:
                # Not if a library is only going through all the variables.
                frames = _outwards(sys._getframe(1))
                caller = next(each for each in frames if _module(each) not in _MAPPING)
                if not _is_going_through_all(sys._getframe(1)) or self._is_own(caller):
                    self._read_token(caller, name)
            return get(mapping, key)

        def watched_names(mapping: Any) -> Any:
            frame, wanted = sys._getframe(1), self._settings
            if any(each.f_code.co_name == "getproxies_environment" for each in _outwards(frame)):
                wanted = [name for name in wanted if name.lower().endswith("_proxy")]
            elif not self._culprit(frame):  # No library knows the names that Souk gives.
                wanted = [name for name in wanted if not name.startswith("SOUK_") and name != "TZ"]
            if wanted:
                self._read_setting(frame, "reads the whole environment, and so the settings")
            return names(mapping)

        patches.set(environ, "__getitem__", watched_get)
        patches.set(environ, "__iter__", watched_names)

    def _read_token(self, caller: FrameType, name: str) -> None:
        if self._is_own(caller):
            self._blame(caller, f"reads {name}")

    def _watch_imports(self, patches: Patches) -> None:
        """A draw from a generator asks nothing of the system, but leaves its state changed."""
        bootstrap = sys.modules["_frozen_importlib"]
        find_and_load: Callable[..., object] = bootstrap._find_and_load

        def watched_load(name: str, *arguments: object, **options: object) -> object:
            importer = _importer(sys._getframe().f_back)
            in_library = not (self.project.owns(importer) or importer.startswith(_RUNTIME_DIR))
            if not in_library:
                self._check(importer)
            try:
                return find_and_load(name, *arguments, **options)
            finally:
                file = _file_of(sys.modules.get(name))
                if self.project.owns(file):
                    self._imported(file)
                elif not in_library:
                    self._check(file)

        patches.set(bootstrap, "_find_and_load", watched_load)
        patches.set(self.project, "imported_by_path", self._imported)
        patches.set(self._seeds, "around_seeding", lambda: self._check(_importer(sys._getframe())))

    def _imported(self, file: str) -> None:
        self._check(file)
        if not os.path.isfile(file):
            return
        # Reading a file passes no tap.
        with open(file, "rb") as source:
            found = self._files_of_a_run.search(source.read())
        if found:
            start_cold(self._fallback, f"{self._name(file)} may read {found[0].decode()} at import")

    def _check(self, file: str) -> None:
        """Hold a file to account for the draws since the last check."""
        before, self._states = self._states, self._seeds.unseeded_states()
        if not self.project.owns(file):
            return
        if any(before.get(key, state) != state for key, state in self._states.items()):
            start_cold(self._fallback, f"{self._name(file)} draws a random value at import")

    def _is_own(self, frame: FrameType) -> bool:
        return self.project.owns(frame.f_code.co_filename)

    def _culprit(self, frame: FrameType | None) -> FrameType | None:
        for each in _outwards(frame):
            file = each.f_code.co_filename
            if self.project.owns(file):
                return each
            if file.startswith(_IMPORTLIB) or _HARMLESS.search(file):
                break
        return None

    def _blame(self, frame: FrameType | None, what: str) -> None:
        culprit = self._culprit(frame)
        # A hook is meant to run once, so only its imports count.
        if culprit and not _importer(culprit).startswith(_RUNTIME_DIR):
            self._accuse(culprit, what)

    def _accuse(self, culprit: FrameType, what: str) -> None:
        start_cold(self._fallback, f"{self._place(culprit)} {what} at import")

    def _read_setting(self, frame: FrameType | None, what: str) -> None:
        if culprit := self._culprit(frame):
            start_cold(self._fallback, f"{self._place(culprit)} {what} before any run")
        start_cold("afresh", f"{_importer(frame)} {what} at import")

    def _place(self, frame: FrameType) -> str:
        return f"{self._name(frame.f_code.co_filename)}:{frame.f_lineno}"

    def _name(self, file: str) -> str:
        return os.path.relpath(file, self.project.bundle)


def _outwards(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        yield frame
        frame = frame.f_back


def _importer(frame: FrameType | None) -> str:
    """The file of the innermost module that is being imported."""
    codes = (each.f_code for each in _outwards(frame))
    files = (code.co_filename for code in codes if code.co_name == "<module>")
    return next((file for file in files if not file.startswith("<")), "a thread")


def _is_going_through_all(frame: FrameType) -> bool:
    return _module(frame) in _MAPPING and frame.f_code.co_name in ("__iter__", "copy", "__or__")


def _module(frame: FrameType) -> object:
    return frame.f_globals.get("__name__")


def _file_of(module: object) -> str:
    # Not getattr, which would wake a lazy module.
    with contextlib.suppress(AttributeError):
        return str(object.__getattribute__(module, "__dict__").get("__file__"))
    return ""


def start_cold(warm: str, why: str) -> NoReturn:
    os.write(2, f"souk: {why}\n".encode(errors="replace"))
    link.finish(b"", link.Ending(link.START_COLD, link.EXITED, warm))
