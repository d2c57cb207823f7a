"""Scenes: each makes a throwaway client of one library, and uses it as agents do.

A scene is written once for a library's plain and async clients. None is given a key, a proxy or an
address from the environment.
"""

import contextlib
import json
import sys
from collections.abc import Callable, Coroutine, Iterator
from typing import Any, NamedTuple

from . import context

_TIMEOUT = 20
_NAME = "rehearsal"
_SCHEMA = {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}
_TOOL = {"name": "tool", "description": "A tool."}
_ASKED = {"role": "user", "content": "text"}


class Scene(NamedTuple):
    library: str
    script: Callable[[Any, str, bool], Coroutine[Any, Any, None]]
    is_async: bool

    def play(self, authority: str) -> None:
        steps = self.script(sys.modules[self.library], f"http://{authority}", self.is_async)
        if self.is_async:
            _run_on_a_new_loop(steps)
        else:
            with contextlib.suppress(StopIteration):
                steps.send(None)


def _run_on_a_new_loop(steps: Coroutine[Any, Any, None]) -> None:
    import asyncio

    class Threadless(asyncio.SelectorEventLoop):
        def run_in_executor(self, executor: Any, func: Any, *args: Any) -> Any:  # type: ignore[override]
            done = self.create_future()
            done.set_result(func(*args))
            return done

    # A server is parked from inside its own loop.
    running, loop = asyncio._get_running_loop(), Threadless()
    asyncio._set_running_loop(None)
    try:
        loop.run_until_complete(asyncio.Task(steps, loop=loop, name=_NAME))
        loop.run_until_complete(asyncio.Task(loop.shutdown_asyncgens(), loop=loop, name=_NAME))
    finally:
        asyncio._set_running_loop(running)
        loop.close()


async def _got(reply: Any) -> Any:
    return await reply if hasattr(reply, "__await__") else reply


async def _drain(reply: Any) -> None:
    stream = await _got(reply)
    events = [event async for event in stream] if hasattr(stream, "__aiter__") else [*stream]
    for event in events:
        event.model_dump()


def _transport_options() -> dict[str, Any]:
    import ssl

    # An empty context, since reading the trust store would take longer than all the rest.
    return {"verify": ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), "trust_env": False}


@contextlib.asynccontextmanager
async def _sdk_client(sdk: Any, name: str, url: str, is_async: bool) -> Any:
    kind = "Async" if is_async else ""
    http = getattr(sdk, f"Default{kind}HttpxClient")(**_transport_options())
    client = getattr(sdk, kind + name)(
        api_key=_NAME, base_url=url, http_client=http, max_retries=0, timeout=_TIMEOUT
    )
    try:
        yield client
    finally:
        await _got(client.close())


async def _chat(openai: Any, url: str, is_async: bool) -> None:
    async with _sdk_client(openai, "OpenAI", url, is_async) as client:
        create, messages = client.chat.completions.create, [_ASKED]
        tools = [{"type": "function", "function": {**_TOOL, "parameters": _SCHEMA}}]
        reply = await _got(create(model=_NAME, messages=messages, tools=tools))
        reply.model_dump()
        message = reply.choices[0].message
        json.loads(message.tool_calls[0].function.arguments)
        messages += [message, {"role": "tool", "tool_call_id": "call", "content": "text"}]
        await _drain(create(model=_NAME, messages=messages, tools=tools, stream=True))


async def _responses(openai: Any, url: str, is_async: bool) -> None:
    async with _sdk_client(openai, "OpenAI", url, is_async) as client:
        create = client.responses.create
        tools = [{"type": "function", **_TOOL, "parameters": _SCHEMA}]
        reply = await _got(create(model=_NAME, input=[_ASKED], tools=tools))
        result = {"type": "function_call_output", "call_id": "call", "output": reply.output_text}
        items = [_ASKED, *reply.output, result]
        await _drain(create(model=_NAME, input=items, tools=tools, stream=True))


async def _messages(anthropic: Any, url: str, is_async: bool) -> None:
    async with _sdk_client(anthropic, "Anthropic", url, is_async) as client:
        options = {"model": _NAME, "max_tokens": 1, "tools": [{**_TOOL, "input_schema": _SCHEMA}]}
        reply = await _got(client.messages.create(messages=[_ASKED], **options))
        reply.model_dump()
        result = {"type": "tool_result", "tool_use_id": "call", "content": "text"}
        said = [{"role": "assistant", "content": reply.content}, {**_ASKED, "content": [result]}]
        await _drain(client.messages.create(messages=[_ASKED, *said], stream=True, **options))


