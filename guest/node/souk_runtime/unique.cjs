// Renews the generators that the snapshot froze, so that forks differ.
"use strict";

const crypto = require("node:crypto");
const { setImmediate } = require("node:timers/promises");
const vm = require("node:vm");

const link = require("./link.cjs");

/** How many values Node draws ahead for randomUUID and for randomInt. */
const [UUID_CACHE, INT_CACHE] = [128, 1024];
/** No key is this many bytes, but the pools that nanoid and uuid draw ahead are. */
const POOL_SIZE = 128;

const state = crypto.getRandomValues(new Uint32Array(4));
let timeOrigin = 0;
/**
 * What nanoid and uuid have drawn ahead in a session's earlier turns.
 * @type {Set<Uint8Array>}
 */
const knownPools = new Set();
/** The generator sfc32. */
function next() {
  const value = (state[0] + state[1] + state[3]++) >>> 0;
  state[0] = state[1] ^ (state[1] >>> 9);
  state[1] = state[2] + (state[2] << 3);
  state[2] = ((state[2] << 21) | (state[2] >>> 11)) + value;
  return value;
}

const random = () => ((next() >>> 5) * 2 ** 26 + (next() >>> 6)) / 2 ** 53;

/** Call it before any code of the agent's, which may keep what it finds. */
function takeOver() {
  replaceMathRandom();
  replaceTimeOrigin();
  const pools = watchForPools();
  /** @type {import("node:worker_threads").Worker[]} */
  const workers = [];
  process.on("worker", (worker) => workers.push(worker));
  return {
    renew,
    /** Says what the imports left that cannot be renewed, if anything. */
    async obstacle() {
      await setImmediate(); // A worker is announced a tick late.
      if (workers.some((worker) => worker.threadId !== -1)) {
        return "an import started a worker thread with generators of its own";
      }
      return pools.largest >= POOL_SIZE ? `an import drew a pool of ${pools.largest} random bytes` : "";
    },
  };
}

/** V8's own cannot be reseeded, and seeds each new context from one frozen source. */
function replaceMathRandom() {
  Math.random = random;
  const { runInContext } = vm.Script.prototype;
  const replace = new vm.Script("(random) => { globalThis.Math.random = () => random(); }");
  const seen = new WeakSet();
  /** @type {typeof runInContext} */
  vm.Script.prototype.runInContext = function (context, options) {
    if (vm.isContext(context) && !seen.has(context)) {
      seen.add(context);
      // A context that is given a Math keeps it.
      if (!Object.hasOwn(context, "Math")) runInContext.call(replace, context)(random);
    }
    return runInContext.call(this, context, options);
  };
  // A context can also be reached with no script, by compileFunction or a module.
  const nothing = new vm.Script("");
  vm.createContext = new Proxy(vm.createContext, {
    apply(create, self, args) {
      const context = Reflect.apply(create, self, args);
      nothing.runInContext(context);
      return context;
    },
  });
}

/** Node fixes the origin as it starts, so that adding performance.now() would give the build's time. */
function replaceTimeOrigin() {
  Object.defineProperty(Object.getPrototypeOf(performance), "timeOrigin", {
    get: () => (timeOrigin ||= Date.now() - performance.now()),
  });
}

function watchForPools() {
  const pools = { largest: 0 };
  /** @type {[object, string][]} */
  const sources = [
    [crypto, "randomBytes"],
    [crypto, "randomFill"],
    [crypto, "randomFillSync"],
    [Object.getPrototypeOf(crypto.webcrypto), "getRandomValues"],
  ];
  for (const [owner, name] of sources) {
    const watched = new Proxy(Reflect.get(owner, name), {
      apply(draw, self, args) {
        const size = Number(args[0]?.byteLength ?? args[0]) || 0;
        pools.largest = Math.max(pools.largest, size);
        const mayBePool = size >= POOL_SIZE && args[0] instanceof Uint8Array && process.env.SOUK_SESSION;
        if (mayBePool && !knownPools.has(args[0]) && isLibraryOfIds()) knownPools.add(args[0]);
        return Reflect.apply(draw, self, args);
      },
    });
    Reflect.set(owner, name, watched);
  }
  return pools;
}

function isLibraryOfIds() {
  return /node_modules\/(nanoid|uuid)\//.test(new Error().stack ?? "");
}

/** @param {string} seed in hexadecimal */
function renew(seed) {
  timeOrigin = 0;
  for (const pool of knownPools) crypto.randomFillSync(pool);
  for (let i = 0; i < state.length; i++) state[i] = parseInt(seed.slice(8 * i, 8 * i + 8), 16);
  for (let i = 0; i < UUID_CACHE; i++) crypto.randomUUID();
  for (let i = 0; i < INT_CACHE; i++) crypto.randomInt(2);
}

/**
 * Has OpenSSL last seed itself by a slow clock, so that it does so again at its first use in a fork.
 * @param {number} lag in seconds
 */
function ageOpenSSL(lag) {
  link.shiftClock(-lag);
  // It reseeds when time runs backwards, and each thread's generator follows the first.
  crypto.randomBytes(1);
}

module.exports = { takeOver, ageOpenSSL };
