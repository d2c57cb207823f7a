// After a handler returns, its run lasts as long as the process would, but for what never ends by itself.
"use strict";

const childProcess = require("node:child_process");
const { syncBuiltinESMExports } = require("node:module");
const { Server } = require("node:net");
const timers = require("node:timers");

/** How many milliseconds pending work may keep a run waiting before its log says so. */
const PATIENCE = 5000;
/** A timer that is due this close to the deadline is only a guard against it. */
const MARGIN = 1000;

const { clearTimeout, setTimeout } = timers;

class Background {
  /**
   * The run's time left. Null until the handler is called.
   * @type {(() => number) | null}
   */
  remaining = null;
  /** @type {Set<{unref(): unknown}>} */
  #endless = new Set();
  #released = false;
  /** @type {NodeJS.Timeout[]} */
  #own = [];
  /** Make it before any code of the agent's. */
  constructor() {
    this.#follow(timers, "setInterval", (timer) => [timer]);
    this.#follow(timers, "setTimeout", (timer, [, delay]) => (this.#isNoWork(delay) ? [timer] : []));
    timers.promises.setTimeout = new Proxy(timers.promises.setTimeout, {
      apply: (sleep, _, [delay, value, options]) => {
        if (options?.ref === false || !this.#isNoWork(delay)) return sleep(delay, value, options);
        // Its own timer is out of reach, so one that is followed keeps the process alive in its place.
        const standIn = timers.setInterval(() => {}, 2 ** 30);
        return sleep(delay, value, { ...options, ref: false }).finally(() => timers.clearTimeout(standIn));
      },
    });
    this.#follow(Server.prototype, "listen", (server) => [server]);
    // Not exec or execFile, whose callers wait for an end.
    for (const name of ["spawn", "fork"]) {
      this.#follow(childProcess, name, (child) => (this.#released ? [] : [child, child.channel, ...(child.stdio ?? [])]));
    }
    Object.assign(globalThis, { setInterval: timers.setInterval, setTimeout: timers.setTimeout });
    syncBuiltinESMExports();
  }

  release() {
    this.#released = true;
    for (const item of this.#endless) item.unref();
    this.#own.forEach(clearTimeout);
    const note = setTimeout(() => {
      const kinds = new Set(process.getActiveResourcesInfo());
      process.stderr.write(`souk: the handler has returned, and the run ends when these do: ${[...kinds].join(", ")}\n`);
    }, PATIENCE);
    this.#own = [note.unref()];
  }

  /** Begins another turn, whose handler may await what the last one's end let go of. */
  resume() {
    this.#released = false;
    this.#endless.clear();
    this.#own.forEach(clearTimeout);
    this.#own = [setTimeout(() => {}, 2 ** 30)];
  }

  /**
   * A timer that was set at import belongs to no run, and one that is due at the deadline is a guard.
   * @param {number} delay
   */
  #isNoWork(delay) {
    return this.remaining === null || (delay > MARGIN && delay > this.remaining() - MARGIN);
  }

  /**
   * @param {object} owner
   * @param {string} name
   * @param {(result: any, args: any[]) => any[]} endless
   */
  #follow(owner, name, endless) {
    const followed = new Proxy(Reflect.get(owner, name), {
      apply: (original, self, args) => {
        const result = Reflect.apply(original, self, args);
        for (const item of endless(result, args)) {
          if (this.#released) item?.unref?.();
          else if (item?.unref) this.#endless.add(item);
        }
        return result;
      },
    });
    Reflect.set(owner, name, followed);
  }
}

module.exports = { Background };