async def _contents(genai: Any, url: str, is_async: bool) -> None:
    transport = _transport_options()
    http = {
        "client_args": transport,
        "async_client_args": {**transport, "ssl": transport["verify"]},
    }
    http_options = {"base_url": url, "timeout": 1000 * _TIMEOUT, **http}
    whole = genai.Client(api_key=_NAME, vertexai=False, http_options=http_options)
    client = whole.aio if is_async else whole
    tools = [{"function_declarations": [{**_TOOL, "parameters": _SCHEMA}]}]
    options = {"model": _NAME, "config": {"system_instruction": "text", "tools": tools}}
    try:
        reply = await _got(client.models.generate_content(contents="text", **options))
        result = genai.types.Part.from_function_response(name="tool", response={})
        contents = ["text", reply.candidates[0].content, result]
        await _drain(client.models.generate_content_stream(contents=contents, **options))
    finally:
        await _got(client.aclose() if is_async else None)
        whole.close()


async def _httpx(httpx: Any, url: str, is_async: bool) -> None:
    kind = httpx.AsyncClient if is_async else httpx.Client
    client = kind(timeout=_TIMEOUT, **_transport_options())
    try:
        (await _got(client.post(url, params=_ASKED, json=_ASKED))).json()
    finally:
        await _got(client.aclose() if is_async else client.close())


async def _requests(requests: Any, url: str, _: bool) -> None:
    with requests.Session() as session:
        session.trust_env = False
        session.post(url, params=_ASKED, json=_ASKED, timeout=_TIMEOUT).json()


async def _aiohttp(aiohttp: Any, url: str, _: bool) -> None:
    async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=_TIMEOUT)) as session:
        async with session.post(url, params=_ASKED, json=_ASKED) as reply:
            await reply.json()


async def _tool(_module: Any, url: str, _: bool) -> None:
    json.loads(context.post(url, "/tool/tool", json.dumps(_ASKED).encode(), _NAME)[1])


async def _tls(ssl: Any, _url: str, _: bool) -> None:
    """OpenSSL sets up its algorithms at a first handshake."""
    client = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    with contextlib.suppress(ssl.SSLWantReadError):
        client.wrap_bio(ssl.MemoryBIO(), ssl.MemoryBIO(), server_hostname=_NAME).do_handshake()


_PLAIN, _ASYNC, _BOTH = (False,), (True,), (False, True)
_SCRIPTS = (
    ("openai", _chat, _BOTH),
    ("openai", _responses, _BOTH),
    ("anthropic", _messages, _BOTH),
    ("google.genai", _contents, _BOTH),
    ("httpx", _httpx, _BOTH),
    ("httpx2", _httpx, _BOTH),
    ("requests", _requests, _PLAIN),
    ("aiohttp", _aiohttp, _ASYNC),
    ("ssl", _tls, _PLAIN),
    (context.__name__, _tool, _PLAIN),
)

# What those clients are made of. Of OpenTelemetry, only what is idle without its SDK.
PACKAGES = """openai anthropic google.genai httpx httpx2 httpcore httpcore2 h11 anyio sniffio idna
certifi truststore distro jiter pydantic pydantic_core annotated_types typing_extensions
typing_inspection tenacity requests urllib3 charset_normalizer chardet aiohttp aiohappyeyeballs
aiosignal attr frozenlist multidict propcache yarl opentelemetry.trace opentelemetry.context
opentelemetry.util opentelemetry.propagate opentelemetry.propagators
opentelemetry.baggage""".split()


def scenes(words: set[str]) -> Iterator[Scene]:
    """Those of the libraries that are loaded, which an agent with these words in it may use."""
    # Its schemas take several times as long to build as all the rest.
    responds = "responses" in words or not {"agents", "pydantic_ai"}.isdisjoint(sys.modules)
    for library, script, kinds in _SCRIPTS:
        if library in sys.modules and (responds or script is not _responses):
            yield from (
                Scene(library, script, kind) for kind in kinds if not kind or "async" in words
            )
