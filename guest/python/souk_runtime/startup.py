"""Watches a server's start as an import is watched."""

import os
import sys
from types import FrameType
from typing import Any

from . import unique
from .project import Project, vendored
from .watch import Watch, start_cold

_NOT_OWN = (os.path.dirname(os.path.dirname(__file__)) + os.sep, os.path.dirname(os.__file__))
_WARMTHS = {"watched": "", "trusted": "entrypoint", "preloaded": "dependencies", "cold": "afresh"}


class _AnyCode(Project):
    """In an image, the server's own code may lie anywhere."""

    def __init__(self) -> None:
        self.bundle = os.getcwd()
        self.imported_by_path = lambda _: None
        self._vendored = set(vendored(self.bundle)) if self.bundle != os.sep else set()

    def owns(self, file: str) -> bool:
        is_library = "-packages/" in file or file.removesuffix("c") in self._vendored
        return file.endswith((".py", ".pyc")) and not is_library and not file.startswith(_NOT_OWN)


class Startup(Watch):
    """The call that serves never returns, so what it reads for itself is not the agent's."""

    def __init__(self, options: dict[str, Any], seeds: unique.Seeds) -> None:
        manifest = {**options, "warm": _WARMTHS[options["start"]], "hooks": {}, "entrypoint": "a:b"}
        super().__init__(_AnyCode(), manifest, seeds, serves=True)
        self._suspects: dict[tuple[FrameType, int], str] = {}
        self._listening = False

    def has_listened(self) -> None:
        """Later times and draws may be for a request. A setting is never one."""
        if self._listening:
            return
        if self._strict and self._loads_own_code:
            self._check(getattr(sys.modules["__main__"], "__file__", ""))
        self._listening = True
        for (frame, instruction), why in self._suspects.items():
            if frame.f_lasti != instruction:
                start_cold(self._fallback, why)
        self._suspects.clear()

    def imported(self, file: str) -> None:
        self._imported(file)

    def overlook(self) -> None:
        """What was drawn so far was Souk's doing."""
        self._check(__file__)

    def _check(self, file: str) -> None:
        if not self._listening:
            super()._check(file)

    def _accuse(self, culprit: FrameType, what: str) -> None:
        why = f"{self._place(culprit)} {what} as the server starts"
        if not self._listening:
            self._suspects.setdefault((culprit, culprit.f_lasti), why)
