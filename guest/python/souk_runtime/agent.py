"""The agent's life: what is loaded before the snapshot, its hooks, and its run."""

import os
import sys
from typing import Any

from .function import Function
from .handler import Handler
from .project import Project
from .script import Script


class Agent:
    def __init__(self, project: Project, manifest: dict[str, Any]) -> None:
        self._project = project
        self._entrypoint: str = manifest["entrypoint"]
        self._hooks: dict[str, str] = dict(manifest["hooks"])
        self._warm: str = manifest["warm"]
        self._settings: list[str] = manifest["settings"]
        self._contract: Handler | Script | None = None
        self._after_restore: Function | None = None
        self._in_snapshot = False
        sys.argv = [self._entrypoint.partition(":")[0]]
        os.chdir(project.bundle)
        project.start_from(self._entrypoint)

    def load_early(self) -> None:
        """Load what goes into the snapshot."""
        if self._warm in ("", "entrypoint"):
            if isinstance(contract := self._load(), Script):
                contract.preload()
        else:
            from .dependencies import preload

            references = [self._entrypoint, *self._hooks.values()]
            targets = [reference.partition(":")[0] for reference in references]
            preload(self._project, targets, self._settings)
        if self._warm != "libraries" and (hook := self._take_before_snapshot()):
            hook({})

    def _take_before_snapshot(self) -> Function | None:
        hook = self._hook("before_snapshot")
        self._hooks.pop("before_snapshot", None)
        return hook

    def _load(self) -> Handler | Script:
        if ":" in self._entrypoint:
            self._contract = Handler(self._project, self._entrypoint)
        else:
            self._contract = Script(self._project.bundle, self._entrypoint)
        self._after_restore = self._hook("after_restore", "ctx")
        return self._contract

    def _hook(self, key: str, *parameters: str) -> Function | None:
        if not (reference := self._hooks.get(key)):
            return None
        return Function(self._project.find(reference, f"hooks.{key}"), reference, *parameters)

    def rehearse(self) -> None:
        """Take the contract's first-use costs without running agent code."""
        if self._contract:
            self._contract.rehearse()
            self._in_snapshot = True

    def run(self, task: dict[str, Any], raw_input: bytes) -> bytes:
        """Return the result as JSON, or nothing if it is in the result file."""
        contract = self._contract or self._load()
        if task["dry"] and isinstance(contract, Script) and not self._in_snapshot:
            contract.preload(raw_input)  # An import that fails then fails the build.
        if before_snapshot := self._take_before_snapshot():
            before_snapshot({})
        if task["dry"]:
            return b""
        if self._after_restore:
            self._after_restore(task)
        return contract.run(task, raw_input)
