// Reads one run's events, over however many connections.

import { createParser, type EventSourceMessage } from "eventsource-parser";

import { NetworkError, SoukError } from "./errors.js";
import { path, sleep, type Request, type Transport } from "./transport.js";
import type { Run, Waiting } from "./types.js";

/** Several of the gateway's keep-alives. */
const MAX_SILENCE_MS = 45_000;
const MAX_FRUITLESS = 6;
const TYPES = ["output", "waiting", "end"];

/** A value that the agent emitted, a wait that the run began, or last the run, whatever its status. */
export type RunEvent<Output = unknown> = { run_id: string; id: number } & (
  | { type: "output"; data: Output }
  | { type: "waiting"; data: Waiting }
  | { type: "end"; data: Run }
);

export interface Position {
  runId: string;
  after: number;
}

export function rest({ runId, after }: Position): Request {
  return { path: path("runs", runId, "events"), query: { after } };
}

export async function* follow<Output>(transport: Transport, request: Request, position: Position): AsyncGenerator<RunEvent<Output>, void> {
  const { signal } = request;
  for (let fruitless = 0; ; fruitless++) {
    const began = Date.now();
    const response = await transport.send({ ...request, events: true }, async (response) => response);
    if (response.status === 204) return;
    position.runId ||= response.headers.get("Location")?.split("/").pop() ?? "";
    if (!response.body || !response.headers.get("Content-Type")?.startsWith("text/event-stream")) {
      await response.body?.cancel();
      throw new SoukError(`${new URL(response.url).host} did not answer with events`);
    }
    for await (const { id, event = "", data } of messages(response.body)) {
      signal?.throwIfAborted();
      if (!TYPES.includes(event)) continue;
      [position.after, fruitless] = [Number(id), 0];
      yield { run_id: position.runId, id: position.after, type: event, data: JSON.parse(data) } as RunEvent<Output>;
      if (event === "end") return;
    }
    if (Date.now() - began > 5000) fruitless = 0;
    if (fruitless === MAX_FRUITLESS) throw new NetworkError(`the events of run ${position.runId} keep breaking off`);
    await sleep(200 * fruitless, signal);
    request = { ...rest(position), signal, underWay: true };
  }
}

/** Ends when the connection does, however that is, or goes silent. */
async function* messages(body: ReadableStream<Uint8Array>): AsyncGenerator<EventSourceMessage> {
  const [reader, decoder] = [body.getReader(), new TextDecoder()];
  const hangUp = () => reader.cancel().catch(() => {});
  const ready: EventSourceMessage[] = [];
  const parser = createParser({ onEvent: (message) => ready.push(message) });
  try {
    for (;;) {
      const silence = setTimeout(hangUp, MAX_SILENCE_MS);
      const chunk = await reader.read().catch(() => undefined);
      clearTimeout(silence);
      if (!chunk?.value) return;
      parser.feed(decoder.decode(chunk.value, { stream: true }));
      yield* ready.splice(0);
    }
  } finally {
    await hangUp();
  }
}
