"""Starts a bundle's server: a script, or an ASGI or WSGI application."""

import contextlib
import importlib
import inspect
import os
import runpy
import sys
from typing import Any

from . import failure, member
from .failure import ContractError
from .project import Project


def _serve(app: Any, entrypoint: str) -> None:
    port = int(os.environ["PORT"])
    if not callable(app):
        raise ContractError(f"{entrypoint} is a {type(app).__name__}, not an ASGI or WSGI app")
    if inspect.iscoroutinefunction(app) or inspect.iscoroutinefunction(type(app).__call__):
        try:
            import uvicorn  # type: ignore[import-not-found, unused-ignore]
        except ModuleNotFoundError:
            raise ContractError(f"add uvicorn to the dependencies, to serve {entrypoint}") from None
        uvicorn.run(app, host="127.0.0.1", port=port)
    else:
        from wsgiref.simple_server import make_server

        make_server("127.0.0.1", port, app).serve_forever()


def _preload_uvicorn() -> None:
    """Frameworks import it only as they start to serve."""
    if "starlette" in sys.modules:
        for part in ("loops.auto", "protocols.http.auto", "protocols.websockets.auto"):
            with contextlib.suppress(ImportError):
                importlib.import_module(f"uvicorn.{part}")


def _start(bundle: str, entrypoint: str) -> None:
    os.chdir(bundle)
    project = Project(bundle)
    target, _, name = entrypoint.partition(":")
    path = os.path.join(bundle, target)
    sys.argv = [path]
    project.start_from(entrypoint)
    if not name:
        sys.path.insert(0, os.path.dirname(path))
    if me := member.current:
        me.startup.overlook()
        if me.options["start"] == "preloaded":
            from .dependencies import preload

            preload(project, [target], me.options["settings"])
            _preload_uvicorn()
            me.await_run()
    if name:
        app = project.find(entrypoint, "entrypoint")
        if me:
            me.startup.imported(path)
        _serve(app, entrypoint)
    else:
        runpy.run_path(path, run_name="__main__")


def main() -> None:
    try:
        _start(*sys.argv[1:])
    except Exception as error:
        sys.exit(failure.report(error).code)
