"""Written by `souk init`, for souk_adapter.py: reads the input, and imports a script."""

import ast
import contextlib
import re
import sys
from collections.abc import Iterator, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import CodeType
from typing import Any


class Turn:
    """An input: a text, {"prompt": TEXT} or {"messages": [{"role": ..., "content": ...}]}."""

    def __init__(self, input: Any, *, needs_prompt: bool = True) -> None:
        self.values: dict[str, Any] = dict(input) if isinstance(input, dict) else {"prompt": input}
        """The input's other keys."""
        self.stream: bool = self.values.pop("stream", True)
        self.messages: list[Any] = []
        for key in ("history", "messages", "message", "prompt"):
            given = self.values.pop(key, None) or []
            self.messages += given if isinstance(given, list) else [given]
        self.messages = [
            {"role": "user", "content": each} if isinstance(each, str) else each
            for each in self.messages
        ]
        if (needs_prompt and not self.messages) or not all(
            isinstance(each, dict) for each in self.messages
        ):
            raise ValueError(
                'the input must be {"prompt": "..."}, '
                'or {"messages": [{"role": "user", "content": "..."}]}'
            )
        self.earlier = self.messages[:-1]
        """If the caller sends any, they take the place of what a session remembers."""
        self.prompt = text_of(self.messages[-1]) if self.messages else ""

    def as_text(self, remembered: Sequence[Any] = ()) -> str:
        """The conversation as one prompt, for an agent that takes no messages."""
        said = [f"{each.get('role')}: {text_of(each)}" for each in self.earlier or remembered]
        return "\n".join(["The conversation so far:", *said, "", self.prompt][0 if said else -1 :])


def text_of(message: dict[str, Any]) -> str:
    content = message.get("content") or ""
    if isinstance(content, str):
        return content
    if not all(isinstance(part, dict) and "text" in part for part in content):
        return str(content)
    return "".join(part["text"] for part in content)


@contextlib.contextmanager
def script(module: str, *, runs: str, name: str = "", call: str = "") -> Iterator[None]:
    """In here, importing a script makes its agent, and does not go on to try it out.

    It stops at the first statement that calls what matches runs. The module then has name,
    even if a function made it. With call it has souk_call: that call, as a functools.partial.
    """

    class Loader(SourceFileLoader):
        def get_code(self, fullname: str) -> CodeType:
            tree = ast.parse(self.get_data(self.path), self.path)
            tree.body = _Script(tree, runs, name, call).set_up(tree.body)
            return compile(ast.fix_missing_locations(tree), self.path, "exec", dont_inherit=True)

    class Finder:
        def find_spec(self, fullname: str, path: Any, target: Any = None) -> ModuleSpec | None:
            spec = PathFinder.find_spec(fullname, path) if fullname == module else None
            if spec and spec.origin:
                spec.loader = Loader(fullname, spec.origin)
            return spec

    sys.meta_path.insert(0, finder := Finder())
    try:
        yield
    finally:
        sys.meta_path.remove(finder)


_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_DEFINITIONS = (*_FUNCTIONS, ast.ClassDef, ast.Import, ast.ImportFrom)


class _Script:
    def __init__(self, tree: ast.Module, runs: str, name: str, call: str) -> None:
        self._runs = re.compile(rf"(?:{runs}|^input)$")
        self._runners: set[str] = set()
        functions = [node for node in tree.body if isinstance(node, _FUNCTIONS)]
        # A tool may run another agent, but to list it is not to run it.
        while more := {each.name for each in functions if self._is_trial(each)} - self._runners:
            self._runners |= more

        def is_agent(node: ast.AST) -> bool:
            if isinstance(node, ast.Call):
                return ast.unparse(node.func).rpartition(".")[2] == call
            return (
                isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store) and node.id == name
            )

        outermost_first = (node for node in ast.walk(tree) if is_agent(node))
        if (agent := next(outermost_first, None)) is None:
            raise ImportError(f"the script no longer has {name or call}: edit souk_adapter.py")
        self._agent: ast.AST = agent

    def _is_trial(self, statement: ast.AST) -> bool:
        for node in ast.walk(statement):
            if isinstance(node, ast.Call):
                called = ast.unparse(node.func)
                if called.endswith(".run") and node.args:  # As in anyio.run(main).
                    if ast.unparse(node.args[0]) in self._runners:
                        return True
                if called in self._runners or self._runs.search(called):
                    return True
        return False

    def set_up(self, body: list[ast.stmt]) -> list[ast.stmt]:
        """What comes before the trial, there and in each block on the way to the agent."""
        kept: list[ast.stmt] = []
        inner: list[ast.stmt] = []
        trying = False
        for statement in body:
            holds_agent = self._agent in ast.walk(statement)
            guarded = isinstance(statement, ast.If) and "__name__" in ast.unparse(statement.test)
            if isinstance(statement, _DEFINITIONS):
                kept.append(statement)
            elif not guarded:
                trying = trying or self._is_trial(statement) or isinstance(statement, ast.Return)
                if not trying:
                    kept.append(statement)
                    continue
            if holds_agent:
                inner = self._within(statement)
        return kept + inner

    def _within(self, statement: ast.stmt) -> list[ast.stmt]:
        for field in ("body", "orelse"):
            block = getattr(statement, field, [])
            if any(self._agent in ast.walk(each) for each in block):
                return self.set_up(block)
        if not isinstance(call := self._agent, ast.Call):
            return [statement]
        keywords = [keyword for keyword in call.keywords if keyword.arg != "prompt"]
        partial = ast.parse("__import__('functools').partial", mode="eval").body
        bound = ast.Call(partial, [call.func, *call.args], keywords)
        return [ast.copy_location(ast.Assign([ast.Name("souk_call", ast.Store())], bound), call)]
