// Sends one request until it is answered, or until no retry is safe or can help.

import * as errors from "./errors.js";
import type { Problem } from "./types.js";

/** How many seconds the gateway may hold a request: less than most proxies allow. */
export const LONG_POLL = 30;
/** How long a gateway may be away while a run is under way. */
const OUTAGE_MS = 120_000;
const ATTEMPTS = 6;
const MAX_RETRY_AFTER = 60;
/** The failures of Node's fetch after which nothing was sent. */
const UNSENT = ["ECONNREFUSED", "ENOTFOUND", "EAI_AGAIN", "UND_ERR_CONNECT_TIMEOUT"];

const REFUSALS: Record<number, typeof errors.APIError> = {
  400: errors.InvalidRequestError,
  401: errors.AuthenticationError,
  402: errors.ForbiddenError,
  403: errors.ForbiddenError,
  404: errors.NotFoundError,
  409: errors.ConflictError,
  413: errors.InvalidRequestError,
  422: errors.InvalidRequestError,
  429: errors.RateLimitError,
};

export interface Config {
  /** Defaults to SOUK_URL. */
  url?: string;
  /** An API key. Defaults to SOUK_TOKEN. */
  token?: string;
  /** Bounds the tries of one request. 1 turns retries off. */
  max_attempts?: number;
  fetch?: typeof fetch;
}

export interface Abortable {
  signal?: AbortSignal | undefined;
}

export type Query = Record<string, string | number | boolean | string[] | undefined>;

/** Has the gateway refuse a user that is null or undefined, which if it were dropped would act for the tenant. */
export function keepingUser<Fields extends object>(fields: Fields): Fields {
  return "user" in fields ? { ...fields, user: fields.user ?? "" } : fields;
}

export interface Request extends Abortable {
  method?: string;
  path: string;
  query?: Query;
  body?: string | undefined;
  idempotencyKey?: string;
  /** A second delivery would have a second effect. */
  once?: boolean;
  /** A run goes on whether or not this is answered. */
  underWay?: boolean;
  events?: boolean;
}

export function path(...segments: string[]): string {
  for (const segment of segments) {
    if (!segment || segment === "." || segment === "..") throw new TypeError(`${JSON.stringify(segment)} is not a name or an id`);
  }
  return `/v1/${segments.map(encodeURIComponent).join("/")}`;
}

export function listingPath(listing: string, ...rest: string[]): string {
  const slash = listing.lastIndexOf("/");
  return path("listings", slash < 0 ? "-" : listing.slice(0, slash), listing.slice(slash + 1), ...rest);
}

export function sleep(ms: number, signal?: AbortSignal): Promise<void> {
  return new Promise((resolve, reject) => {
    signal?.throwIfAborted();
    const abort = () => {
      clearTimeout(timer);
      reject(signal?.reason);
    };
    const timer = setTimeout(() => {
      signal?.removeEventListener("abort", abort);
      resolve();
    }, ms);
    signal?.addEventListener("abort", abort, { once: true });
  });
}

export class Transport {
  readonly #url: string;
  readonly #token: string;
  readonly #config: Config;

  constructor(config: Config) {
    const env = (globalThis as { process?: { env: Record<string, string | undefined> } }).process?.env ?? {};
    this.#url = (config.url ?? env.SOUK_URL ?? "").trim().replace(/\/+$/, "");
    this.#token = (config.token ?? env.SOUK_TOKEN ?? "").trim();
    this.#config = config;
    if (!/^https?:\/\/./.test(this.#url)) throw new errors.SoukError("give url, or set SOUK_URL, with http:// or https://");
    if (!/^[ -~]+$/.test(this.#token)) throw new errors.SoukError("give token, or set SOUK_TOKEN, to an API key");
  }

  async json<T>(request: Request): Promise<T> {
    const text = await this.send(request, (response) => response.text());
    try {
      return JSON.parse(text || "null") as T;
    } catch (cause) {
      throw new errors.SoukError(`${this.#url} did not answer as a gateway does`, { cause });
    }
  }

  /** A failure of `read` is tried again like any other. */
  async send<T>(request: Request, read: (response: Response) => Promise<T>): Promise<T> {
    const [url, init] = this.#prepare(request);
    const { max_attempts, fetch = globalThis.fetch } = this.#config;
    for (let attempt = 1, until = 0; ; attempt++) {
      let failure: Failure;
      try {
        const response = await fetch(url, init);
        if (response.ok) return await read(response);
        failure = await refused(url, response);
      } catch (cause) {
        request.signal?.throwIfAborted();
        failure = broken(url, cause);
      }
      const underWay = request.underWay || (failure.cutOff && request.idempotencyKey);
      if (underWay && max_attempts === undefined) until ||= Date.now() + OUTAGE_MS;
      const spent = attempt >= (max_attempts ?? ATTEMPTS) && Date.now() >= until;
      if (spent || !failure.passing || (request.once && !failure.unsent)) throw failure.error;
      const backoff = Math.min(100 * 2 ** attempt, 5000);
      await sleep(1000 * failure.retryAfter + (backoff * (1 + Math.random())) / 2, request.signal);
    }
  }

  #prepare(request: Request): [URL, RequestInit] {
    const url = new URL(this.#url + request.path);
    for (const [name, value] of Object.entries(keepingUser(request.query ?? {}))) {
      for (const each of [value ?? []].flat()) url.searchParams.append(name, String(each));
    }
    const headers = new Headers({ Authorization: `Bearer ${this.#token}`, Accept: request.events ? "text/event-stream" : "application/json" });
    if (request.body) headers.set("Content-Type", "application/json");
    if (request.idempotencyKey) headers.set("Idempotency-Key", request.idempotencyKey);
    // Following a redirect would turn a POST into a GET.
    return [url, { method: request.method ?? "GET", headers, body: request.body ?? null, signal: request.signal ?? null, redirect: "manual" }];
  }
}

interface Failure {
  error: errors.SoukError;
  /** Another try may succeed. */
  passing: boolean;
  /** The gateway cannot have acted. */
  unsent: boolean;
  /** A gateway may have been holding the request. */
  cutOff: boolean;
  retryAfter: number;
}

async function refused(url: URL, response: Response): Promise<Failure> {
  const { status, headers } = response;
  const [text, retryAfter] = [await response.text(), Number(headers.get("Retry-After")) || 0];
  // A proxy may answer, or something that is not Souk.
  const ours = headers.get("Content-Type") === "application/problem+json";
  const problem = ours ? (JSON.parse(text) as Problem) : { title: `${url.host} answered with HTTP ${status}`, status, code: "" };
  const error = new (REFUSALS[status] ?? (status >= 500 ? errors.ServerError : errors.APIError))(problem, retryAfter);
  const passing = [429, 502, 503, 504].includes(status) && retryAfter <= MAX_RETRY_AFTER;
  return { error, passing, unsent: status === 429, cutOff: status === 502 || status === 504, retryAfter };
}

function broken(url: URL, cause: unknown): Failure {
  const code = (cause as { cause?: { code?: string } } | undefined)?.cause?.code ?? String(cause);
  const error = new errors.NetworkError(`${url.host}: ${code}`, { cause });
  const unsent = UNSENT.includes(code);
  return { error, passing: !/CERT|TLS|SSL|VERIFY/.test(code), unsent, cutOff: !unsent, retryAfter: 0 };
}
