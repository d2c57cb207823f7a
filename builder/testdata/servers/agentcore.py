import os
import random
import time
import uuid

from bedrock_agentcore.runtime import BedrockAgentCoreApp

app = BedrockAgentCoreApp()


async def count(fail):
    yield {"n": 1}
    if fail:
        raise ValueError("no such order")
    yield {"n": 2}


@app.entrypoint
def invoke(payload, context):
    if payload.get("stream"):
        return count(payload.get("fail"))
    return {
        "drawn": [random.random(), str(uuid.uuid4())],
        "now": time.time(),
        "mode": os.environ["MODE"],
        "token": os.environ["SOUK_RUN_TOKEN"],
        "run": context.session_id,
    }


if __name__ == "__main__":
    app.run()
