import { Agent } from "@mastra/core/agent";
import { Memory } from "@mastra/memory";
import { add, multiply } from "../tools";

export const calculator = new Agent({
  id: "calculator",
  name: "Calculator",
  instructions: "Be concise.",
  model: () => process.env.MODEL ?? "openai/gpt-5",
  tools: { add, multiply },
  memory: new Memory(),
});
