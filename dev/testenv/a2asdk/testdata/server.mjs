// Does as server.py does.
import { Message, Task, TaskArtifactUpdateEvent, TaskStatusUpdateEvent } from "@a2a-js/sdk";
import { AgentEvent, DefaultRequestHandler, InMemoryTaskStore } from "@a2a-js/sdk/server";
import { jsonRpcHandler, UserBuilder } from "@a2a-js/sdk/server/express";
import express from "express";

const greetings = {};

const weather = {
  async execute({ taskId, contextId, task, userMessage }, bus) {
    const said = userMessage.parts[0].content.value;
    const message = (text) => ({ messageId: crypto.randomUUID(), role: "ROLE_AGENT", contextId, parts: [{ text }] });
    const end = (state, text) =>
      bus.publish(AgentEvent.statusUpdate(TaskStatusUpdateEvent.fromJSON({ taskId, contextId, status: { state, message: text && message(text) } })));
    const add = (artifactId, parts, append) =>
      bus.publish(AgentEvent.artifactUpdate(TaskArtifactUpdateEvent.fromJSON({ taskId, contextId, append, artifact: { artifactId, parts } })));
    if (said === "hello") {
      greetings[contextId] = (greetings[contextId] ?? 0) + 1;
      bus.publish(AgentEvent.message(Message.fromJSON(message(`hello ${greetings[contextId]}`))));
    } else if (!task) {
      bus.publish(AgentEvent.task({ ...Task.fromJSON({ id: taskId, contextId, status: { state: "TASK_STATE_WORKING" } }), history: [userMessage] }));
      end(...(said === "fail" ? ["TASK_STATE_FAILED", "no forecast"] : ["TASK_STATE_INPUT_REQUIRED", "Which city?"]));
    } else {
      bus.publish(AgentEvent.task({ ...task, status: Task.fromJSON({ status: { state: "TASK_STATE_WORKING" } }).status }));
      add("forecast", [{ text: "Sun in " }]);
      add("forecast", [{ text: said }], true);
      add("more", [{ data: { rain: false } }, ...Message.toJSON(task.history[0]).parts.filter((part) => part.raw)]);
      end("TASK_STATE_COMPLETED");
    }
    bus.finished();
  },
  async cancelTask() {},
};

const card = {
  name: "weather",
  capabilities: { streaming: !process.env.NO_STREAMING },
  supportedInterfaces: [{ url: "http://localhost:9999/rpc", protocolBinding: "JSONRPC", protocolVersion: "1.0" }],
};
const requestHandler = new DefaultRequestHandler(card, new InMemoryTaskStore(), weather);
const app = express();
app.use("/rpc", jsonRpcHandler({ requestHandler, userBuilder: UserBuilder.noAuthentication }));
app.listen(process.env.PORT ?? 9999, "127.0.0.1");
