import { Mastra } from "@mastra/core";
import { InMemoryStore } from "@mastra/core/storage";
import { calculator } from "./agents/calculator";

export const mastra = new Mastra({ agents: { calculator }, storage: new InMemoryStore() });
