// Finds the model clients that a listing has. Each is two modules, one to import and one to require, that share no code.
"use strict";

const { readFileSync } = require("node:fs");
const { createRequire } = require("node:module");

const { findOwn } = require("./imports.cjs");

/** @type {Record<string, string>} */
const CLIENTS = { openai: "openai", anthropic: "@anthropic-ai/sdk", gemini: "@google/genai" };
const LOAD = /\b(from|import|require)\s*\(?\s*["']([^"'\\\n]+)["']/g;

/** @typedef {{how: string, file: string, specifier: string}} Load */

/**
 * How to load the installed clients of some APIs, as the agent would.
 * @param {string[]} apis
 * @returns {Load[]}
 */
function findProviders(apis) {
  // A server's process may be npm, or have no file.
  const entry = apis.length > 0 && findOwn(__filename, process.argv[1]);
  if (!entry) return [];
  const written = loadsBeneath(entry);
  const usual = written.some(({ how, file }) => how === "from" && file === entry) ? "import" : "require";
  return apis.flatMap((api) => {
    const specifier = CLIENTS[api];
    const own = written.filter((load) => load.specifier === specifier);
    // Beside a require, an import is only of types.
    const { how, file } = own.find((load) => load.how === "require") ?? own[0] ?? { how: usual, file: entry };
    const main = findInstalled(file, specifier);
    return main ? [{ how: how === "require" || (own.length === 0 && main in require.cache) ? "require" : "import", file, specifier }] : [];
  });
}

/**
 * What a file and the bundle's files beneath it seem to load, anywhere in their text.
 * @param {string} entry
 */
function loadsBeneath(entry) {
  /** @type {Load[]} */
  const loads = [];
  const files = new Set([entry]);
  for (const file of files) {
    for (const [, how, specifier] of textOf(file).matchAll(LOAD)) {
      loads.push({ how, file, specifier });
      const own = /^[.#]/.test(specifier) ? findOwn(file, specifier) : "";
      if (/\.[cm]?[jt]s$/.test(own)) files.add(own);
    }
  }
  return loads;
}

/** @param {string} file */
function textOf(file) {
  try {
    return readFileSync(file, "utf8");
  } catch {
    return ""; // The agent may never load it.
  }
}

/**
 * @param {string} file
 * @param {string} specifier
 */
function findInstalled(file, specifier) {
  try {
    const main = createRequire(file).resolve(specifier);
    return main.includes("/node_modules/") ? main : "";
  } catch {
    return "";
  }
}

module.exports = { findProviders, findInstalled };
