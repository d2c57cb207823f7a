import { fromBase64, toBase64 } from "./base64.js";
import { RunError, SoukError } from "./errors.js";
import { follow, rest, type Position, type RunEvent } from "./events.js";
import { LONG_POLL, Transport, keepingUser, listingPath, path, sleep } from "./transport.js";
import type { Abortable, Config, Query, Request } from "./transport.js";
import type { Approval, InvokeRequest, Listing, LogEntryFeed, Run, Session, Status, Verdict, Waiting, WebhookSecret } from "./types.js";

export interface InvokeOptions extends Omit<InvokeRequest, "input" | "files" | "async"> {
  /** By their names under the agent's /run/in. */
  files?: Record<string, Uint8Array | Blob>;
  /** Every invoke with this key is the same run. It defaults to a random one. */
  idempotency_key?: string;
  /** Aborting cancels the run. */
  signal?: AbortSignal | undefined;
}

export interface ForUser extends Abortable {
  /** Your own name for the end user to act for. Leave it out to act for yourself. */
  user?: string;
}

export interface RunFilter extends ForUser {
  listing?: string;
  version?: string;
  status?: Status;
  verdict?: Verdict;
  metadata?: Record<string, string>;
  idempotency_key?: string;
  since?: Date;
  until?: Date;
}

function hasEnded(run: Run): boolean {
  return run.status !== "queued" && run.status !== "running";
}

/** Returns the result of a run that succeeded. Any other that has ended is a RunError. */
export function resultOf<Result = unknown>(run: Run): Result {
  if (!hasEnded(run)) throw new SoukError(`run ${run.run} is still ${run.status}`);
  if (run.status !== "succeeded" || run.redacted || run.erased?.includes("result")) throw new RunError(run);
  return run.result as Result;
}

async function invocation(listing: string, input: unknown, options: InvokeOptions & { async?: true }): Promise<Request> {
  const { files: given, idempotency_key, signal, ...fields } = options;
  const files = [];
  for (const [name, file] of Object.entries(given ?? {})) {
    if (typeof file === "string") throw new TypeError("a file is bytes or a Blob: a string could be its path or its content");
    files.push({ name, data: toBase64("arrayBuffer" in file ? new Uint8Array(await file.arrayBuffer()) : file) });
  }
  signal?.throwIfAborted();
  const body = JSON.stringify({ ...keepingUser(fields), files, input });
  return { method: "POST", path: listingPath(listing, "invoke"), body, idempotencyKey: idempotency_key || crypto.randomUUID(), signal };
}

/** Calls one gateway as one account. A listing is "publisher/name", with any "@version". */
export class Souk {
  readonly #transport: Transport;

  constructor(config: Config = {}) {
    this.#transport = new Transport(config);
  }

  /** Runs a listing and returns its result, or throws a RunError. */
  async call<Result = unknown>(listing: string, input?: unknown, options: InvokeOptions = {}): Promise<Result> {
    return resultOf(await this.invoke(listing, input, options));
  }

  /** Runs a listing to its end, whatever that is. */
  async invoke(listing: string, input?: unknown, options: InvokeOptions = {}): Promise<Run> {
    const request = await invocation(listing, input, options);
    let run: Run | undefined;
    try {
      run = await this.#transport.json<Run>({ ...request, query: { wait: LONG_POLL } });
      return hasEnded(run) ? run : await this.#wait(run.run, options, true);
    } catch (error) {
      throw await this.#failed(error, request, run?.run);
    }
  }

  /** Queues a run, and returns at once. */
  async start(listing: string, input?: unknown, options: InvokeOptions = {}): Promise<Run> {
    const request = await invocation(listing, input, { ...options, async: true });
    return this.#transport.json<Run>(request).catch(async (error) => Promise.reject(await this.#failed(error, request)));
  }

