// Only compiled, against the installed package.

import { Souk, type Status } from "@soukhq/souk";

const client = new Souk();
export const total: number = (await client.call<{ total: number }>("actor", {}, { timeout: 1, session: "a" })).total;

for await (const event of client.stream<string>("actor")) {
  if (event.type === "output") event.data satisfies string;
  if (event.type === "end") event.data.status satisfies Status;
}

// @ts-expect-error A timeout is in seconds.
await client.start("actor", {}, { timeout: "30s" });
