"""Tells the builder which libraries a self-test imports, for a second snapshot to hold."""

import _thread
import contextlib
import os
import sys
from collections.abc import Callable

_VARIABLE = "SOUK_LATE_IMPORTS"


def learn(run_env: dict[str, str], is_own: Callable[[str], bool]) -> None:
    """In a self-test, append a line to a file for each import: how many modules came, and its name.

    What a library imports for itself is left out, since it will again.
    """
    if _VARIABLE not in run_env:
        return
    path, bootstrap = os.environ.pop(_VARIABLE), sys.modules["_frozen_importlib"]
    find_and_load = bootstrap._find_and_load
    found: dict[int, list[str]] = {}
    environment = vars(os.environ)["_data"]
    known = dict(environment)

    def load(name: str, *arguments: object, **options: object) -> object:
        nonlocal known
        thread, modules = _thread.get_ident(), len(sys.modules)
        outermost = thread not in found
        if outermost and environment != known:
            # The agent has set a variable, which any import from now on may read.
            vars(bootstrap)["_find_and_load"] = find_and_load
        if name in sys.modules or bootstrap._find_and_load is find_and_load:
            return find_and_load(name, *arguments, **options)
        lines = found.setdefault(thread, [])
        start = len(lines)
        try:
            module = find_and_load(name, *arguments, **options)
            file = _file_of(module)
            if file and not is_own(file):
                lines[start:] = [f"{len(sys.modules) - modules} {name}\n"]
                if outermost:
                    known = dict(environment)
            return module
        finally:
            if outermost and found.pop(thread) and environment == known:
                with contextlib.suppress(OSError), open(path, "a") as file_of_names:
                    file_of_names.writelines(lines)

    vars(bootstrap)["_find_and_load"] = load


def _file_of(module: object) -> str | None:
    # Not getattr, which would wake a lazy module.
    with contextlib.suppress(AttributeError):
        file: str | None = object.__getattribute__(module, "__dict__").get("__file__")
        return file
    return None
