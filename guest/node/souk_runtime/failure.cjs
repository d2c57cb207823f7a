// Tells the publisher what went wrong, in their own frames only.
"use strict";

const { inspect } = require("node:util");

const link = require("./link.cjs");

/** The agent does not fit its contract. No stack would help. */
class ContractError extends Error {}

/** Reports what the agent throws from a callback, unless it has a listener of its own for that. */
function reportUncaught() {
  process.on("uncaughtExceptionMonitor", (error) => {
    if (process.listenerCount("uncaughtException") === 0 && !isBadSource(error)) report(error);
  });
}

/** @param {unknown} error */
function raise(error) {
  if (isBadSource(error)) throw error;
  report(error);
}

/** Ends the run when the process would, after the agent's own hooks, and before Node's slow teardown. */
function reportExit() {
  process.on("beforeExit", () => process.off("exit", succeed).on("exit", succeed));
}

function succeed() {
  link.exit(Number(process.exitCode ?? 0));
}

function stalled() {
  report(new ContractError("the agent awaits a promise that nothing can settle"));
}

/**
 * Only Node's own report says where a module's syntax is wrong.
 * @param {unknown} error
 */
function isBadSource(error) {
  return error instanceof SyntaxError && /^\s+at .*\bnode:internal\/modules\/esm\//.test(firstFrame(error));
}

/** @param {Error} error */
function firstFrame(error) {
  return error.stack?.split("\n").find((line) => /^\s+at /.test(line)) ?? "";
}

/** @param {unknown} error */
function report(error) {
  const text = error instanceof ContractError ? error.message : hideRuntime(inspect(error));
  process.stderr.write(`${text}\n`);
  // As in any process, the hooks for its exit run, and one that throws ends the rest.
  // A session's process has not ended, though: it goes on from before the turn.
  process.off("exit", succeed);
  if (!Reflect.get(process, "_exiting") && !process.env.SOUK_SESSION) {
    Reflect.set(process, "_exiting", true);
    try {
      process.emit("exit", (process.exitCode = 1));
    } catch (other) {
      process.stderr.write(`${hideRuntime(inspect(other))}\n`);
    }
  }
  link.fail(error instanceof Error && !(error instanceof ContractError) ? `${error.name}: ${error.message}` : text);
}

/** @param {string} text */
function hideRuntime(text) {
  // An error's properties open on the line of its last frame.
  return text.replace(/\n\s+at (.*?)( \{)?(?=\n|$)/g, (line, frame, brace = "") =>
    frame.includes(__dirname) || frame.includes("node:") ? brace : line,
  );
}

module.exports = { ContractError, reportUncaught, reportExit, raise, stalled };
