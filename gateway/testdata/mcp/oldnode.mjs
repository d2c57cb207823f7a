// The conformance suite imports fs.globSync, for another of its commands, and Debian's Node is too old to have it.
import { register } from "node:module";

const fs = 'data:text/javascript,export * from "node:fs"; export const globSync = undefined;';
const hook = `export const resolve = (name, context, next) =>
  name === "fs" && context.parentURL.includes("/conformance") ? { url: ${JSON.stringify(fs)}, shortCircuit: true } : next(name, context);`;
register(`data:text/javascript,${encodeURIComponent(hook)}`);
