const { randomBytes, randomUUID } = require("node:crypto");
const express = require("express");

const app = express();
app.use(express.json());
app.post("/invocations", (request, response) => {
  if (!request.body.stream) {
    return response.json({
      drawn: [Math.random(), randomUUID(), randomBytes(8).toString("hex")],
      now: Date.now() / 1000,
      mode: process.env.MODE,
      token: process.env.SOUK_RUN_TOKEN,
      run: request.get("Souk-Run-Id"),
    });
  }
  response.type("text/event-stream").write('data: {"n": 1}\n\n', () => {
    if (request.body.fail) throw new Error("no such order");
    response.end('data: {"n": 2}\n\n');
  });
});
app.listen(process.env.PORT || 3000);
