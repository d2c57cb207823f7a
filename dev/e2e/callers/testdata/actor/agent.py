"""Does what its input says, in this order."""

import shutil
import time

turns = 0


def handler(input, ctx):
    global turns
    turns += 1
    result = {"turns": turns, "run": ctx.run_id}
    for value in input.get("emit", []):
        yield value
        time.sleep(input.get("pause", 0))
    if "print" in input:
        print(input["print"])
    if "copy" in input:
        shutil.copytree("/run/in", "/run/out", dirs_exist_ok=True)
    if "ask" in input:
        result["answer"] = ctx.ask(input["ask"])
        yield "answered"
    for recipient in input.get("pay", []):
        try:
            ctx.call_tool("payments.send", {"recipient": recipient})
            yield "paid"
        except ctx.ToolError as error:
            yield error.reason
    time.sleep(input.get("sleep", 0))
    if "fail" in input:
        raise ValueError(input["fail"])
    return input.get("result", result)
