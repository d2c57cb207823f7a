"""Does, once, what libraries would otherwise do at their first use in every run."""

import contextlib
import importlib
import json
import os
import sys
from functools import partial
from typing import TYPE_CHECKING, Any

from . import unique
from .lazy import LAZY_IMPORTS
from .project import Project

if TYPE_CHECKING:
    from .clients import Scene

# Python specializes a function's bytecode once it has run 8 times.
_REPEATS = 9

_scenes: "list[Scene]" = []


def warm_libraries() -> None:
    for library, modules in LAZY_IMPORTS.items():
        if library in sys.modules:
            for module in modules:
                # Another release of the library may be laid out differently.
                with contextlib.suppress(Exception):
                    importlib.import_module(module)


def take_plan() -> dict[str, Any]:
    """The builder's, which is a warmingPlan there. It is empty if there is nothing to do."""
    plan: dict[str, Any] = json.loads(os.environ.pop("SOUK_WARMING", "{}"))
    return plan


def follow(plan: dict[str, Any], project: Project, seeds: unique.Seeds) -> None:
    """Call it once the agent is loaded, before the snapshot."""
    if not plan:
        return
    from . import early

    late = [name for name in plan["late"] if early.is_library(project, name)]
    providers = early.providers(project, plan["apis"])
    with contextlib.ExitStack() as watched:
        if late or providers or (plan["network"] and _uses_a_client()):
            # From this line on, the builder takes a failure to be ours.
            os.write(2, b"souk: warming libraries\n")
            watched.enter_context(early.EarlyWatch(project, plan, seeds).watching())
            early.load(late)
            with early.sparing_memory():
                early.load(early.providers(project, plan["apis"]))
            warm_libraries()
        else:
            # Only the standard library is played, so nothing is left half done.
            watched.enter_context(contextlib.suppress(Exception))
        if plan["network"]:
            _cast(plan, project)


def _uses_a_client() -> bool:
    return not {"httpx", "httpx2", "requests", "aiohttp"}.isdisjoint(sys.modules)


def _cast(plan: dict[str, Any], project: Project) -> None:
    """Try each scene, and keep those that run nothing but the libraries' own code."""
    from . import clients, function, replies, standin, unseen

    fence = unseen.Fence(clients.PACKAGES, project.owns)
    words = {*plan["mentions"], *(["async"] if function.has_loop() else [])}
    passed = []
    with unseen.by_the_agent(), standin.serving(replies.answer) as authority:
        for scene in clients.scenes(words):
            if obstacle := fence.obstacle(partial(scene.play, authority)):
                print(
                    f"souk: {scene.library} is not warmed, because of {obstacle}",
                    file=sys.__stderr__,
                )
            else:
                passed.append(scene)
        for scene in passed * _REPEATS:
            # A signal just before a client blocks is handled only once the client has timed out.
            with contextlib.suppress(Exception):
                scene.play(authority)
        if "httpx" in sys.modules or "httpx2" in sys.modules:
            from .trust import keep_spare_contexts

            fence.obstacle(keep_spare_contexts)
    _scenes[:] = passed


def rehearse() -> None:
    """Play the scenes again in a ready fork, which is as they left it. Call it unseen."""
    if _scenes:
        from . import replies, standin

        with standin.serving(replies.answer) as authority:
            for scene in _scenes:
                scene.play(authority)
