"""Imports, before the snapshot, libraries that the agent itself imports only in a run."""

import contextlib
import importlib
import importlib.util
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any, NoReturn

from . import unique
from .patches import Patches
from .project import Project
from .watch import Watch, start_cold

# Each API's client, and the modules through which frameworks use it.
_PROVIDERS = {
    "openai": ("openai", "langchain_openai", "pydantic_ai.models.openai", "strands.models.openai"),
    "anthropic": (
        *("anthropic", "langchain_anthropic"),
        *("pydantic_ai.models.anthropic", "strands.models.anthropic"),
    ),
    "gemini": (
        *("google.genai", "langchain_google_genai"),
        *("pydantic_ai.models.google", "google.adk.models.google_llm"),
    ),
}
_FRAMEWORKS = {"langchain": "langchain_core", "pydantic": "pydantic_ai", "google": "google.adk"}


def give_up(why: str) -> NoReturn:
    """The build goes on from a guest in which none of this was done."""
    start_cold("afresh", why)


class EarlyWatch(Watch):
    """These imports would have had a run's values and network, even under "warm: entrypoint"."""

    def __init__(self, project: Project, plan: dict[str, Any], seeds: unique.Seeds) -> None:
        manifest = {"warm": "libraries", "hooks": {}, "entrypoint": "a:b", **plan}
        super().__init__(project, manifest, seeds, serves=plan["serves"])

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        sequence = self._seeds.global_sequence()
        with super().watching(), Patches() as patches:
            sockets = sys.modules["socket"]
            look_up = sockets.getaddrinfo

            def watched_look_up(host: Any, *arguments: Any, **options: Any) -> Any:
                if host not in ("127.0.0.1", b"127.0.0.1"):
                    give_up(f"an import looks up {host!r}")
                return look_up(host, *arguments, **options)

            patches.set(sockets, "getaddrinfo", watched_look_up)
            yield
        if self._seeds.global_sequence() != sequence:
            give_up("an import changes the seeded sequence of random")

    def _check_what_cannot_be_watched(self, tapped: bool) -> None:
        pass  # The interpreter has started, and none of the bundle is loaded here.

    def _read_token(self, caller: FrameType, name: str) -> None:
        give_up(f"{caller.f_code.co_filename} reads {name}")

    def _imported(self, file: str) -> None:
        give_up(f"a library imports {self._name(file)}")


def providers(project: Project, apis: list[str]) -> list[str]:
    """The installed modules that a model's scope implies, and that are not loaded."""
    wanted = []
    for client, *adapters in (_PROVIDERS.get(api, ("",)) for api in apis):
        if client and is_library(project, client):
            wanted += [client, *filter(_has_its_framework, adapters)]
    return [name for name in wanted if name not in sys.modules and is_library(project, name)]


def _has_its_framework(adapter: str) -> bool:
    word = adapter.replace("_", ".").partition(".")[0]
    return _FRAMEWORKS.get(word, word) in sys.modules


def is_library(project: Project, name: str) -> bool:
    """Whether it is installed, and not the bundle's. None of it runs."""
    parts = name.split(".")
    if not all(part.isidentifier() for part in parts) or "__main__" in parts:
        return False
    for depth in range(1, len(parts) + 1):
        try:
            spec = importlib.util.find_spec(".".join(parts[:depth]))
        except (ImportError, ValueError):
            return False
        if spec is None:
            return False
        if spec.origin:  # Otherwise it is a namespace, such as google.
            return not project.owns(spec.origin)
    return False


def load(names: list[str]) -> None:
    for name in names:
        try:
            importlib.import_module(name)
        except Exception as error:
            give_up(f"{name} cannot be imported before a run: {error!r}")


@contextlib.contextmanager
def sparing_memory() -> Iterator[None]:
    """For imports that a run may not want."""
    before = _available_memory()
    yield
    if _available_memory() < before / 2:
        give_up("the providers' modules take half of the memory that runs had left")


def _available_memory() -> int:
    with open("/proc/meminfo", "rb") as counts:
        return int(counts.read().partition(b"MemAvailable:")[2].split()[0])
