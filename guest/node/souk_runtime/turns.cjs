// Takes a session's turns, one after another, in one process.
"use strict";

const { setImmediate } = require("node:timers");

const failure = require("./failure.cjs");
const link = require("./link.cjs");
const unique = require("./unique.cjs");

/**
 * It never resolves. A turn that fails rejects it.
 * @param {InstanceType<typeof import("./handler.cjs").Handler>} handler
 * @param {{task: import("./link.cjs").Task, input: Buffer}} turn
 * @param {(task: import("./link.cjs").Task) => void} accept takes on a task's environment and entropy
 * @param {number} clockLag
 */
async function take(handler, turn, accept, clockLag) {
  for (;;) {
    await handler.run(turn.task, turn.input);
    process.off("beforeExit", failure.stalled);
    await idle();
    if (process.exitCode) link.exit(Number(process.exitCode));
    unique.ageOpenSSL(clockLag);
    turn = link.park();
    accept(turn.task);
    link.confirmUnique();
    handler.resume();
    // Pools then know which of their connections have ended since the last turn. The first of these may come before a poll.
    await new Promise((resolve) => setImmediate(() => setImmediate(resolve)));
  }
}

/** A turn ends when a run would: once the process has nothing left to do. */
function idle() {
  // Node looks for work, and so says that there is none, only if there was some.
  return new Promise((resolve) => setImmediate(() => process.once("beforeExit", resolve)));
}

module.exports = { take };
