"""Runs the code that a test sends, after doing at import what real agents do."""

import asyncio
import fcntl
import gc
import os
import random
import secrets  # noqa: F401
import ssl
import tempfile
import time  # noqa: F401
import uuid

own_generator = random.Random()
drawn_at_import = (
    random.gauss(),
    ssl.RAND_bytes(8),
    uuid.uuid4(),
    os.urandom(8),
    tempfile.mktemp(),
)
token_at_import = os.environ["SOUK_RUN_TOKEN"]
loop_at_import = asyncio.get_event_loop()
gc.freeze()
# The kernel replaces an old seed by itself, which would hide a fork that was not given one.
RNDRESEEDCRNG = 0x5207
with open("/dev/urandom", "rb") as kernel:
    fcntl.ioctl(kernel, RNDRESEEDCRNG)


def inner():
    raise ValueError("bad invoice")


async def raises_async():
    inner()


def handler(input, ctx):
    scope = {**globals(), "ctx": ctx, "result": None}
    exec(input, scope)
    return scope["result"]
