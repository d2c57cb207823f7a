// What an agent emits, by ctx.emit or by yielding.
"use strict";

const { types } = require("node:util");

const { ContractError } = require("./failure.cjs");
const { encode } = require("./json.cjs");
const link = require("./link.cjs");

/**
 * Returns the event as it was sent.
 * @param {unknown} value
 */
function emit(value) {
  const event = Buffer.from(encode(value, "event"));
  if (event.length > link.MAX_EVENT) {
    throw new RangeError(`it has ${event.length} bytes, and an event may have ${link.MAX_EVENT}`);
  }
  link.emit(event);
  return event;
}

/**
 * A generator of either kind, or a stream.
 * @param {any} value
 */
function isStream(value) {
  return types.isGeneratorObject(value) || typeof value?.[Symbol.asyncIterator] === "function";
}

/**
 * Emits all that it yields. Returns what it returns, and its last event.
 * @param {any} stream
 * @returns {Promise<{returned: unknown, last: Buffer}>}
 */
async function drain(stream) {
  let returned;
  let last = Buffer.from("null");
  // A loop alone would lose what it returns.
  const values = (async function* () {
    returned = yield* stream;
  })();
  for await (const value of values) {
    try {
      last = emit(value);
    } catch (error) {
      throw new ContractError(`what the handler yielded was refused: ${error instanceof Error ? error.message : error}`);
    }
  }
  return { returned, last };
}

module.exports = { emit, isStream, drain };
