"""What the stand-in server says: each provider's reply, with a text and a call of a tool."""

import functools
import json
from typing import Any

_ID = {"id": "rehearsal", "model": "rehearsal"}
_FUNCTION = {"name": "tool", "arguments": "{}"}


def answer(request: bytes) -> tuple[bytes, bytes]:
    path = request.split(maxsplit=2)[1]
    return _reply(path, b"alt=sse" in path or b'"stream":true' in request.replace(b" ", b""))


@functools.cache
def _reply(path: bytes, streamed: bool) -> tuple[bytes, bytes]:
    apis = {
        b"/chat/": _chat,
        b"/responses": _response,
        b"/messages": _message,
        b"Content": _content,
    }
    api = next((api for part, api in apis.items() if part in path), None)
    whole, events = api() if api else ({"text": "text", "numbers": [1, 1.5]}, [])
    if not streamed:
        return b"application/json", json.dumps(whole).encode()
    names = (f"event: {event['type']}\n" if "type" in event else "" for event in events)
    lines = (
        f"{name}data: {json.dumps(event)}\n\n" for name, event in zip(names, events, strict=True)
    )
    return b"text/event-stream", "".join(lines).encode()


def _chat() -> tuple[Any, list[Any]]:
    call = {"id": "call", "type": "function", "function": _FUNCTION}
    message = {"role": "assistant", "content": "text", "refusal": None, "tool_calls": [call]}
    choice = {"index": 0, "finish_reason": "tool_calls", "logprobs": None}
    usage = {
        **{"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2},
        "prompt_tokens_details": {"cached_tokens": 0},
        "completion_tokens_details": {"reasoning_tokens": 0},
    }
    both = {**_ID, "created": 1, "usage": usage}
    delta = {**message, "tool_calls": [{**call, "index": 0}]}
    chunk = {**both, "object": "chat.completion.chunk", "choices": [{**choice, "delta": delta}]}
    return {**both, "object": "chat.completion", "choices": [{**choice, "message": message}]}, [
        chunk
    ]


def _response() -> tuple[Any, list[Any]]:
    text = {"type": "output_text", "text": "text", "annotations": []}
    done = {"id": "item", "status": "completed"}
    output = [
        {**done, "type": "message", "role": "assistant", "content": [text]},
        {**done, "type": "function_call", "call_id": "call", **_FUNCTION},
    ]
    usage = {
        **{"input_tokens": 1, "output_tokens": 1, "total_tokens": 2},
        "input_tokens_details": {"cached_tokens": 0},
        "output_tokens_details": {"reasoning_tokens": 0},
    }
    whole = {**done, **_ID, "object": "response", "created_at": 1, "output": output, "usage": usage}
    whole |= {"parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
    place = {"item_id": "item", "output_index": 0, "content_index": 0, "logprobs": []}
    return whole, [
        {"type": "response.output_text.delta", "sequence_number": 0, "delta": "text", **place},
        {"type": "response.completed", "sequence_number": 1, "response": whole},
    ]


def _message() -> tuple[Any, list[Any]]:
    text = {"type": "text", "text": "text"}
    call = {"type": "tool_use", "id": "call", "name": "tool", "input": {}}
    usage, end = {"input_tokens": 1, "output_tokens": 1}, {"stop_reason": "tool_use"}
    whole = {**_ID, **end, "type": "message", "role": "assistant", "usage": usage}
    return {**whole, "content": [text, call]}, [
        {"type": "message_start", "message": {**whole, "content": []}},
        {"type": "content_block_start", "index": 0, "content_block": text},
        {"type": "content_block_delta", "index": 0, "delta": {**text, "type": "text_delta"}},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": end, "usage": usage},
        {"type": "message_stop"},
    ]


def _content() -> tuple[Any, list[Any]]:
    parts = [{"text": "text"}, {"functionCall": {"name": "tool", "args": {}}}]
    whole = {
        "candidates": [{"content": {"role": "model", "parts": parts}, "finishReason": "STOP"}],
        "usageMetadata": {"promptTokenCount": 1, "candidatesTokenCount": 1, "totalTokenCount": 2},
    }
    return whole, [whole]
