"""The handler contract: a function of the input and a context."""

import contextlib
import inspect
import json
from types import GeneratorType
from typing import Any

from . import events
from .failure import ContractError
from .function import Function, settle
from .project import Project
from .result import encode


class Handler:
    def __init__(self, project: Project, entrypoint: str) -> None:
        target, _, name = entrypoint.partition(":")
        found = project.find(entrypoint, "entrypoint")
        if _is_web_application(found):
            raise ContractError(
                f"{name!r} in {target} is a web application, not a handler. "
                "Add these lines to souk.yaml, with the path that takes the input:\n"
                "serve:\n  path: /invocations"
            )
        if isinstance(found, type) and not _makes_a_result(found):
            raise ContractError(
                f"{name!r} in {target} is a class, not a function: "
                "write a function that uses it, and make that the entrypoint"
            )
        if not callable(found):
            found = _adapt(found, target, name)
        self._function = Function(found, name, "input", "ctx")

    def rehearse(self) -> None:
        encode(json.loads('{"text": ["", 1, 1.5, null]}'), "result")

    def run(self, task: dict[str, Any], raw_input: bytes) -> bytes:
        return answer(self._function, task, raw_input)


def answer(function: Function, task: dict[str, Any], raw_input: bytes) -> bytes:
    result: Any = function(task, json.loads(raw_input.decode()))
    last = b""
    if type(result) is GeneratorType:
        result, last = events.drain(result)
    elif hasattr(type(result), "__anext__"):
        result, last = settle(events.adrain(result))
    if last and result is None:
        return last
    try:
        encoded = encode(result, "result")
    except TypeError as error:
        raise ContractError(f"the handler's result is not JSON: {error}") from None
    if len(encoded) > task["result_limit"]:
        raise ContractError(
            f"the result was refused: it has {len(encoded)} bytes, "
            f"and a result may have {task['result_limit']}"
        )
    return encoded


def _makes_a_result(kind: type) -> bool:
    marks = ("model_dump", "__fields__", "__dataclass_fields__", "__await__", "__anext__", "tolist")
    return issubclass(kind, (dict, list, tuple, str)) or any(hasattr(kind, mark) for mark in marks)


def _is_web_application(found: Any) -> bool:
    with contextlib.suppress(TypeError, ValueError):
        names = list(inspect.signature(found).parameters)
        return names in (["scope", "receive", "send"], ["environ", "start_response"])
    return False


def _adapt(runnable: Any, target: str, name: str) -> object:
    """A LangGraph graph, or any LangChain runnable, is a handler as it stands."""
    if not hasattr(runnable, "ainvoke"):
        raise ContractError(
            f"{name!r} in {target} is a {type(runnable).__name__}, not a function: "
            "write a function that calls it, and make that the entrypoint"
        )

    thread: dict[str, str] = {}

    async def invoke(input: object, ctx: Any) -> object:
        # A session's first run names its thread: forks keep that, and no other tenant has it.
        thread.setdefault("thread_id", ctx.run_id)
        if getattr(runnable, "checkpointer", None):
            return await runnable.ainvoke(input, {"configurable": dict(thread)})
        return await runnable.ainvoke(input)

    return invoke
