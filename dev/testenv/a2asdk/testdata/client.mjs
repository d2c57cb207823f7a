// Does as client.py does.
import assert from "node:assert/strict";
import { SendMessageRequest, TaskPushNotificationConfig, TaskState, ListTasksRequest } from "@a2a-js/sdk";
import { ClientFactory, DefaultAgentCardResolver, JsonRpcTransportFactory } from "@a2a-js/sdk/client";

const { SOUK_URL, SOUK_TOKEN, HOOKS_URL, HOOKS_NAME } = process.env;
const fetchImpl = (url, init) => fetch(url, { ...init, headers: { ...init?.headers, Authorization: `Bearer ${SOUK_TOKEN}` } });
const factory = new ClientFactory({ transports: [new JsonRpcTransportFactory({ fetchImpl })], cardResolver: new DefaultAgentCardResolver({ fetchImpl }) });
const client = await factory.createFromUrl(`${SOUK_URL}/a2a/-/actor/`);

const request = (message, configuration) =>
  SendMessageRequest.fromJSON({ message: { messageId: crypto.randomUUID(), role: "ROLE_USER", ...message }, configuration });
async function stream(message) {
  const events = [];
  for await (const event of client.sendMessageStream(request(message))) events.push(event.payload.value);
  return events;
}

let events = await stream({ parts: [{ data: { emit: ["a", "b"], copy: true, ask: "Which flat?" } }, { raw: "/wA=", filename: "a.bin" }] });
const { id, contextId } = events[0];
assert.equal(events.map((event) => event.artifact?.parts[0].content.value ?? "").join(""), "ab");
assert.equal(events.at(-1).status.state, TaskState.TASK_STATE_INPUT_REQUIRED);
assert.equal(events.at(-1).status.message.parts[0].content.value, "Which flat?");

events = await stream({ taskId: id, parts: [{ text: "4b" }] });
assert.equal(events.at(-1).status.state, TaskState.TASK_STATE_COMPLETED);
const values = Object.fromEntries((await client.getTask({ id })).artifacts.map((artifact) => [artifact.name, artifact.parts[0].content.value]));
assert.deepEqual([values.output, values.result.answer, [...values["a.bin"]]], ["abanswered", "4b", [255, 0]]);

const second = await client.sendMessage(request({ contextId, parts: [{ text: "hello" }] }));
assert.equal(second.artifacts[0].parts[0].content.value.turns, 2);
assert.equal((await client.listTasks(ListTasksRequest.fromJSON({ contextId }))).totalSize, 2);

const hook = `/${crypto.randomUUID()}`;
const slow = await client.sendMessage(request({ parts: [{ data: { sleep: 200 } }] }, { returnImmediately: true }));
await client.createTaskPushNotificationConfig(TaskPushNotificationConfig.fromJSON({ taskId: slow.id, url: HOOKS_NAME + hook, token: "tok" }));
let last;
for await (last of client.resubscribeTask({ id: slow.id })) {
  if (last.payload.$case === "task") await client.cancelTask({ id: slow.id });
}
assert.equal(last.payload.value.status.state, TaskState.TASK_STATE_CANCELED);
const notice = await (await fetch(HOOKS_URL + hook)).json();
assert.equal(notice.headers["X-A2a-Notification-Token"], "tok");
assert.equal(JSON.parse(notice.body).task.status.state, "TASK_STATE_CANCELED");

await client.deleteTaskPushNotificationConfig({ taskId: slow.id, id: "none" });
await assert.rejects(client.getTask({ id: "none" }), /has no task/);
