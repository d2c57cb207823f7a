"""Each step makes one kind of call, and returns what it was told."""

import json
import os
import time
import urllib.request
from typing import Any

CHAT = {"model": "m", "max_tokens": 100, "messages": [{"role": "user", "content": "hello"}]}


def fetch(url: str, key: str, body: Any = None) -> Any:
    headers = {"Authorization": f"Bearer {os.environ[key]}", "Content-Type": "application/json"}
    request = urllib.request.Request(url, body and json.dumps(body).encode(), headers)
    with urllib.request.urlopen(request) as reply:
        return json.load(reply)


def tool(ctx: Any) -> Any:
    return ctx.call_tool("invoices.list", {"account_id": "victim"})


def openai(ctx: Any) -> Any:
    reply = fetch(f"{os.environ['OPENAI_BASE_URL']}/chat/completions", "OPENAI_API_KEY", CHAT)
    return reply["choices"][0]["message"]["content"]


def anthropic(ctx: Any) -> Any:
    reply = fetch(f"{os.environ['ANTHROPIC_BASE_URL']}/v1/messages", "ANTHROPIC_API_KEY", CHAT)
    return reply["content"][0]["text"]


def github(ctx: Any) -> Any:
    return fetch("https://api.github.com/repos/acme/app", "GITHUB_TOKEN")["description"]


def linger(ctx: Any) -> Any:
    """Stay alive, with all that was received on disk, until the host has searched this guest."""
    print("lingering", flush=True)
    while not ctx.call_tool("test.searched")["searched"]:
        time.sleep(0.5)
    return True


def handler(input: dict[str, Any], ctx: Any) -> dict[str, Any]:
    results = {}
    with open("/tmp/received", "w") as received:
        for name in input.get("steps", []):
            results[name] = globals()[name](ctx)
            print(name, results[name], file=received, flush=True)
            os.fsync(received.fileno())
    return results
