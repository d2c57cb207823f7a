// What a handler is told about its run, and its way to the broker.
"use strict";

const http = require("node:http");
const { performance } = require("node:perf_hooks");

const events = require("./events.cjs");
const { encode } = require("./json.cjs");

/** A tool call or a question that the broker refused, or a call that the tool failed. */
class ToolError extends Error {
  name = "ToolError";

  /**
   * @param {string} tool
   * @param {number} status
   * @param {any} body
   */
  constructor(tool, status, body) {
    const reason = body?.reason ?? "";
    super(`${tool}: ${status} ${reason}`.trim() + `: ${body?.detail ?? JSON.stringify(body)}`);
    this.tool = tool;
    this.status = status;
    /** @type {string} */
    this.reason = reason;
    this.body = body;
  }
}

class Context {
  ToolError = ToolError;
  /** The deadline on the monotonic clock, which stands still while the run is suspended. */
  #due;
  /** How many questions are open. The run's time stopped when the first was asked. */
  #asking = 0;
  #pausedAt = 0;
  /** @param {import("./link.cjs").Task} task */
  constructor(task) {
    this.runId = task.run;
    this.listing = task.listing;
    this.version = task.version;
    this.publisher = task.publisher;
    this.tenant = task.tenant;
    /** The name of the session that this run is a turn of. */
    this.session = task.session ?? null;
    this.#due = performance.now() + task.deadline_ms - Date.now();
  }

  /** When the host ends the run, on the scale of Date.now(). It moves as the run waits. */
  get deadline() {
    return Date.now() + this.remaining();
  }

  /** Milliseconds until the deadline. */
  remaining = () => Math.max(0, Math.floor(this.#due - (this.#asking ? this.#pausedAt : performance.now())));

  /**
   * Sends a value, as JSON, to whoever follows the run.
   * @param {unknown} value
   */
  emit(value) {
    events.emit(value);
  }

  /**
   * Calls one of the operator's tools and returns its reply, or throws a ToolError.
   * @param {string} name
   * @param {object} args
   */
  async callTool(name, args = {}) {
    return call(name, `/tool/${encodeURIComponent(name)}`, encode(args, "args"));
  }

  /**
   * Puts a question, as JSON, to the run's caller, and returns the answer. The run is suspended if that takes a while.
   * @type {(question: unknown) => Promise<any>}
   */
  ask = async (question) => (await this.#wait("ask", "/ask", `{"question":${encode(question, "question")}}`)).answer;

  /**
   * Has another listing, "publisher/name", run on input, and returns its result or throws a ToolError. It waits as ask does.
   * @type {(listing: string, input?: unknown) => Promise<any>}
   */
  callListing = async (listing, input = {}) => {
    // The id tells the broker that a second call with the same input is no retry.
    const id = require("node:crypto").randomBytes(12).toString("hex");
    return this.#wait(listing, `/listing/${encodeURIComponent(listing)}?id=${id}`, encode(input, "input"));
  };

  /**
   * @param {string} name
   * @param {string} path
   * @param {string} request
   */
  async #wait(name, path, request) {
    if (this.#asking++ === 0) this.#pausedAt = performance.now();
    try {
      return await call(name, path, request);
    } finally {
      if (--this.#asking === 0) this.#due += performance.now() - this.#pausedAt;
    }
  }
}

/**
 * @param {string} name
 * @param {string} path
 * @param {string} request
 * @returns {Promise<any>}
 */
async function call(name, path, request) {
  const { status, text } = await post(`${process.env.SOUK_BROKER_URL}${path}`, request);
  let body;
  try {
    body = text ? JSON.parse(text) : null;
  } catch {
    body = text;
  }
  if (status < 200 || status >= 300) throw new ToolError(name, status, body);
  return body;
}

/**
 * Not fetch, which gives up on a tool that takes five minutes.
 * @param {string} url
 * @param {string} body
 * @returns {Promise<{status: number, text: string}>}
 */
async function post(url, body) {
  const token = process.env.SOUK_RUN_TOKEN;
  const headers = { "Content-Type": "application/json", ...(token && { Authorization: `Bearer ${token}` }) };
  /** @type {http.IncomingMessage} */
  const reply = await new Promise((resolve, reject) => {
    http.request(url, { method: "POST", headers, agent: false }, resolve).on("error", reject).end(body);
  });
  let text = "";
  for await (const part of reply.setEncoding("utf8")) text += part;
  return { status: reply.statusCode ?? 0, text };
}

module.exports = { Context, post };
