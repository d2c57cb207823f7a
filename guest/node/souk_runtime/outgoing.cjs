// A server may answer first, and then call a tool or write a file. Its run waits for those.
"use strict";

const { subscribe } = require("node:diagnostics_channel");
const { setTimeout } = require("node:timers/promises");

/** How many milliseconds may pass between the start of one reply and the request that follows from it. */
const GAP = 100;

class Outgoing {
  /** @type {Set<unknown>} */
  #unanswered = new Set();

  constructor() {
    for (const name of ["undici:request:create", "http.client.request.created", "http.client.request.start"]) {
      subscribe(name, (/** @type {any} */ { request }) => request.res || request.destroyed || this.#unanswered.add(request));
    }
    // Not the end of a reply, which a stream may never have.
    for (const end of ["request:headers", "request:upgrade", "request:trailers", "request:error"]) this.#endAt(`undici:${end}`);
    for (const end of ["response.finish", "request.error"]) this.#endAt(`http.client.${end}`);
  }

  async settled() {
    for (let quiet = !this.#isBusy(), again = quiet; !again; ) {
      await setTimeout(GAP);
      [again, quiet] = [quiet && !this.#isBusy(), !this.#isBusy()];
    }
  }

  /** @param {string} name */
  #endAt(name) {
    subscribe(name, (/** @type {any} */ { request }) => this.#unanswered.delete(request));
  }

  #isBusy() {
    // One that became a WebSocket, or was given up, has no reply to wait for.
    const awaited = (/** @type {any} */ request) => !(request.res || request.destroyed || request.upgrade || request.aborted);
    return [...this.#unanswered].some(awaited) || process.getActiveResourcesInfo().some((kind) => kind.startsWith("FSReq"));
  }
}

module.exports = { Outgoing };
