// Load, park, and after the fork: become unique, run, report.
"use strict";

const path = require("node:path");
const { parseArgs } = require("node:util");

const failure = require("./failure.cjs");
const { Handler } = require("./handler.cjs");
const imports = require("./imports.cjs");
const late = require("./late.cjs");
const link = require("./link.cjs");
const rehearsal = require("./rehearsal.cjs");
const { Script } = require("./script.cjs");
const turns = require("./turns.cjs");
const unique = require("./unique.cjs");
const { warmNetwork } = require("./warm.cjs");
const { Watch } = require("./watch.cjs");

/**
 * @typedef {object} Options
 * @property {boolean} watch whether to look out for imports that get what belongs to a run
 * @property {string[]} settings the names of their variables
 * @property {number} clockLag how many seconds slow the clock is at the start
 */

async function main() {
  const { values: options, positionals } = parseArgs({
    options: { warm: { type: "string" }, network: { type: "boolean" } },
    allowPositionals: true,
  });
  const [bundle, entrypoint] = positionals;
  const [target, name] = entrypoint.split(":");
  const file = path.join(bundle, target);
  process.argv.splice(1, Infinity, file);
  writeSynchronously();
  failure.reportUncaught();

  /** @type {Options} */
  const more = JSON.parse(process.env.SOUK_RUNTIME ?? "");
  delete process.env.SOUK_RUNTIME;

  const generators = unique.takeOver();
  const agent = name ? new Handler(bundle, file, name) : new Script(file);
  const afresh = options.warm === "afresh";
  if (!afresh) {
    link.shiftClock(more.clockLag);
    const watch = more.watch ? new Watch(bundle, more.settings, options.warm ?? "") : null;
    if (options.warm === "entrypoint") await agent.load();
    if (options.warm === "dependencies") await imports.preloadPackages(file);
    const providers = await late.load();
    if (options.network) await warmNetwork(providers);
    const obstacle = await generators.obstacle();
    if (obstacle) link.startCold("nothing", `${obstacle}, which every run would share`);
    watch?.stop();
    unique.ageOpenSSL(more.clockLag);
    // Whatever a first use compiles or pages in is then in the snapshot.
    generators.renew("0".repeat(64));
    agent.rehearse();
  }

  /** @param {import("./link.cjs").Task} task */
  const accept = (task) => {
    Object.assign(process.env, task.env);
    generators.renew(task.seed);
  };
  let turn = afresh ? link.takeOver() : link.park(rehearsal.possible());
  for (accept(turn.task); turn.task.rehearsal; accept(turn.task)) {
    rehearsal.perform(turn);
    turn = link.park();
  }
  const { task, input } = turn;
  if (!afresh) link.confirmUnique();
  late.learn();
  if (agent instanceof Script) agent.provide(input);
  // A script loads its own imports as it runs.
  if (options.warm !== "entrypoint" && (name || task.dry)) await agent.load();
  if (task.dry) link.exit(0);
  if (task.session && agent instanceof Handler) await turns.take(agent, { task, input }, accept, more.clockLag);
  else await agent.run(task, input);
}

/** A run ends the moment that its agent does, and must have no output still queued. */
function writeSynchronously() {
  for (const stream of [process.stdout, process.stderr]) {
    Reflect.get(stream, "_handle")?.setBlocking?.(true);
  }
}

process.once("beforeExit", failure.stalled);
main().then(() => process.off("beforeExit", failure.stalled), failure.raise);
