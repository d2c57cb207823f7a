// Written by `souk init`, for souk_adapter.mjs: reads the input, and loads the project's code.
import fs from "node:fs";
import module from "node:module";
import { fileURLToPath } from "node:url";

/**
 * Reads an input: a text, {prompt: TEXT} or {messages: [{role, content}]}.
 * With `whole`, the caller sent the conversation, which takes the place of what a session remembers.
 * @param {any} input
 * @returns {{messages: any[], whole: boolean, stream: boolean}}
 */
export function readTurn(input) {
  const given = typeof input === "string" ? [input] : [input?.messages, input?.message, input?.prompt].flat();
  const messages = given.filter(Boolean).map((each) => (typeof each === "string" ? { role: "user", content: each } : each));
  if (messages.length === 0 || !messages.every((each) => each.role)) {
    throw new Error('the input must be {"prompt": "..."}, or {"messages": [{"role": "user", "content": "..."}]}');
  }
  return { messages, whole: messages.length > 1, stream: input.stream ?? true };
}

/**
 * @typedef {object} Script how to take the agent from a file that does not export it, or that goes on to try it out
 * @property {RegExp} runs the calls that run an agent: the file stops at the first statement that makes one
 * @property {string} [name] the agent's variable, which may be a function's
 * @property {string} [call] or else the function whose first argument describes it
 */

/** @type {Map<string, Script>} */
const scripts = new Map();

/**
 * Imports a file of the project as tsx or a bundler would. A script's agent is then its export soukAgent.
 * @param {string} file
 * @param {Script} [script]
 */
export function load(file, script) {
  const url = new URL(file, import.meta.url).href;
  if (script) scripts.set(url, script);
  return import(url);
}

/** @param {string | undefined} url */
const isOwn = (url) => url?.startsWith("file:") && !url.includes("/node_modules/");

const COMMON_JS = 'var require = process.getBuiltinModule("module").createRequire(import.meta.url), module = {}, exports = {}, __dirname = import.meta.dirname;';

