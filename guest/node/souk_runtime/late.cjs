// Packages that the agent imports only in a run: a self-test lists them, and a second snapshot holds them.
"use strict";

const { subscribe, tracingChannel, unsubscribe } = require("node:diagnostics_channel");
const { appendFileSync, readFileSync, writeSync } = require("node:fs");
const { createRequire } = require("node:module");
const { freemem } = require("node:os");
const { fileURLToPath } = require("node:url");

const { findOwn, importFrom } = require("./imports.cjs");
const link = require("./link.cjs");
const { findProviders } = require("./providers.cjs");

/** The builder counts modules, and Node does not say how many an import brought. */
const BYTES_PER_MODULE = 8 << 10;
const TOKENS = ["SOUK_RUN_TOKEN", "PS_RUN_TOKEN"];

/**
 * The builder's, which is a warmingPlan there.
 * @type {{late: string[], apis?: string[], settings: string[]}}
 */
const plan = JSON.parse(process.env.SOUK_WARMING ?? '{"late": []}');

/** In a self-test, appends a line to a file for each import: how many modules came, and what to ask for, from where. */
function learn() {
  const list = process.env.SOUK_LATE_IMPORTS;
  if (!list) return;
  delete process.env.SOUK_LATE_IMPORTS;
  if (!tracingChannel) return; // A container may bring an older Node.
  let environment = JSON.stringify(process.env);
  /** @type {Map<unknown, {name: string, before: number}>} */
  const begun = new Map();
  /** @type {(event: any, how: string, from: string, specifier: string) => void} */
  const begin = (event, how, from, specifier) => {
    // After the agent has set a variable, any import may read it. What a package requires as it loads, it will again.
    if ((how === "require" && begun.size) || !from || JSON.stringify(process.env) !== environment) return;
    const file = from.startsWith("file:") ? fileURLToPath(from) : from;
    if (isPackage(file, specifier)) begun.set(event, { name: `${how}:${file}:${specifier}`, before: bytesRead() });
  };
  /** @param {any} event */
  const end = (event) => {
    const start = begun.get(event);
    if (!start || !begun.delete(event) || event.error) return;
    environment = JSON.stringify(process.env);
    const modules = Math.floor((bytesRead() - start.before) / BYTES_PER_MODULE);
    if (modules > 0) appendFileSync(list, `${modules} ${start.name}\n`);
  };
  const [requires, imports] = [tracingChannel("module.require"), tracingChannel("module.import")];
  requires.start.subscribe(quietly((event) => begin(event, "require", event.parentFilename, event.id)));
  imports.start.subscribe(quietly((event) => begin(event, "import", event.parentURL, event.url)));
  requires.end.subscribe(quietly(end));
  imports.asyncStart.subscribe(quietly(end));
}

/**
 * A subscriber that throws would end the self-test.
 * @param {(event: any) => void} subscriber
 */
function quietly(subscriber) {
  return (/** @type {unknown} */ event) => {
    try {
      subscriber(event);
    } catch {
      // That import stays in each run.
    }
  };
}

function bytesRead() {
  return Number(/rchar: (\d+)/.exec(readFileSync("/proc/self/io", "utf8"))?.[1]);
}

/**
 * @param {string} file
 * @param {string} specifier
 */
function isPackage(file, specifier) {
  const isPath = /^([./#]|file:)/.test(specifier);
  return !file.startsWith(__dirname) && (!isPath || file.includes("/node_modules/")) && !findOwn(file, specifier);
}

/**
 * Loads those that the plan names or implies. They would have had a run's values and network, so it gives up on one that wants either.
 * @returns {Promise<import("./clients.cjs").Provider[]>}
 */
async function load() {
  delete process.env.SOUK_WARMING;
  const implied = findProviders(plan.apis ?? []);
  if (plan.late.length + implied.length === 0) return [];
  // From this line on, the builder takes a failure to be ours, and goes on from a guest in which none of this was done.
  writeSync(2, "souk: warming libraries\n");
  /** @param {string} what */
  const giveUp = (what) => link.startCold("afresh", `a package ${what} at import`);
  const connects = () => giveUp("opens a connection");
  /** @param {string | symbol} name */
  const read = (name) => [...plan.settings, ...TOKENS].includes(String(name)) && giveUp(`reads ${String(name)}`);
  /** @type {ProxyHandler<any>} */
  const traps = {
    get: (env, name) => (read(name), env[name]),
    has: (env, name) => (read(name), name in env),
    ownKeys: (env) => {
      // No package knows the names that Souk gives.
      plan.settings.filter((name) => !name.startsWith("SOUK_")).forEach(read);
      return Reflect.ownKeys(env).filter((name) => !TOKENS.includes(String(name)));
    },
  };
  const { env } = process;
  /**
   * A proxy with no trap for it would assign by a way that process.env refuses.
   * @type {ProxyHandler<any>}
   */
  const lasting = { set: (_, name, value) => Reflect.set(env, name, value) };
  process.env = new Proxy(env, Object.setPrototypeOf(traps, lasting));
  subscribe("net.client.socket", connects);
  for (const entry of plan.late) {
    const [, how, file, specifier] = /^(\w+):([^:]*):(.*)/.exec(entry) ?? [];
    if (how && isPackage(file, specifier)) await loadOne({ how, file, specifier });
  }
  const [providers, available] = [/** @type {import("./clients.cjs").Provider[]} */ ([]), freemem()];
  for (const provider of implied) providers.push({ ...provider, sdk: await loadOne(provider) });
  if (freemem() < available / 2) giveUp("takes half of the memory that runs had left");
  unsubscribe("net.client.socket", connects);
  // A package may have kept the proxy.
  for (const name of Object.keys(traps)) Reflect.deleteProperty(traps, name);
  process.env = env;
  return providers;
}

/** @param {import("./providers.cjs").Load} load */
function loadOne({ how, file, specifier }) {
  return how === "import" ? importFrom(file, specifier) : createRequire(file)(specifier);
}

module.exports = { learn, load };