  /** Runs a listing, and yields its events as they happen. Leaving the loop leaves it going. */
  async *stream<Output = unknown>(listing: string, input?: unknown, options: InvokeOptions = {}): AsyncGenerator<RunEvent<Output>, void> {
    const request = await invocation(listing, input, options);
    const position: Position = { runId: "", after: 0 };
    try {
      yield* follow<Output>(this.#transport, request, position);
    } catch (error) {
      throw await this.#failed(error, request, position.runId);
    }
  }

  /** Yields a run's events, to its end. A broken connection loses and repeats nothing. */
  events<Output = unknown>(runId: string, { after = 0, signal }: { after?: number } & Abortable = {}): AsyncGenerator<RunEvent<Output>, void> {
    const position = { runId, after };
    return follow(this.#transport, { ...rest(position), signal }, position);
  }

  /** Returns a run as it stands. */
  async run(runId: string, { signal }: Abortable = {}): Promise<Run> {
    return this.#transport.json({ path: path("runs", runId), signal });
  }

  /** Returns a run once it has ended or, if asked, needs an answer or an approval. Aborting leaves it going. */
  async wait(runId: string, options: { until?: "end" | "waiting" } & Abortable = {}): Promise<Run> {
    return this.#wait(runId, options, false);
  }

  async cancel(runId: string, { signal }: Abortable = {}): Promise<Run> {
    return this.#transport.json({ method: "POST", path: path("runs", runId, "cancel"), signal });
  }

  /** Yields runs, newest first, without their results. */
  runs({ metadata = {}, since, until, signal, ...filter }: RunFilter = {}): AsyncGenerator<Run, void> {
    const pairs = Object.entries(metadata).map(([key, value]) => `${key}=${value}`);
    return this.#pages(path("runs"), { ...filter, metadata: pairs, since: since?.toISOString(), until: until?.toISOString() }, signal);
  }

  /** Yields a run's standard output and error, in order, byte for byte. */
  async *logs(runId: string, { follow = false, signal }: { follow?: boolean } & Abortable = {}): AsyncGenerator<Uint8Array, void> {
    const query = { after: 0, wait: follow ? LONG_POLL : 0 };
    for (let underWay = false; ; underWay = follow) {
      const { items, done } = await this.#transport.json<LogEntryFeed>({ path: path("runs", runId, "logs"), query, signal, underWay });
      for (const entry of items) {
        query.after = entry.seq;
        yield fromBase64(entry.data);
      }
      if (done || !(follow || items.length)) return;
    }
  }

  /** Returns the content of a file that a run left. */
  async artifact(runId: string, name: string, { signal }: Abortable = {}): Promise<Uint8Array> {
    const request = { path: path("runs", runId, "artifacts", ...name.split("/")), signal };
    return new Uint8Array(await this.#transport.send(request, (response) => response.arrayBuffer()));
  }

  /** Returns all that a run waits for, oldest first. */
  async waits(runId: string, { signal }: Abortable = {}): Promise<Waiting[]> {
    return (await this.#transport.json<{ items: Waiting[] }>({ path: path("runs", runId, "waits"), signal })).items;
  }

  /** Gives a run what it asked for. `id` is the question's, if the run has several. */
  async answer(runId: string, answer: unknown, { id, signal }: { id?: string } & Abortable = {}): Promise<Run> {
    return this.request("POST", path("runs", runId, "answer"), { body: { input: answer, id }, signal });
  }

  /** Yields the calls that are held for you, newest first. */
  approvals({ run_id, signal, ...who }: { run_id?: string } & ForUser = {}): AsyncGenerator<Approval, void> {
    return this.#pages(path("approvals"), { run: run_id, ...who }, signal);
  }

  /** Has a held call sent. `vouch` adds its targets to your list. */
  async approve(id: string, { vouch, signal, ...who }: { vouch?: boolean } & ForUser = {}): Promise<Approval> {
    return this.request("POST", path("approvals", id, "approve"), { body: { vouch }, query: who, signal });
  }

  /** Refuses a held call. The agent is given the reason, and goes on. */
  async deny(id: string, reason = "", { signal, ...who }: ForUser = {}): Promise<Approval> {
    return this.request("POST", path("approvals", id, "deny"), { body: { reason }, query: who, signal });
  }

  sessions(listing?: string, { signal, ...who }: ForUser = {}): AsyncGenerator<Session, void> {
    return this.#pages(path("sessions"), { listing, ...who }, signal);
  }

  /** Makes a session that begins where another's last turn ended. */
  async forkSession(listing: string, name: string, newName: string, { signal, ...who }: ForUser = {}): Promise<Session> {
    return this.request("POST", listingPath(listing, "sessions", name, "fork"), { body: { name: newName }, query: who, signal });
  }

  async deleteSession(listing: string, name: string, { signal, ...who }: ForUser = {}): Promise<void> {
    await this.request("DELETE", listingPath(listing, "sessions", name), { query: who, signal });
  }

  /** Cancels an end user's runs, and erases all that is the user's. */
  async deleteUser(user: string, { signal }: Abortable = {}): Promise<void> {
    await this.request("DELETE", path("users", user), { signal });
  }

  /** Returns a listing, with its schemas. */
  async listing(listing: string, { signal }: Abortable = {}): Promise<Listing> {
    return this.#transport.json({ path: listingPath(listing), signal });
  }

  /** Returns what verifyWebhook needs. */
  async webhookSecret({ signal }: Abortable = {}): Promise<string> {
    return (await this.#transport.json<WebhookSecret>({ path: path("webhook-secret"), signal })).secret;
  }

  /** Calls any other route, such as "/v1/installs", and returns its JSON. */
  async request<T = unknown>(method: string, route: string, { body, query = {}, signal }: { body?: unknown; query?: Query } & Abortable = {}): Promise<T> {
    if (!route.startsWith("/")) throw new TypeError(`${JSON.stringify(route)} does not start with a slash`);
    return this.#transport.json({ method, path: route, query, body: JSON.stringify(body), signal, once: method !== "GET" });
  }

  async #wait(runId: string, { until, signal }: { until?: "end" | "waiting" } & Abortable, underWay: boolean): Promise<Run> {
    const query = { wait: LONG_POLL, until: until === "waiting" ? until : undefined };
    for (; ; underWay = true) {
      const run = await this.#transport.json<Run>({ path: path("runs", runId), query, signal, underWay });
      if (hasEnded(run) || (query.until && run.waiting && run.waiting.for !== "run")) return run;
    }
  }

  async *#pages<T>(route: string, query: Query, signal: AbortSignal | undefined): AsyncGenerator<T, void> {
    do {
      const page = await this.#transport.json<{ items: T[]; next?: string }>({ path: route, query, signal });
      yield* page.items;
      query = { ...query, cursor: page.next };
    } while (query.cursor);
  }

  /** Sees that an invoke which fails can be taken up, and that one which is aborted ends. Returns what to throw. */
  async #failed(error: unknown, request: Request, runId?: string): Promise<unknown> {
    if (request.signal?.aborted) {
      await this.#abandon(runId, request.idempotencyKey).catch((cause) => {
        error = new SoukError("the invoke was aborted, but its run may still be going: cancelling it failed", { cause });
      });
    }
    return error instanceof SoukError ? Object.assign(error, { run_id: runId || undefined, idempotency_key: request.idempotencyKey }) : error;
  }

  /** Without an id, the key finds the run. An invoke that was cut off may still be on its way into the records. */
  async #abandon(runId: string | undefined, key: string | undefined): Promise<void> {
    const signal = AbortSignal.timeout(5000);
    for (let lookup = 0; !runId && lookup < 3; lookup++) {
      await sleep(150 * lookup, signal);
      runId = (await this.#pages<Run>(path("runs"), { idempotency_key: key }, signal).next()).value?.run;
    }
    if (runId) await this.cancel(runId, { signal });
  }
}
