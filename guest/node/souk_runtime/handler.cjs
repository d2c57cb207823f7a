// The handler contract: a function of the input and a context.
"use strict";

const path = require("node:path");
const { pathToFileURL } = require("node:url");

const { Background } = require("./background.cjs");
const { Context } = require("./context.cjs");
const events = require("./events.cjs");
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
    const exports = await import(pathToFileURL(this.#file).href);
    const parts = this.#name.split(".");
    // Node cannot always tell a CommonJS module's exports from its source.
    let [owner, found] = [undefined, parts[0] in exports ? exports : exports.default];
    // Compilers put the default export of a CommonJS module one level down.
    if (parts[0] === "default" && exports.default?.__esModule && "default" in exports.default) found = exports.default;
    for (const part of parts) [owner, found] = [found, found?.[part]];
    const target = path.basename(this.#file);
    if (found === undefined) {
      throw new ContractError(`${target} exports no "${this.#name}": check entrypoint in souk.yaml`);
    }
    if (typeof found !== "function") {
      throw new ContractError(`"${this.#name}" in ${target} is of type ${typeof found}, not a function`);
    }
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

module.exports = { Handler };
