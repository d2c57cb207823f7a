"""Makes the bundle importable as if it were installed: installing it would slow every build."""

import glob
import importlib
import importlib.util
import os
import re
import sys
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

from . import shadows
from .failure import ContractError

_by_path: dict[str, ModuleType] = {}


class Project:
    def __init__(self, bundle: str) -> None:
        self.bundle = bundle
        self.imported_by_path: Callable[[str], None] = lambda _: None
        self._vendored = set(vendored(bundle))
        config = _read_pyproject(bundle)
        folders = (os.path.normpath(os.path.join(bundle, name)) for name in _source_roots(config))
        self._roots = [path for path in dict.fromkeys(folders) if os.path.isdir(path)]
        # The runtime's folder is on the path only so that it could be started.
        sys.path[:1] = self._roots
        if len(self._roots) > 1:  # For the agent's subprocesses.
            paths = [*self._roots, *filter(None, [os.environ.get("PYTHONPATH")])]
            os.environ["PYTHONPATH"] = os.pathsep.join(paths)
        _describe(config)

    def owns(self, file: str) -> bool:
        """Whether a file is the bundle's own code, and not a library that was installed in it."""
        is_library = "/site-packages/" in file or file.removesuffix("c") in self._vendored
        return file.startswith(self.bundle + os.sep) and not is_library

    def start_from(self, entrypoint: str) -> None:
        """Put first the modules beside a script or a lone file, or else at the bundle's top."""
        target, _, name = entrypoint.partition(":")
        path = os.path.normpath(os.path.join(self.bundle, target))
        folder = os.path.dirname(path)
        if not os.path.isfile(path) or (
            name and (os.path.exists(f"{folder}/__init__.py") or _imports_relatively(path))
        ):
            folder = self.bundle
        shadows.honour(folder, self.owns, self._load)

    def module_name(self, target: str) -> str:
        """Name a file as imports would. A file in no package has its folder on the path."""
        if not target.endswith(".py"):
            return target
        path = os.path.join(self.bundle, target)
        folder = os.path.dirname(path)
        root = max((root for root in self._roots if path.startswith(root + os.sep)), key=len)
        if root == self.bundle and not os.path.exists(os.path.join(folder, "__init__.py")):
            # Relative imports need a package, and a folder is one even without that file.
            if folder not in sys.path:
                sys.path.insert(0, folder)
            if not _imports_relatively(path):
                root = folder
        if root not in sys.path:
            sys.path.insert(0, root)
        name = os.path.relpath(path, root).removesuffix(".py").replace(os.sep, ".")
        return name.removesuffix(".__init__")

    def find(self, reference: str, key: str) -> Any:
        """Import the object that a key of souk.yaml names."""
        target, _, name = reference.partition(":")
        found: object = self._import(target)
        for part in name.split("."):
            if not hasattr(found, part):
                raise ContractError(f"{target} defines no {name!r}: check {key} in souk.yaml")
            found = getattr(found, part)
        return found

    def _import(self, target: str) -> ModuleType:
        name = self.module_name(target)
        if not target.endswith(".py"):
            return importlib.import_module(name)
        path = os.path.join(self.bundle, target)
        if name != os.path.basename(path).removesuffix(".py"):
            return importlib.import_module(name)
        return self._load(name, path)

    def _load(self, name: str, path: str) -> ModuleType:
        """By its path: the file may have the name of a module that is loaded, such as token.py."""
        for module in (sys.modules.get(name), _by_path.get(path)):
            if module and getattr(module, "__file__", None) == path:
                return module
        spec = importlib.util.spec_from_file_location(name, path)
        if spec is None or spec.loader is None:
            raise ContractError(f"{os.path.relpath(path, self.bundle)} cannot be imported")
        module = _by_path[path] = importlib.util.module_from_spec(spec)
        sys.modules.setdefault(name, module)
        try:
            spec.loader.exec_module(module)
        except BaseException:
            del _by_path[path]
            raise
        self.imported_by_path(path)
        return module


def vendored(bundle: str) -> Iterator[str]:
    """The modules that `pip install --target` has put in the bundle."""
    for info in glob.glob(f"{bundle}/*.dist-info") + glob.glob(f"{bundle}/*/*.dist-info"):
        # What came from a path may be the publisher's own project.
        if os.path.isfile(f"{info}/RECORD") and not os.path.exists(f"{info}/direct_url.json"):
            with open(f"{info}/RECORD", errors="replace") as record:
                files = re.findall(r"^(.*\.(?:py|so)),", record.read(), re.MULTILINE)
            yield from (os.path.join(os.path.dirname(info), file) for file in files)


def _imports_relatively(path: str) -> bool:
    with open(path, "rb") as file:
        return bool(re.search(rb"^[ \t]*from[ \t]+\.", file.read(), re.MULTILINE))


def _read_pyproject(bundle: str) -> dict[str, Any]:
    path = os.path.join(bundle, "pyproject.toml")
    if not os.path.isfile(path) or not importlib.util.find_spec("tomllib"):  # New in 3.11.
        return {}
    import tomllib

    with open(path, "rb") as file:
        return tomllib.load(file)


def _values(config: Any, *keys: str) -> list[str]:
    """Collect the strings under a path of keys, looking into any lists on the way."""
    if isinstance(config, list):
        return [value for item in config for value in _values(item, *keys)]
    if keys:
        return _values(config.get(keys[0]), *keys[1:]) if isinstance(config, dict) else []
    return [config] if isinstance(config, str) else []


def _source_roots(config: dict[str, Any]) -> list[str]:
    tool = config.get("tool")
    hatch_packages = _values(tool, "hatch", "build", "targets", "wheel", "packages")
    return [
        ".",
        "src",
        *_values(tool, "setuptools", "package-dir", ""),
        *_values(tool, "setuptools", "packages", "find", "where"),
        *_values(tool, "poetry", "packages", "from"),
        *_values(tool, "uv", "build-backend", "module-root"),
        *map(os.path.dirname, hatch_packages),
    ]


def _describe(config: dict[str, Any]) -> None:
    """Answer importlib.metadata, which packages often ask for their own version."""
    project = config.get("project") or config.get("tool", {}).get("poetry")
    if not (names := _values(project, "name")):
        return
    import tempfile

    site = tempfile.mkdtemp(prefix="souk-project-")
    version = (*_values(project, "version"), "0")[0]
    folder = os.path.join(site, re.sub(r"\W+", "_", names[0]) + ".dist-info")
    os.mkdir(folder)
    with open(os.path.join(folder, "METADATA"), "w") as file:
        file.write(f"Metadata-Version: 2.1\nName: {names[0]}\nVersion: {version}\n")
    sys.path.append(site)  # Last, so that a real install comes first.
