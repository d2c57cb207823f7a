// Makes a throwaway client of each provider's, and uses it as agents do.
"use strict";

const { readdirSync, readFileSync, writeSync } = require("node:fs");
const path = require("node:path");

const { findInstalled } = require("./providers.cjs");

const model = "rehearsal";
const TOOL = { name: "tool", description: "A tool." };
const SCHEMA = { type: "object", properties: { text: { type: "string" } }, required: ["text"] };
const ASKED = { role: "user", content: "text" };
const OPTIONS = { apiKey: model, maxRetries: 0, logLevel: "off" };

/** @typedef {import("./providers.cjs").Load & {sdk: any}} Provider */

/** @type {Record<string, (sdk: any, url: string, fetch: typeof globalThis.fetch) => Promise<void>>} */
const SCENES = {
  async openai(sdk, baseURL, fetch) {
    const client = construct(sdk.OpenAI, { ...OPTIONS, baseURL, fetch });
    const chat = { model, messages: [ASKED], tools: [{ type: "function", function: { ...TOOL, parameters: SCHEMA } }] };
    await client.chat.completions.create(chat);
    await drain(client.chat.completions.create({ ...chat, stream: true }));
    await client.responses?.create({ model, input: [ASKED] });
  },
  async "@anthropic-ai/sdk"(sdk, baseURL, fetch) {
    const { messages } = construct(sdk.Anthropic, { ...OPTIONS, baseURL, fetch });
    const request = { model, max_tokens: 1, messages: [ASKED], tools: [{ ...TOOL, input_schema: SCHEMA }] };
    await messages.create(request);
    await drain(messages.create({ ...request, stream: true }));
  },
  async "@google/genai"(sdk, baseUrl, fetch) {
    const { models } = construct(sdk.GoogleGenAI, { apiKey: model, vertexai: false, httpOptions: { baseUrl, fetch } });
    const tools = [{ functionDeclarations: [{ ...TOOL, parametersJsonSchema: SCHEMA }] }];
    const request = { model, contents: "text", config: { systemInstruction: "text", tools } };
    await models.generateContent(request);
    await drain(models.generateContentStream(request));
  },
};

/** The stand-in's one reply, in which each client finds its own fields. */
const REPLY = JSON.stringify({
  object: "response",
  output: [{ type: "message", content: [{ type: "output_text", text: "text" }] }],
  candidates: [{ content: { role: "model", parts: [{ text: "text" }] }, finishReason: "STOP" }],
});

/** @type {import("node:http").RequestListener} */
function answer(request, reply) {
  let asked = request.url ?? "";
  request.on("data", (part) => (asked += part));
  request.on("end", () => {
    const streamed = /alt=sse|"stream": ?true/.test(asked);
    reply.setHeader("Connection", "close").setHeader("Content-Type", streamed ? "text/event-stream" : "application/json");
    reply.end(streamed ? `${asked.includes("/messages") ? "event: message_stop\n" : ""}data: ${REPLY}\n\n` : REPLY);
  });
}

/**
 * @param {Provider} provider
 * @param {string} url the stand-in's
 * @param {typeof globalThis.fetch} fetch
 */
async function exercise(provider, url, fetch) {
  try {
    // Some clients make spans of their own.
    if (Symbol.for("opentelemetry.js.api.1") in globalThis) throw new Error("OpenTelemetry is set up");
    if (isPatched(provider)) throw new Error("it is patched");
    await SCENES[provider.specifier](provider.sdk, url, fetch);
  } catch (error) {
    // Another release of a library may be used differently.
    writeSync(2, `souk: ${provider.specifier} is not warmed: ${error instanceof Error ? error.message : error}\n`);
  }
}

/**
 * Whether its exports lead to a function whose text is in none of its files.
 * @param {Provider} provider
 */
function isPatched({ how, file, specifier, sdk }) {
  const folder = path.dirname(findInstalled(file, specifier));
  const names = readdirSync(folder, { recursive: true, encoding: "utf8" });
  const ofItsForm = names.filter((name) => (how === "import" ? /\.mjs$/ : /\.c?js$/).test(name) && !name.includes("node_modules/"));
  const source = ofItsForm.map((name) => readFileSync(path.join(folder, name), "utf8")).join("");
  const textOf = (/** @type {unknown} */ value) => (typeof value === "function" ? Function.prototype.toString.call(value) : "");
  const reached = new Set(Object.values(sdk));
  for (const item of reached) {
    if (Object(item) !== item) continue;
    if (!source.includes(textOf(item))) return true;
    for (const { value, get, set } of Object.values(Object.getOwnPropertyDescriptors(item))) reached.add(value).add(get).add(set);
    const parent = Object.getPrototypeOf(item);
    if (textOf(parent).startsWith("class")) reached.add(parent);
  }
  return false;
}

/**
 * It is given no key, header or address from the environment.
 * @param {new (options: object) => any} Client
 * @param {object} options
 */
function construct(Client, options) {
  const { env } = process;
  process.env = {};
  try {
    return new Client(options);
  } finally {
    process.env = env;
  }
}

/** @param {Promise<AsyncIterable<unknown>>} stream */
async function drain(stream) {
  for await (const event of await stream) JSON.stringify(event);
}

module.exports = { answer, exercise };
