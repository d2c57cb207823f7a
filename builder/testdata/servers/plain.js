const { randomBytes, randomUUID } = require("node:crypto");
const { json } = require("node:stream/consumers");

module.exports = async (request, response) => {
  const { stream, fail } = await json(request);
  if (!stream) {
    const drawn = [Math.random(), randomUUID(), randomBytes(8).toString("hex")];
    const { MODE: mode, SOUK_RUN_TOKEN: token } = process.env;
    return response.end(JSON.stringify({ drawn, now: Date.now() / 1000, mode, token, run: request.headers["souk-run-id"] }));
  }
  response.setHeader("Content-Type", "text/event-stream").write('data: {"n": 1}\n\n', () => {
    if (fail) throw new Error("no such order");
    response.end('data: {"n": 2}\n\n');
  });
};
