import os
import random
import ssl
import time
import uuid

from fastapi import BackgroundTasks, FastAPI, Header
from fastapi.responses import StreamingResponse

app = FastAPI()


def count(fail):
    yield 'data: {"n": 1}\n\n'
    if fail:
        raise ValueError("no such order")
    yield 'data: {"n": 2}\n\n'


@app.post("/invocations")
def invoke(payload: dict, tasks: BackgroundTasks, souk_run_id: str = Header()):
    if payload.get("later"):
        tasks.add_task(lambda: (time.sleep(1), print("saved later")))
    if payload.get("stream"):
        return StreamingResponse(count(payload.get("fail")), media_type="text/event-stream")
    return {
        "drawn": [random.random(), str(uuid.uuid4()), ssl.RAND_bytes(8).hex()],
        "now": time.time(),
        "mode": os.environ["MODE"],
        "token": os.environ["SOUK_RUN_TOKEN"],
        "run": souk_run_id,
    }
