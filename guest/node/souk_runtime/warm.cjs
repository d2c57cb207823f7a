// Does, once, the lazy set-up that a first request would otherwise do in every run.
// Load it before any code of the agent's.
"use strict";

const { hasSubscribers } = require("node:diagnostics_channel");
const { once } = require("node:events");
const http = require("node:http");
const net = require("node:net");
const tls = require("node:tls");

const { answer, exercise } = require("./clients.cjs");
const { post } = require("./context.cjs");

const CHANNELS = [
  ...["request:create", "request:headers", "request:trailers", "client:sendHeaders", "client:connected"].map((name) => `undici:${name}`),
  ...["request.created", "request.start", "response.finish"].map((name) => `http.client.${name}`),
  ...["http.server.request.start", "http.server.response.finish", "net.client.socket", "net.server.socket"],
];

/** What tracers and mocks replace. */
const patchable = () => [
  ...[http.request, http.createServer, http.Server.prototype.emit, http.ClientRequest.prototype.end],
  ...[net.connect, net.createConnection, net.Socket.prototype.connect, tls.createSecureContext],
];
const originals = patchable();
const { fetch } = globalThis;

/** A request would then leave a span, a count or a log line in every run. */
function isInstrumented() {
  return CHANNELS.some((name) => hasSubscribers(name)) || patchable().some((now, i) => now !== originals[i]);
}

/** @param {import("./clients.cjs").Provider[]} providers */
async function warmNetwork(providers) {
  if (isInstrumented()) return;
  const server = http.createServer(answer);
  await once(server.listen(0, "127.0.0.1"), "listening");
  const { port } = /** @type {import("node:net").AddressInfo} */ (server.address());
  const url = `http://127.0.0.1:${port}/`;
  try {
    tls.createSecureContext();
    await post(url, "{}");
    await warmFetch(url, providers);
  } catch {
    // Its first request will be slower.
  }
  server.close().closeAllConnections();
}

/**
 * Calls it as the providers' SDKs do, for a whole reply and for a stream.
 * @param {string} url
 * @param {import("./clients.cjs").Provider[]} providers
 */
async function warmFetch(url, providers) {
  const headers = new Headers({ "Content-Type": "application/json" });
  // Using Headers has made the shared dispatcher. One that the agent has set may be a proxy or a mock.
  const { constructor: Agent } = Reflect.get(globalThis, Symbol.for("undici.globalDispatcher.1"));
  if (Agent.name !== "Agent") return;
  const dispatcher = new Agent();
  const call = () => fetch(new URL(url), { method: "POST", headers, body: "{}", signal: new AbortController().signal, dispatcher });
  const whole = await call();
  Object.fromEntries(whole.headers);
  await whole.json();
  for await (const part of (await call()).body?.pipeThrough(new TextDecoderStream()) ?? []) JSON.parse(part);
  // An older client ignores the fetch that it is given.
  for (const provider of globalThis.fetch === fetch ? providers : []) {
    await exercise(provider, url, (input, init) => fetch(input, { ...init, dispatcher }));
  }
  await dispatcher.close();
}

module.exports = { warmNetwork };
