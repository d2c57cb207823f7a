import { ModelMessage, isStepCount, streamText, tool } from "ai";
import { openai } from "@ai-sdk/openai";
import * as readline from "node:readline/promises";
import { z } from "zod";

const terminal = readline.createInterface({ input: process.stdin, output: process.stdout });
const said: ModelMessage[] = [];

async function main() {
  const inputSchema = z.object({ a: z.number(), b: z.number() });
  while (true) {
    said.push({ role: "user", content: await terminal.question("> ") });
    const result = streamText({
      model: openai("gpt-5"),
      messages: said,
      tools: {
        add: tool({ inputSchema, execute: async ({ a, b }) => `sum=${a + b}` }),
        multiply: tool({ inputSchema, execute: async ({ a, b }) => `product=${a * b}` }),
      },
      stopWhen: isStepCount(5),
    });
    for await (const text of result.textStream) process.stdout.write(text);
  }
}

main().catch(console.error);
