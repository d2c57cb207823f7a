"""Drives the listing "actor", which gateway/a2a_slow_test.go plays."""

import asyncio
import json
import os
import uuid

import httpx
from a2a import types
from a2a.client import ClientConfig, create_client
from a2a.helpers import (
    get_artifact_text,
    get_message_text,
    new_data_part,
    new_message,
    new_raw_part,
    new_text_part,
)
from a2a.utils.errors import TaskNotFoundError

State = types.TaskState


async def send(client, *parts, configuration=None, **ids):
    message = new_message(list(parts), role=types.Role.ROLE_USER, **ids)
    request = types.SendMessageRequest(message=message, configuration=configuration)
    return [event async for event in client.send_message(request)]


async def main():
    http = httpx.AsyncClient(
        headers={"Authorization": "Bearer " + os.environ["SOUK_TOKEN"]}, timeout=300
    )
    address = os.environ["SOUK_URL"] + "/a2a/-/actor"
    streaming = await create_client(address, ClientConfig(httpx_client=http))
    blocking = await create_client(address, ClientConfig(httpx_client=http, streaming=False))

    hook = f"/{uuid.uuid4()}"
    steps = new_data_part({"emit": ["a", "b"], "copy": True, "ask": "Which flat?"})
    events = await send(streaming, steps, new_raw_part(b"\xff\x00", filename="a.bin"))
    task, status = events[0].task, events[-1].status_update.status
    assert "".join(get_artifact_text(e.artifact_update.artifact) for e in events) == "ab", events
    assert (status.state, get_message_text(status.message)) == (
        State.TASK_STATE_INPUT_REQUIRED,
        "Which flat?",
    )

    events = await send(streaming, new_text_part("4b"), task_id=task.id)
    assert events[-1].status_update.status.state == State.TASK_STATE_COMPLETED, events
    parts = {
        a.name: a.parts[0]
        for a in (await streaming.get_task(types.GetTaskRequest(id=task.id))).artifacts
    }
    assert (parts["output"].text, parts["a.bin"].raw) == ("abanswered", b"\xff\x00"), parts
    assert parts["result"].data.struct_value["answer"] == "4b"

    (event,) = await send(blocking, new_text_part("hello"), context_id=task.context_id)
    assert event.task.artifacts[0].parts[0].data.struct_value["turns"] == 2, event
    assert (
        await blocking.list_tasks(types.ListTasksRequest(context_id=task.context_id))
    ).total_size == 2

    at_once = types.SendMessageConfiguration(return_immediately=True)
    (event,) = await send(blocking, new_data_part({"sleep": 200}), configuration=at_once)
    push = types.TaskPushNotificationConfig(
        task_id=event.task.id, url=os.environ["HOOKS_NAME"] + hook, token="tok"
    )
    await blocking.create_task_push_notification_config(push)
    async for update in streaming.subscribe(types.SubscribeToTaskRequest(id=event.task.id)):
        if update.HasField("task"):
            await blocking.cancel_task(types.CancelTaskRequest(id=event.task.id))
    assert update.status_update.status.state == State.TASK_STATE_CANCELED, update
    notice = (await http.get(os.environ["HOOKS_URL"] + hook)).json()
    assert notice["headers"]["X-A2a-Notification-Token"] == "tok"
    assert json.loads(notice["body"])["task"]["status"]["state"] == "TASK_STATE_CANCELED"

    await blocking.delete_task_push_notification_config(
        types.DeleteTaskPushNotificationConfigRequest(task_id=event.task.id, id="none")
    )
    try:
        await blocking.get_task(types.GetTaskRequest(id="none"))
    except TaskNotFoundError:
        return
    raise AssertionError("a task that does not exist was found")


asyncio.run(main())
