"""What libraries import at their first use, rather than when they are imported."""

_HTTP_STACK = ("encodings.idna", "h11", "anyio._backends._asyncio")

LAZY_IMPORTS = {
    "socket": ("encodings.idna",),
    "httpx": ("httpcore", *_HTTP_STACK),
    "httpx2": ("httpcore2", *_HTTP_STACK),
    "starlette": ("anyio._backends._asyncio", "anyio.to_thread"),
    "numpy": ("numpy.random",),
    "asyncio": ("concurrent.futures.thread",),
    "openai": (
        "openai.resources.chat.chat",
        "openai.resources.chat.completions.completions",
        "openai.resources.responses.responses",
    ),
    "anthropic": ("anthropic.resources.messages.messages",),
    "langchain_core": (
        "langchain_core.tracers.context",
        "langchain_core.tracers.run_collector",
        "langchain_core.tracers.stdout",
        "langchain_core.messages.block_translators.langchain_v0",
    ),
}
