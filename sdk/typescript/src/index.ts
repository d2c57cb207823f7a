export { Souk, resultOf, type ForUser, type InvokeOptions, type RunFilter } from "./client.js";
export * from "./errors.js";
export type { RunEvent } from "./events.js";
export type { Abortable, Config } from "./transport.js";
export type * from "./types.js";
export { verifyWebhook } from "./webhooks.js";
