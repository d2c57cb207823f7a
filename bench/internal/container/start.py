"""The least that starts a handler in a container: one task in, one marked line out."""

import importlib
import json
import sys
import types

module, _, name = sys.argv[1].partition(":")
handler = getattr(importlib.import_module(module), name)
task = json.load(sys.stdin)
arguments = (task["input"], types.SimpleNamespace(run_id=task["run"], session=None))
result = handler(*arguments[: handler.__code__.co_argcount])
if isinstance(result, types.CoroutineType):
    result = importlib.import_module("asyncio").run(result)
print("\n" + task["run"], json.dumps(result), flush=True)