module.registerHooks({
  resolve(specifier, context, next) {
    if (isOwn(context.parentURL) && /^\.\.?(\/|$)/.test(specifier)) {
      const stem = specifier.replace(/\.(m?)js$/, ".$1ts");
      const found = [specifier, stem, `${stem}.ts`, `${stem}.js`, `${stem}/index.ts`, `${stem}/index.js`].find((each) =>
        fs.statSync(new URL(each, context.parentURL), { throwIfNoEntry: false })?.isFile(),
      );
      return next(found ?? specifier, context);
    }
    return next(specifier, context);
  },
  load(url, context, next) {
    const script = scripts.get(url);
    if (!script && !(isOwn(url) && /\.m?ts$/.test(url))) return next(url, context);
    const source = withoutTypeImports(withoutTypes(fs.readFileSync(fileURLToPath(url), "utf8")));
    const commonJS = /\brequire\(/.test(codeOf(source)) && !source.includes("createRequire") ? COMMON_JS : "";
    return { format: "module", source: commonJS + (script ? setUp(source, script) : source), shortCircuit: true };
  },
});

/** @param {string} source */
function withoutTypes(source) {
  const { emitWarning } = process;
  process.emitWarning = () => {}; // Or each run's log would say that this is experimental.
  try {
    return module.stripTypeScriptTypes(source, { mode: "transform" });
  } finally {
    process.emitWarning = emitWarning;
  }
}

/**
 * Blanks comments and strings, and moves nothing.
 * @param {string} source
 */
function codeOf(source) {
  const text = /\/\/.*|\/\*[^]*?\*\/|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'|`(?:\\[^]|[^`\\])*`/g;
  return source.replace(text, (found) => " ".repeat(found.length));
}

/**
 * TypeScript lets a type be imported like a value. With the types gone, it is a name that nothing uses.
 * @param {string} source
 */
function withoutTypeImports(source) {
  const uncommented = source.replace(/^\s*(\/\/.*|\/\*[^]*?\*\/)/gm, "");
  /** @param {string} name */
  const isUsed = (name) => uncommented.split(new RegExp(String.raw`(?<![\w$])${name.replaceAll("$", "\\$")}(?![\w$])`)).length > 2;
  return source.replace(/^(import [^{'"\n]*\{)([^}]*)/gm, (_, start, /** @type {string} */ names) => {
    return start + names.split(",").filter((each) => isUsed(each.trim().split(" ").at(-1) ?? ""));
  });
}

/**
 * Yields each place in code at which all the brackets since `from` are closed.
 * @param {string} code
 * @param {number} from
 */
function* outside(code, from) {
  for (let at = from, depth = 0; at < code.length && depth >= 0; at++) {
    depth += Number("([{".includes(code[at])) - Number(")]}".includes(code[at]));
    if (depth === 0) yield at + 1;
  }
}

/**
 * Splits a block of Node's own output, where a statement ends its line with a semicolon or a brace.
 * @param {string} source
 */
function statementsOf(source) {
  const code = codeOf(source);
  const ends = [...outside(code, 0)].filter((end) => /^[;}]\n/.test(code.slice(end - 1, end + 1)));
  return ends.map((end, i) => source.slice(ends[i - 1], end));
}

const FUNCTION = /^\s*(?:export (?:default )?)?(?:(?:async )?function\*? ?([\w$]+)|class |const ([\w$]+) = (?:async ?)?(?:function|\([^)]*\) ?=>))/;

/**
 * @param {string} source
 * @param {Script} script
 */
function setUp(source, { runs, name, call }) {
  const statements = statementsOf(source).map((text) => ({ text, code: codeOf(text) }));
  const functions = statements.flatMap(({ code }) => {
    const [, declared, assigned] = FUNCTION.exec(code) ?? [];
    return (declared ?? assigned) ? [{ name: declared ?? assigned, code }] : [];
  });
  const runners = [runs.source];
  /** @param {string} code */
  const isTrial = (code) => new RegExp(String.raw`(?:${runners.join("|")})\(`).test(outsideCallbacks(code));
  for (let count = 0; count < runners.length; ) {
    count = runners.length;
    for (const each of functions) {
      const pattern = String.raw`(?<![\w$.])${each.name}`;
      if (!runners.includes(pattern) && isTrial(each.code)) runners.push(pattern);
    }
  }
  let trying = false;
  const kept = statements.filter(({ code }) => FUNCTION.test(code) || /^\s*import\b/.test(code) || !(trying ||= isTrial(code)));
  const top = kept.map(({ text }) => text).join("");
  /** @param {string} variable */
  const isAtTop = (variable) => kept.some(({ code }) => new RegExp(String.raw`^\s*(export )?(const|let|var|(async )?function) ${variable}\b`).test(code));
  if (name && isAtTop(name)) return `${top}\nexport const soukAgent = ${name};`;

  const start = name ? new RegExp(String.raw`\b(?:const|let|var) ${name} = (?=[^(]*\()`) : new RegExp(String.raw`\b${call}(?=\()`);
  const holder = statements.find(({ code }) => start.test(code));
  const found = holder && start.exec(holder.code);
  if (!holder || !found) throw new Error(`the script no longer has ${name ?? call}: edit souk_adapter.mjs`);
  const from = found.index + found[0].length;
  const [end] = outside(holder.code, holder.code.indexOf("(", from));
  const agent = holder.text.slice(from, end);
  const body = FUNCTION.test(holder.code) ? holder.text.slice(holder.code.indexOf("{\n") + 1, found.index) : "";
  const locals = statementsOf(body).filter((text) => /^\s*(const|let|function) /.test(codeOf(text)) && !/\bawait\b/.test(outsideCallbacks(codeOf(text))));
  // What held the script's own prompt is empty.
  const prompts = new Set(["prompt", "messages", /\bprompt: ([\w$]+)[,\n]/.exec(codeOf(agent))?.[1] ?? "prompt"]);
  const blanks = [...prompts].filter((each) => !isAtTop(each)).map((each) => `${each} = []`);
  return `${top}\nexport const soukAgent = await (async (${blanks}) => {{${locals.join("")}\nreturn ${agent};}})();`;
}

/**
 * A tool may run another agent, but to define it is not to run it.
 * @param {string} code
 * @returns {string}
 */
function outsideCallbacks(code) {
  const found = /\bexecute\b[^{]*?(?:\([^)]*\)[^{(]*)\{/.exec(code);
  if (!found) return code;
  const [end] = outside(code, found.index + found[0].length - 1);
  return code.slice(0, found.index) + outsideCallbacks(code.slice(end ?? code.length));
}
