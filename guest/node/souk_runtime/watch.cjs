// Notices an import that gets what belongs to a run: the time, a random value or a setting.
// The build then starts again, and leaves the bundle's own code to each run. What a package
// does while it is itself imported is its own affair, unless that is to read a setting.
"use strict";

const childProcess = require("node:child_process");
const crypto = require("node:crypto");
const fs = require("node:fs");
const { syncBuiltinESMExports } = require("node:module");
const path = require("node:path");
const { fileURLToPath } = require("node:url");

const link = require("./link.cjs");

const TOKENS = ["SOUK_RUN_TOKEN", "PS_RUN_TOKEN"];
const READ_AT_START = /^(LANG|TMPDIR|(NODE|UV|LC|LD|MALLOC|GLIBC|OPENSSL|SSL_CERT)_.*)$/;
const [CLOCK, RANDOM] = ["reads the clock", "draws a random value"];

class Watch {
  #bundle;
  /** @type {"dependencies" | "nothing"} */
  #fallback;
  #watching = true;
  /** @type {ProxyHandler<any>[]} */
  #traps = [];
  #env = process.env;
  #watchedEnv = process.env;

  /**
   * @param {string} bundle
   * @param {string[]} settings
   * @param {string} warm
   */
  constructor(bundle, settings, warm) {
    this.#bundle = bundle;
    const loadsOwnCode = warm === "entrypoint";
    // A package may load the bundle's code, too.
    this.#fallback = loadsOwnCode ? "dependencies" : "nothing";
    for (const name of settings) {
      // Node itself makes nothing of NODE_ENV.
      if (READ_AT_START.test(name) && name !== "NODE_ENV") link.startCold("afresh", `Node reads the setting ${name} as it starts`);
    }
    if (loadsOwnCode && settings.includes("TZ")) link.startCold("dependencies", "any local time depends on the setting TZ");
    this.#watchEnvironment(settings.filter((name) => name !== "TZ"));
    if (warm !== "nothing") this.#watchSources();
  }

  /** A server's later times and draws may be for a request. A setting is never one. */
  hasListened() {
    this.#watching = false;
  }

  /** Imports may have kept the stand-ins, which from now on only pass each call on. */
  stop() {
    this.#watching = false;
    for (const traps of this.#traps) for (const name of Object.keys(traps)) Reflect.deleteProperty(traps, name);
    if (process.env === this.#watchedEnv) process.env = this.#env;
  }

  /** These are all the ways that JavaScript and Node have. */
  #watchSources() {
    this.#watchCalls(CLOCK, Date, /^now$/);
    this.#watchCalls(CLOCK, Object.getPrototypeOf(performance), /^now$/);
    this.#watchCalls(CLOCK, process.hrtime, /^bigint$/);
    this.#watchCalls(CLOCK, process, /^(hrtime|uptime)$/);
    this.#watchCalls(CLOCK, Intl.DateTimeFormat.prototype, /^formatToParts$/, ([date]) => date === undefined);
    this.#watchCalls(CLOCK, Reflect.get(globalThis, "Temporal")?.Now ?? {}, /^(instant|.*ISO)$/);
    globalThis.Date = Date.prototype.constructor = this.#standIn(Date, {
      apply: (target) => (this.#blame(CLOCK), target()),
      construct: (target, args, kind) => (args.length || this.#blame(CLOCK), Reflect.construct(target, args, kind)),
    });
    const format = /** @type {PropertyDescriptor} */ (Object.getOwnPropertyDescriptor(Intl.DateTimeFormat.prototype, "format"));
    Object.defineProperty(Intl.DateTimeFormat.prototype, "format", {
      get: this.#standIn(format.get, {
        apply: (get, self) => this.#watched(CLOCK, get.call(self), ([date]) => date === undefined),
      }),
    });

