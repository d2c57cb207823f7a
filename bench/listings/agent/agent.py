"""A tool-calling loop, as the openai package's guide has it: two model calls and three tool calls.

The model has each third of the nonce reversed by a tool, and joins the replies. So the answer
proves all five calls.
"""

import json
import time
from typing import Any

from openai import OpenAI

client = OpenAI()

TOOLS: Any = [
    {
        "type": "function",
        "function": {
            "name": "reverse",
            "description": "Reverses a text.",
            "parameters": {
                "type": "object",
                "properties": {"text": {"type": "string"}},
                "required": ["text"],
            },
        },
    }
]


def handler(input: dict[str, Any], ctx: Any) -> dict[str, Any]:
    messages: list[Any] = [
        {"role": "system", "content": "Reverse the user's text, a third at a time."},
        {"role": "user", "content": input["nonce"]},
    ]
    while True:
        completion = client.chat.completions.create(model="bench", messages=messages, tools=TOOLS)
        reply: Any = completion.choices[0].message
        if not reply.tool_calls:
            break
        messages.append(reply)
        for call in reply.tool_calls:
            result = ctx.call_tool(
                f"bench.{call.function.name}", json.loads(call.function.arguments)
            )
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result["text"]})
    if wait := input.get("wait"):
        print(reply.content, flush=True)
        time.sleep(wait)
    return {"proof": reply.content, "run": ctx.run_id}
