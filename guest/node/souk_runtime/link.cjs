// The runtime's frames to and from init. Package proto defines them.
"use strict";

const { readFileSync, readSync, rmSync, writeSync } = require("node:fs");

/**
 * @typedef {object} Task
 * @property {string} run
 * @property {string} listing
 * @property {string} version
 * @property {string} publisher
 * @property {string} tenant
 * @property {string} [session]
 * @property {number} deadline_ms
 * @property {Record<string, string>} env
 * @property {number} result_limit
 * @property {boolean} dry
 * @property {boolean} [rehearsal]
 * @property {string} seed
 */

let fd = 3;
const HEADER_SIZE = 5;
const MAX_PAYLOAD = 64 << 10;
const [PARKED, RESUMED, RESULT, EXIT, SHIFT_CLOCK] = [37, 38, 39, 40, 64];
const [EMIT, EMIT_PART] = [44, 45];
const MAX_EVENT = 1 << 20;
const [EXITED, RAISED] = [0, 1];
const START_COLD = 75;
const HANDOVER_FILE = "/dev/shm/souk-task";
const NOTHING = Buffer.alloc(0);
const REHEARSES_WITH_THREADS = Buffer.of(2);

/**
 * Waits for a task. The snapshot is taken here. The wait blocks the event loop,
 * so that no timer of the agent's fires in a fork that is not yet unique.
 * @returns {{task: Task, input: Buffer}}
 */
function park(rehearses = false) {
  send(PARKED, rehearses ? REHEARSES_WITH_THREADS : NOTHING);
  const parts = [];
  for (let size; (size = read(HEADER_SIZE).readUInt32BE(1)) > 0; ) parts.push(read(size));
  return decode(Buffer.concat(parts));
}

/** Gets the task of a process that was started for it. */
function takeOver() {
  const message = readFileSync(HANDOVER_FILE);
  rmSync(HANDOVER_FILE);
  return decode(message);
}

/**
 * @param {Buffer} message
 * @returns {{task: Task, input: Buffer}}
 */
function decode(message) {
  const end = message.indexOf("\n");
  return { task: JSON.parse(message.toString("utf8", 0, end)), input: message.subarray(end + 1) };
}

function confirmUnique() {
  send(RESUMED, NOTHING);
}

/** @param {number} seconds */
function shiftClock(seconds) {
  const payload = Buffer.alloc(4);
  payload.writeInt32BE(seconds);
  send(SHIFT_CLOCK, payload);
  read(HEADER_SIZE);
}

/** @param {Buffer} result */
function sendResult(result) {
  for (let at = 0; at < result.length; at += MAX_PAYLOAD) send(RESULT, result.subarray(at, at + MAX_PAYLOAD));
}

/** @param {Buffer} event */
function emit(event) {
  for (; event.length > MAX_PAYLOAD; event = event.subarray(MAX_PAYLOAD)) send(EMIT_PART, event.subarray(0, MAX_PAYLOAD));
  send(EMIT, event);
}

/** @param {number} code */
function exit(code) {
  finish(code, EXITED, "");
}

/** @param {string} message */
function fail(message) {
  finish(1, RAISED, message.slice(0, 1000));
}

/**
 * Has the build start again, with less loaded before the snapshot.
 * @param {"dependencies" | "nothing" | "afresh"} warm
 * @param {string} why
 */
function startCold(warm, why) {
  writeSync(2, `souk: ${why}\n`);
  finish(START_COLD, EXITED, warm);
}

/**
 * Reports the end, then stays as evidence: exiting would only cost time.
 * @param {number} code
 * @param {number} reason
 * @param {string} message
 */
function finish(code, reason, message) {
  send(EXIT, Buffer.concat([Buffer.of(code, reason), Buffer.from(message)]));
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0);
}

/** @param {number} size */
function read(size) {
  const buffer = Buffer.alloc(size);
  for (let at = 0; at < size; ) {
    const count = readSync(fd, buffer, at, size - at, null);
    if (count === 0) throw new Error("init closed the runtime's link");
    at += count;
  }
  return buffer;
}

/**
 * @param {number} kind
 * @param {Buffer} payload
 */
function send(kind, payload) {
  const frame = Buffer.concat([Buffer.of(kind, 0, 0, 0, 0), payload]);
  frame.writeUInt32BE(payload.length, 1);
  for (let at = 0; at < frame.length; ) at += writeSync(fd, frame, at);
}

/**
 * Speaks to a server's front, in place of init.
 * @param {number} front
 */
function use(front) {
  fd = front;
}

module.exports = { MAX_EVENT, use, send, park, takeOver, confirmUnique, shiftClock, emit, sendResult, exit, fail, startCold };