    this.#watchCalls(RANDOM, Math, /^random$/);
    this.#watchCalls(RANDOM, crypto, /^(random|generate)/);
    for (const owner of [crypto.webcrypto, crypto.webcrypto.subtle]) {
      this.#watchCalls(RANDOM, Object.getPrototypeOf(owner), /^(getRandom|random|generate)/);
    }
    for (const kind of [crypto.ECDH, crypto.DiffieHellman, crypto.DiffieHellmanGroup]) {
      this.#watchCalls(RANDOM, kind.prototype, /^generateKeys$/);
    }
    this.#watchCalls(RANDOM, fs, /^(open|openSync|createReadStream)$/, ([file]) => /^\/dev\/u?random$/.test(String(file)));
    this.#watchCalls("reads the run's input", fs, /^(open|readFile|createReadStream|exists|readdir|stat|read)(Sync)?$/, isInput);
    this.#watchCalls("reads the run's input", fs.promises, /^(open|readFile|readdir|stat)$/, isInput);
    const stdin = Object.getOwnPropertyDescriptor(process, "stdin")?.get;
    if (stdin) Object.defineProperty(process, "stdin", { get: this.#watched("reads the run's input", stdin, () => true) });
    // There is no telling what another process read.
    this.#watchCalls("runs a program", childProcess, /^(spawn|exec|fork)/);
    syncBuiltinESMExports();
  }

  /** @param {string[]} settings */
  #watchEnvironment(settings) {
    /** @param {string | symbol} name */
    const read = (name) => {
      if (typeof name !== "string") return;
      if (TOKENS.includes(name)) this.#blame(`reads ${name}`);
      if (!settings.includes(name)) return;
      const culprit = this.#culprit();
      if (culprit) link.startCold(this.#fallback, `${culprit} reads the setting ${name} at import`);
      // No package knows the names that Souk gives, so this one is only copying them all.
      if (!name.startsWith("SOUK_")) link.startCold("afresh", `a package reads the setting ${name} at import`);
    };
    // The settings are listed, so that whoever goes through all the variables is seen to read them.
    process.env = this.#watchedEnv = this.#standIn(process.env, {
      get: (env, name) => (read(name), env[name]),
      has: (env, name) => (read(name), name in env),
      set: (env, name, value) => Reflect.set(env, name, value),
      ownKeys: (env) => [...new Set([...Reflect.ownKeys(env), ...settings])],
      getOwnPropertyDescriptor: (env, name) => {
        if (!settings.includes(String(name))) return Object.getOwnPropertyDescriptor(env, name);
        this.#blame(`reads the setting ${String(name)}`);
        return { enumerable: true, configurable: true, writable: true };
      },
    });
  }

  /**
   * @param {string} what
   * @param {object} owner
   * @param {RegExp} names
   * @param {(args: any[]) => boolean} counts
   */
  #watchCalls(what, owner, names, counts = () => true) {
    for (const name of Object.getOwnPropertyNames(owner)) {
      if (names.test(name)) Reflect.set(owner, name, this.#watched(what, Reflect.get(owner, name), counts));
    }
  }

  /**
   * @param {string} what
   * @param {Function} original
   * @param {(args: any[]) => boolean} counts
   */
  #watched(what, original, counts) {
    return this.#standIn(original, {
      apply: (target, self, args) => (counts(args) && this.#blame(what), Reflect.apply(target, self, args)),
    });
  }

  /**
   * @param {any} original
   * @param {ProxyHandler<any>} traps
   */
  #standIn(original, traps) {
    // A proxy with no trap for it would assign by a way that process.env refuses.
    const { set, ...rest } = traps;
    const handler = Object.assign(Object.create(set ? { set } : null), rest);
    this.#traps.push(handler);
    return new Proxy(original, handler);
  }

  /** @param {string} what */
  #blame(what) {
    const culprit = this.#watching && this.#culprit();
    if (culprit) link.startCold(this.#fallback, `${culprit} ${what} at import`);
  }

  /** The line of the bundle's own that caused this call, unless it did so by loading a package. */
  #culprit() {
    for (const site of callSites()) {
      const name = site.getFileName() ?? "";
      const file = name.startsWith("file:") ? fileURLToPath(name) : name;
      if (file.startsWith("node:internal/modules/") || file.startsWith("node:internal/bootstrap/realm")) break;
      if (file.startsWith(this.#bundle + path.sep) && !file.includes("/node_modules/") && !file.startsWith(__dirname)) {
        return `${path.relative(this.#bundle, file)}:${site.getLineNumber()}`;
      }
    }
    return "";
  }
}

/** @param {any[]} args of a function that takes a path or a descriptor */
function isInput([file]) {
  return file === 0 || (typeof file === "string" && /^(\/dev\/stdin|\/run\/task\.json|\/run\/in(\/.*)?)$/.test(path.resolve(file)));
}

/** @returns {NodeJS.CallSite[]} */
function callSites() {
  const { prepareStackTrace, stackTraceLimit } = Error;
  Object.assign(Error, { stackTraceLimit: 200, prepareStackTrace: (/** @type {Error} */ _, /** @type {unknown} */ sites) => sites });
  const sites = /** @type {any} */ (new Error().stack);
  Object.assign(Error, { prepareStackTrace, stackTraceLimit });
  return sites;
}

module.exports = { Watch };
