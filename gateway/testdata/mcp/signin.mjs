// The whole sign-in, then a call, with one of the official clients. It prints what it saw, as JSON.
import { createInterface } from "node:readline/promises";

const [address, generation] = process.argv.slice(2);
const library = generation === "1"
  ? {
    ...await import("@modelcontextprotocol/sdk/client/index.js"),
    ...await import("@modelcontextprotocol/sdk/client/streamableHttp.js"),
    ...await import("@modelcontextprotocol/sdk/types.js"),
  }
  : await import("@modelcontextprotocol/client");

const kept = {};
const redirectUrl = "http://localhost:1/callback";
const authProvider = {
  redirectUrl,
  clientMetadata: { client_name: "TypeScript", redirect_uris: [redirectUrl], token_endpoint_auth_method: generation === "1" ? "client_secret_post" : "none" },
  clientInformation: () => kept.client,
  saveClientInformation: (client) => { kept.client = client; },
  tokens: () => kept.tokens,
  saveTokens: (tokens) => { kept.tokens = tokens; },
  codeVerifier: () => kept.verifier,
  saveCodeVerifier: (verifier) => { kept.verifier = verifier; },
  redirectToAuthorization: (page) => { kept.page = page; },
};
const transport = () => new library.StreamableHTTPClientTransport(new URL(address), { authProvider });
const newClient = () => new library.Client({ name: "test", version: "1" }, { capabilities: { elicitation: {} }, versionNegotiation: { mode: "auto" } });

const refused = transport();
await newClient().connect(refused).catch((error) => { if (!kept.page) throw error; });
const person = createInterface({ input: process.stdin, output: process.stdout });
const told = new URLSearchParams(await person.question(`${kept.page}\n`));
person.close();
await refused.finishAuth(generation === "1" ? told.get("code") : told);

const client = newClient();
client.setRequestHandler(generation === "1" ? library.ElicitRequestSchema : "elicitation/create",
  (request) => ({ action: "accept", content: { answer: request.params.message } }));
await client.connect(transport());
const first = kept.tokens.refresh_token;
kept.tokens.access_token = "souk_mcp_expired";
await client.listTools(); // From here on the client checks results against their schemas.

const progress = [];
const call = (params, options) => generation === "1" ? client.callTool(params, undefined, options) : client.callTool(params, options);
const asked = await call({ name: "test_elicitation", arguments: {} }, { onprogress: (event) => progress.push(event.message) });
const slow = { name: "test_slow", arguments: { generation } };
const timedOut = await call(slow, { timeout: 1500 }).then(() => false, () => true);
const retried = await call(slow, { timeout: 9000, resetTimeoutOnProgress: true, onprogress: () => {} });
console.log(JSON.stringify({
  refreshed: kept.tokens.refresh_token !== first, progress: progress[0], answer: asked.structuredContent, timedOut, retried: retried.content[0].text,
}));
await client.close();
