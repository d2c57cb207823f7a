// What a ready fork does before it has a run: Souk's own part of one, and none of the agent's.
// All of it is synchronous, since a turn of the event loop would run the agent's timers and callbacks.
"use strict";

const { writeSync } = require("node:fs");

const { Context } = require("./context.cjs");
const { encode } = require("./json.cjs");
const link = require("./link.cjs");

/** Node's threads go on during a rehearsal, and init cannot tell them from an add-on's. */
function possible() {
  return !Object.keys(require.cache).some((file) => file.endsWith(".node"));
}

/** @param {{task: import("./link.cjs").Task, input: Buffer}} turn */
function perform({ task, input }) {
  process.env.SOUK_REHEARSAL = "";
  delete process.env.SOUK_REHEARSAL;
  link.confirmUnique();
  const result = { input: JSON.parse(input.toString()), late: new Context(task).remaining() < 1 };
  link.sendResult(Buffer.from(encode(result, "result")));
  writeSync(1, `${task.run}\n`);
}

module.exports = { possible, perform };
