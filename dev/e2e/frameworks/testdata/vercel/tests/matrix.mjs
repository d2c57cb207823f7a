import { anthropic } from "@ai-sdk/anthropic";
import * as adapter from "../souk_adapter.mjs";

export function handler(input, ctx) {
  if (input.provider === "anthropic") adapter.settings.model = anthropic("claude-sonnet-4-5");
  return adapter.handler(input, ctx);
}
