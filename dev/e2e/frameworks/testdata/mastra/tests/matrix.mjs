import * as adapter from "../souk_adapter.mjs";

export function handler(input, ctx) {
  if (input.provider === "anthropic") process.env.MODEL = "anthropic/claude-sonnet-4-5";
  return adapter.handler(input, ctx);
}
