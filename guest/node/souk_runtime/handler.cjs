// The handler contract: a function of the input and a context.
"use strict";

const path = require("node:path");

const { Background } = require("./background.cjs");
const { Context } = require("./context.cjs");
const events = require("./events.cjs");
const { findExport } = require("./exports.cjs");
const { ContractError, reportExit } = require("./failure.cjs");
const { encode } = require("./json.cjs");
const link = require("./link.cjs");

class Handler {
  /** @type {(input: unknown, ctx: InstanceType<typeof Context>) => unknown} */
  #function = () => null;
  #file;
  #name;
  #background = new Background();

  /**
   * @param {string} bundle
   * @param {string} file
   * @param {string} name
   */
  constructor(bundle, file, name) {
    process.chdir(bundle);
    this.#file = file;
    this.#name = name;
  }

  async load() {
    const { owner, found } = await findExport(this.#file, this.#name);
    const unfit = whyUnfit(found);
    if (unfit) throw new ContractError(`"${this.#name}" in ${path.basename(this.#file)} ${unfit}`);
    this.#function = found.bind(owner);
  }

  rehearse() {
    encode(JSON.parse('{"text": ["", 1, 1.5, null]}'), "result");
  }

  /**
   * @param {import("./link.cjs").Task} task
   * @param {Buffer} input
   */
  async run(task, input) {
    const context = new Context(task);
    this.#background.remaining = context.remaining;
    const value = await this.#function(JSON.parse(input.toString()), context);
    const { returned, last } = events.isStream(value) ? await events.drain(value) : { returned: value, last: null };
    let result;
    try {
      result = last && returned === undefined ? last : Buffer.from(encode(returned, "result"));
    } catch (error) {
      throw new ContractError(`the handler's result is not JSON: ${error instanceof Error ? error.message : error}`);
    }
    if (result.length > task.result_limit) {
      throw new ContractError(
        `the result was refused: it has ${result.length} bytes, and a result may have ${task.result_limit}`,
      );
    }
    link.sendResult(result);
    this.#background.release();
    if (!task.session) reportExit();
  }

  /** Comes before each of a session's later turns. */
  resume() {
    this.#background.resume();
  }
}

/**
 * Knows the shapes that other platforms call, which would load here and then fail in every run.
 * @param {any} found
 */
function whyUnfit(found) {
  const source = typeof found === "function" ? Function.prototype.toString.call(found) : "";
  const parameters = /^[^(=]*\(([^)]*)/.exec(source)?.[1] ?? "";
  if (typeof found?.listen === "function" || /^\s*_?req(uest)?\s*,\s*res(ponse)?\b/.test(parameters)) {
    return "is a web application, not a handler. Add these lines to souk.yaml, with the path that takes the input:\nserve:\n  path: /invocations";
  }
  if (!source) return `is of type ${typeof found}, not a function`;
  if (/^class\b/.test(source)) return "is a class, not a function: export a function that uses it";
  if (/^[^,]*,[^,]*,\s*(callback|cb|done)\b/.test(parameters) && source.split(/\b(?:callback|cb|done)\b/).length > 2) {
    return "gives its result to a callback: return the result instead, or a promise of it";
  }
  return "";
}

module.exports = { Handler };
