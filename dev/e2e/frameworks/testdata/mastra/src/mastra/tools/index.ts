import { createTool } from "@mastra/core/tools";
import { z } from "zod";

const inputSchema = z.object({ a: z.number(), b: z.number() });

export const add = createTool({ id: "add", description: "Add.", inputSchema, execute: async ({ a, b }) => `sum=${a + b}` });
export const multiply = createTool({ id: "multiply", description: "Multiply.", inputSchema, execute: async ({ a, b }) => `product=${a * b}` });
