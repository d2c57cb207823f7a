// Starts a bundle's server: a script, or an application that it exports.
"use strict";

const http = require("node:http");
const { runMain } = require("node:module");
const path = require("node:path");

const { findExport } = require("./exports.cjs");
const imports = require("./imports.cjs");
const { member } = require("./member.cjs");

async function main() {
  const [bundle, entrypoint] = process.argv.slice(2);
  const [target, name] = entrypoint.split(":");
  const file = path.resolve(bundle, target);
  process.argv.splice(1, Infinity, file);
  process.chdir(bundle);
  if (member?.start === "preloaded") {
    await imports.preloadPackages(file);
    await member.awaitRun();
  }
  if (name) serve((await findExport(file, name)).found, name);
  else setImmediate(runMain, file);
}

/**
 * @param {any} app
 * @param {string} name
 */
function serve(app, name) {
  if (typeof app.listen === "function") app.listen({ port: Number(process.env.PORT), host: "127.0.0.1" });
  else if (typeof app === "function") http.createServer(app).listen(Number(process.env.PORT), "127.0.0.1");
  else throw new TypeError(`"${name}" has no listen method, and is no function of a request and a response`);
}

main();
