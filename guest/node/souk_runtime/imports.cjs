// Loads what a file imports at its top, without running the file.
"use strict";

const fs = require("node:fs");
const Module = require("node:module");
const path = require("node:path");

const QUOTED = String.raw`["']([^"'\\\n]+)["']`;
const BINDINGS = String.raw`(?:[\w$\s,*]|\{[^{}]*\})`;

/** What may stand between imports without changing what they do. */
const FILLER = new RegExp(
  String.raw`\s+|;|#!.*|//.*|/\*[^]*?\*/|["']use strict["']|import\s+type\s${BINDINGS}+?from\s*${QUOTED}`,
  "y",
);
const IMPORT = new RegExp(String.raw`import\b(?:${BINDINGS}+?from)?\s*${QUOTED}(?!\s*(?:with|assert)\b)`, "y");
const REQUIRE = new RegExp(String.raw`(?:(?:const|let|var)\b${BINDINGS}+?=\s*)?require\(\s*${QUOTED}\s*\)(?:\.[\w$]+)*`, "y");
/** An import, a require, or a set-up that packages may depend on, outside any block. */
const AT_THE_MARGIN = new RegExp(
  [
    String.raw`^(?:require\([^)]*\)|[\w$]+)\.(?:config|init|install|register)\(\)?`,
    String.raw`^(?:import\b(?!\s+type\s)(?:${BINDINGS}+?from)?|export\s(?!type\s)${BINDINGS}+?from)\s*${QUOTED}`,
    String.raw`^(?:(?:(?:const|let|var)\b${BINDINGS}+?|[\w$.]+ ?)=\s*)?(?:__\w+\()?require\(\s*${QUOTED}\s*\)`,
    String.raw`^process\.(?:env\b[^=\n]*=(?!=)|loadEnvFile\b)`,
  ].join("|"),
  "gm",
);

/**
 * Goes as far as the first other statement, which later imports may depend on.
 * @param {string} file
 */
async function preload(file) {
  const source = fs.readFileSync(file, "utf8");
  let at = 0;
  /** @param {RegExp} pattern */
  const take = (pattern) => {
    pattern.lastIndex = at;
    const match = pattern.exec(source);
    at += match?.[0].length ?? 0;
    return match;
  };
  for (let match; ; ) {
    if (take(FILLER)) continue;
    if ((match = take(IMPORT))) {
      await importFrom(file, match[1]);
    } else if ((match = take(REQUIRE))) {
      Module.createRequire(file)(match[1]);
    } else {
      return;
    }
  }
}

/**
 * Loads the packages that a file and the bundle's files beneath it import, and runs none of those files.
 * @param {string} file
 * @param {Set<string>} seen
 * @returns {Promise<boolean>} false once a statement has come that later packages may depend on
 */
async function preloadPackages(file, seen = new Set()) {
  if (seen.has(file) || !/\.[cm]?[jt]s$/.test(file)) return true;
  seen.add(file);
  const require = Module.createRequire(file);
  const source = fs.readFileSync(file, "utf8").replace(/^\/\*[^]*?\*\//gm, "");
  for (const [statement, imported, required] of source.matchAll(AT_THE_MARGIN)) {
    const specifier = imported ?? required;
    if (/dotenv.*\.config\(\)$/.test(statement) && !fs.existsSync(".env")) continue;
    if (!specifier) {
      console.log(`souk: each run loads the packages that come after ${statement.trim()} in ${file}`);
      return false;
    }
    const own = findOwn(file, specifier);
    if (own) {
      if (!(await preloadPackages(own, seen))) return false;
    } else if (!/^([./#]|file:)/.test(specifier)) {
      await (async () => (imported ? importFrom(file, specifier) : require(specifier)))().catch(() => {});
    }
  }
  return true;
}

/**
 * The file of the bundle's own that a specifier names, if it names one.
 * @param {string} file
 * @param {string} specifier
 */
function findOwn(file, specifier) {
  try {
    const found = Module.createRequire(file).resolve(specifier);
    return path.isAbsolute(found) && !found.includes("/node_modules/") ? found : "";
  } catch {
    return ""; // A package may be only for import. What is missing fails in the run, where the agent may expect it.
  }
}

/**
 * An import is resolved from the module that it is written in, so this makes one in file's place.
 * @param {string} file
 * @param {string} specifier
 */
function importFrom(file, specifier) {
  const standIn = new Module(file);
  Reflect.get(standIn, "_compile").call(standIn, "module.exports = (specifier) => import(specifier);", file);
  return standIn.exports(specifier);
}

module.exports = { preload, preloadPackages, findOwn, importFrom };
