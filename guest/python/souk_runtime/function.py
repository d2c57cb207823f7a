"""Calls one of the agent's functions, plain or async."""

import inspect
import re
import warnings
from collections.abc import Awaitable
from typing import TYPE_CHECKING, Any, TypeVar

from .context import Context
from .failure import ContractError

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

_T = TypeVar("_T")
_loop: "AbstractEventLoop | None" = None


class Function:
    def __init__(self, function: Any, name: str, *parameters: str) -> None:
        """The function takes the parameters, and may leave out a last one named ctx."""
        if not callable(function):
            raise ContractError(f"{name} is a {type(function).__name__}, not a function")
        self._function = function
        self._wants_context = _wants_context(function, name, parameters)
        if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
            settle(_nothing())

    def __call__(self, task: dict[str, Any], *arguments: object) -> object:
        if self._wants_context:
            arguments = (*arguments, Context(task))
        result = self._function(*arguments)
        return settle(result) if hasattr(type(result), "__await__") else result


def settle(pending: Awaitable[_T]) -> _T:
    global _loop
    if _loop is None or _loop.is_closed():
        _loop = _event_loop()
    return _loop.run_until_complete(pending)


def has_loop() -> bool:
    return _loop is not None


def end_tasks() -> None:
    """End what is left on the loop as asyncio.run does, so that its clean-up runs."""
    if _loop is None or _loop.is_closed() or _loop.is_running():
        return
    import asyncio

    if tasks := asyncio.all_tasks(_loop):
        for task in tasks:
            task.cancel()
        _loop.run_until_complete(asyncio.wait(tasks))
    if getattr(_loop, "_asyncgens", True):
        _loop.run_until_complete(_loop.shutdown_asyncgens())


def _event_loop() -> "AbstractEventLoop":
    """The loop that the imports used, if there is one: their clients belong to it."""
    import asyncio  # Plain handlers should not carry it.

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)
            loop = asyncio.get_event_loop()
    except RuntimeError:
        loop = None
    if loop is None or loop.is_closed():
        loop = asyncio.new_event_loop()
        asyncio.set_event_loop(loop)
    return loop


async def _nothing() -> None:
    pass


def _is_an_option(parameter: inspect.Parameter) -> bool:
    """As in run(topic, verbose=False), which a context would turn on."""
    is_context = re.search(r"ctx|context|^_*c?$", parameter.name, re.IGNORECASE)
    return parameter.default is not parameter.empty and not is_context


def _wants_context(function: Any, name: str, parameters: tuple[str, ...]) -> bool:
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):
        return "ctx" in parameters
    without = [other for other in parameters if other != "ctx"]
    following = list(signature.parameters.values())[len(without) :]
    choices = (without,) if following and _is_an_option(following[0]) else (parameters, without)
    for arguments in choices:
        try:
            signature.bind(*arguments)
        except TypeError:
            continue
        return "ctx" in arguments
    raise ContractError(f"{name}{signature} must take ({', '.join(parameters)})")
