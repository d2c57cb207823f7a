// Finds what an entrypoint names, however its module was compiled.
"use strict";

const path = require("node:path");
const { pathToFileURL } = require("node:url");

const { ContractError } = require("./failure.cjs");

/**
 * @param {string} file
 * @param {string} name
 * @returns {Promise<{owner: any, found: any}>}
 */
async function findExport(file, name) {
  const exports = await import(pathToFileURL(file).href);
  const parts = name.split(".");
  // Node cannot always tell a CommonJS module's exports from its source.
  let [owner, found] = [undefined, parts[0] in exports ? exports : exports.default];
  // Compilers put the default export of a CommonJS module one level down.
  if (parts[0] === "default" && exports.default?.__esModule && "default" in exports.default) found = exports.default;
  for (const part of parts) [owner, found] = [found, found?.[part]];
  if (found === undefined) {
    throw new ContractError(`${path.basename(file)} exports no "${name}": check entrypoint in souk.yaml`);
  }
  return { owner, found };
}

module.exports = { findExport };
