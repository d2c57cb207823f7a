"""Gives the bundle its own token.py, as plain Python would, though the runtime has loaded another.

The runtime and the libraries keep the standard module, which they could not do without.
"""

import builtins
import os
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from .failure import ContractError

# Plain Python has these before it looks in any folder.
_FIRST = {
    *sys.builtin_module_names,
    *("__main__", "abc", "codecs", "encodings", "genericpath", "io", "ntpath", "os"),
    *("posixpath", "runpy", "site", "sitecustomize", "stat", "zipimport"),
}


def honour(
    folder: str, owns: Callable[[str], bool], load: Callable[[str, str], ModuleType]
) -> None:
    """Takes the folder that plain Python would look in first. Most have nothing to honour."""
    standard = {*getattr(sys, "stdlib_module_names", ()), *sys.modules} - _FIRST
    paths = {
        name: path
        for name in standard & {entry.removesuffix(".py") for entry in os.listdir(folder)}
        for path in (f"{folder}/{name}.py", f"{folder}/{name}/__init__.py")
        if os.path.isfile(path)
    }
    plain_import = builtins.__import__

    def own_import(
        name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> ModuleType:
        top = name.partition(".")[0]
        path, loaded = paths.get(top), sys.modules.get(top)
        if path and loaded and not level and getattr(loaded, "__file__", None) != path:
            importer = sys._getframe(1).f_code.co_filename if folder in sys.path else ""
            # Only an import statement: code in C passes a list, and wants the standard module.
            if importer != path and owns(importer) and not isinstance(fromlist, list):
                if name == top and not path.endswith("/__init__.py"):
                    return load(name, path)
                raise ContractError(
                    f"{os.path.relpath(path, folder)} has the name of Python's own module "
                    f"{top}, which Souk has loaded: rename it"
                )
        return plain_import(name, globals, locals, fromlist, level)

    if paths:
        builtins.__import__ = own_import  # type: ignore[assignment, unused-ignore]
