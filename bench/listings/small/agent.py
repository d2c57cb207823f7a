"""A handler with no dependencies. Its answer proves that it ran, and in which run."""

import os
import time
from typing import Any

remembered: list[bytes] = []


def handler(input: dict[str, Any], ctx: Any) -> dict[str, str | int]:
    if "ask" in input:
        input = ctx.ask("What is the input?")
    proof = input["nonce"][::-1]
    if wait := input.get("wait"):
        print(proof, flush=True)
        time.sleep(wait)
    if "events" in input:
        for number in range(input["events"]):
            # Taking turns between the streams gives each number a date of its own in the log.
            os.write(1 + number % 2, b"%d\n" % number)
            ctx.emit(number)
            time.sleep(0.02)
    if ctx.session:
        remembered.append(os.urandom(1024))
        return {"proof": proof, "run": ctx.run_id, "turns": len(remembered)}
    return {"proof": proof, "run": ctx.run_id}
