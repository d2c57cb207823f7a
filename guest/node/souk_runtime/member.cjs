// One process of a server: it is watched as it starts, and parks when told. See package serving.
"use strict";

const { randomBytes } = require("node:crypto");
const fs = require("node:fs");
const { isMainThread } = require("node:worker_threads");

const [DONE, PARKED, RESUMED] = [33, 37, 38];
const WARMTHS = { watched: "entrypoint", preloaded: "dependencies" };

// Taken before they are watched.
const { openSync, closeSync, readSync } = fs;

class Member {
  #folder;
  #link = require("./link.cjs");
  #generators = require("./unique.cjs").takeOver();
  /** @type {InstanceType<typeof import("./watch.cjs").Watch> | undefined} */
  #watch;
  /** @type {InstanceType<typeof import("./outgoing.cjs").Outgoing> | undefined} */
  #outgoing;
  #inRun;
  #renewed = () => {};

  /** @param {string} folder */
  constructor(folder) {
    this.#folder = folder;
    /** @type {{start: "watched" | "trusted" | "preloaded" | "cold", settings: string[]}} */
    const { start, settings } = JSON.parse(fs.readFileSync(`${folder}/options`, "utf8"));
    this.start = start;
    this.#inRun = start === "cold";
    if (this.#inRun) this.#followRequests();
    else require("./warm.cjs"); // before the agent can patch what it looks at
    process.on("SIGPWR", () => this.#obey());
    this.#link.use(openSync(`${folder}/up`, fs.constants.O_WRONLY));
    if (start === "watched" || start === "preloaded") {
      // In an image, the server's own code may lie anywhere.
      this.#watch = new (require("./watch.cjs").Watch)("", settings, WARMTHS[start]);
    }
  }

  /** The snapshot is taken in here. */
  async awaitRun() {
    const keepAlive = setInterval(() => {}, 2 ** 30);
    this.#say(DONE);
    await new Promise((resolve) => (this.#renewed = () => resolve(null)));
    clearInterval(keepAlive);
  }

  async #obey() {
    const down = openSync(`${this.#folder}/${process.pid}`, "r");
    this.#watch?.hasListened();
    const order = line(down);
    if (order === "finish\n") await this.#outgoing?.settled();
    if (order === "park\n") await this.#park(down);
    else this.#say(DONE);
    closeSync(down);
  }

  /** @param {number} down */
  async #park(down) {
    if (!this.#inRun) {
      this.#watch?.stop();
      const providers = await require("./late.cjs").load();
      const obstacle = await this.#generators.obstacle();
      if (obstacle) this.#link.startCold("afresh", `${obstacle}, which every run would share`);
      await require("./warm.cjs").warmNetwork(providers);
      this.#followRequests();
      this.#generators.renew("0".repeat(64));
    }
    // The clock has been set back, so OpenSSL reseeds itself now, and again in a fork.
    randomBytes(1);
    this.#say(PARKED);
    const task = JSON.parse(line(down));
    Object.assign(process.env, task.env);
    this.#generators.renew(task.seed);
    if (!this.#inRun) require("./late.cjs").learn();
    this.#inRun = true;
    this.#say(RESUMED);
    this.#renewed();
  }

  /** Not before warming, which would take this for the agent's instrumentation. */
  #followRequests() {
    this.#outgoing = new (require("./outgoing.cjs").Outgoing)();
  }

  /** @param {number} kind */
  #say(kind) {
    this.#link.send(kind, Buffer.from(String(process.pid)));
  }
}

/**
 * The wait blocks the event loop, so that no timer of the agent's fires in a fork that is not yet unique.
 * @param {number} fd
 */
function line(fd) {
  const parts = [];
  do {
    const part = Buffer.alloc(4096);
    parts.push(part.subarray(0, readSync(fd, part)));
  } while (parts.at(-1)?.at(-1) !== 10);
  return Buffer.concat(parts).toString();
}

const folder = process.env.SOUK_SERVING;
module.exports = { member: isMainThread && folder && fs.existsSync(`${folder}/options`) ? new Member(folder) : null };
