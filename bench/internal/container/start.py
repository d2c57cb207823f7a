"""The least that starts a handler in a container: one task in, one marked line out."""

import importlib
import json
import os
import sys
import types


def call_tool(name: str, args: object) -> object:
    import http.client

    connection = http.client.HTTPConnection(os.environ["SOUK_BROKER_URL"].removeprefix("http://"))
    connection.request("POST", f"/tool/{name}", json.dumps(args).encode())
    return json.load(connection.getresponse())


module, _, name = sys.argv[1].partition(":")
handler = getattr(importlib.import_module(module), name)
task = json.load(sys.stdin)
context = types.SimpleNamespace(run_id=task["run"], session=None, call_tool=call_tool)
result = handler(*(task["input"], context)[: handler.__code__.co_argcount])
if isinstance(result, types.CoroutineType):
    result = importlib.import_module("asyncio").run(result)
print("\n" + task["run"], json.dumps(result), flush=True)
