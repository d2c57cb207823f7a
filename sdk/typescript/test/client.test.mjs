// Tests of the installed package. dev/e2e/callers runs them, and sets up their gateway.

import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { test } from "node:test";

import * as souk from "@soukhq/souk";

const { FLAKY_URL, HOOKS_NAME, HOOKS_URL } = process.env;
const [client, flaky] = [new souk.Souk(), new souk.Souk({ url: FLAKY_URL })];
const VALUES = ["a\nb", "\u2028\x85é😀".repeat(10000), { n: 1 }, null, "", 0, 1, 2, 3, 4, 5, 6];

async function all(items) {
  const found = [];
  for await (const item of items) found.push(item);
  return found;
}

test("a retried invoke is one run, with its files, logs and webhook", async () => {
  const [name, bytes] = [randomUUID(), Uint8Array.from({ length: 256_000 }, (_, i) => i)];
  const metadata = { test: name, other: "a=b&c" };
  const files = { "a b/c#?.bin": bytes, blob: new Blob(["text"]) };
  const result = await flaky.call("dev/actor@1.0.0", { copy: true, print: "é" }, { files, metadata, webhook_url: `${HOOKS_NAME}/${name}` });
  assert.deepEqual((await all(client.runs({ metadata }))).map((run) => run.run), [result.run]);
  assert.deepEqual(await client.artifact(result.run, "a b/c#?.bin"), bytes);
  assert.equal(Buffer.from(await client.artifact(result.run, "blob")).toString(), "text");
  assert.equal(Buffer.concat(await all(client.logs(result.run, { follow: true }))).toString(), "é\n");

  const { headers, body } = await (await fetch(`${HOOKS_URL}/${name}`)).json();
  const secret = await client.webhookSecret();
  assert.deepEqual((await souk.verifyWebhook(secret, headers, body)).data.result, result);
  assert.equal((await souk.verifyWebhook(secret, new Headers(headers), Buffer.from(body))).type, "run.finished");
  await assert.rejects(souk.verifyWebhook(secret, headers, `${body} `), souk.WebhookError);
  await assert.rejects(souk.verifyWebhook(secret, {}, body), souk.WebhookError);
  await assert.rejects(souk.verifyWebhook(secret, { ...headers, "Webhook-Timestamp": "1" }, body), /five minutes/);
});

test("a stream with approvals outlasts its connections", async () => {
  const events = [];
  for await (const event of flaky.stream("actor", { emit: VALUES, pay: ["ada", "bob", "eve"] }, { vouch: ["ada"] })) {
    if (event.type !== "waiting") {
      events.push(event);
      continue;
    }
    const [held] = await all(client.approvals({ run_id: event.run_id }));
    assert.deepEqual([event.data.for, event.data.id], ["approval", held.id]);
    if (held.args.recipient === "bob") assert.equal((await client.approve(held.id)).status, "approved");
    else assert.equal((await client.deny(held.id, "no")).status, "denied");
  }
  const end = events.at(-1);
  assert.deepEqual(events.map(({ type, data }) => (type === "end" ? data.status : data)), [...VALUES, "paid", "paid", "approval_denied", "succeeded"]);
  assert.deepEqual((await all(flaky.events(end.run_id, { after: events[2].id }))).filter(({ type }) => type !== "waiting"), events.slice(3));
  assert.deepEqual(await all(client.events(end.run_id, { after: end.id })), []);
});

test("errors have types", async () => {
  await assert.rejects(client.call("actor", { fail: "no" }), { name: "RunError", message: /failed: ValueError: no/ });
  await assert.rejects(all(client.stream("absent")), { name: "NotFoundError", status: 404, code: "not_found" });
  await assert.rejects(client.start("actor", {}, { timeout: 0 }), souk.InvalidRequestError);
  await assert.rejects(client.start("actor", {}, { files: { a: "a.txt" } }), TypeError);
  await assert.rejects(client.run(".."), TypeError);
  await assert.rejects(new souk.Souk({ token: "souk_unknown" }).listing("actor"), souk.AuthenticationError);

  const metadata = { test: randomUUID() };
  const error = await new souk.Souk({ url: FLAKY_URL, max_attempts: 1 }).invoke("actor", {}, { metadata }).catch((error) => error);
  assert.ok(error instanceof souk.NetworkError);
  const again = await client.invoke("actor", {}, { metadata, idempotency_key: error.idempotency_key });
  assert.deepEqual((await all(client.runs({ metadata }))).map((run) => run.run), [again.run]);
});

test("aborting cancels the run", async () => {
  for (const call of [(...args) => client.invoke(...args), (...args) => all(client.stream(...args))]) {
    const [metadata, controller] = [{ test: randomUUID() }, new AbortController()];
    const pending = call("actor", { sleep: 600 }, { metadata, signal: controller.signal });
    let run;
    while (!run) [run] = await all(client.runs({ metadata }));
    controller.abort();
    await assert.rejects(pending, { name: "AbortError" });
    assert.equal((await client.wait(run.run)).status, "cancelled");
  }
});

test("leaving a stream leaves its run going, and an answer is never sent twice", async () => {
  let id;
  for await ({ run_id: id } of client.stream("actor", { ask: "Who?" })) break;
  assert.equal((await client.wait(id, { until: "waiting" })).waiting.question, "Who?");
  const [question] = await client.waits(id);
  await assert.rejects(flaky.answer(id, { name: "Ada" }, { id: question.id }), souk.NetworkError);
  assert.deepEqual(souk.resultOf(await client.wait(id)).answer, { name: "Ada" });
  await assert.rejects(client.answer(id, 1), souk.ConflictError);
});

test("a user's session is its own", async () => {
  const user = randomUUID();
  await client.call("actor", {}, { session: "chat", user });
  assert.deepEqual((await all(client.runs({ user }))).map((run) => run.user), [user]);
  assert.equal((await all(client.sessions("actor", { user }))).length, 1);
  await assert.rejects(client.deleteSession("actor", "chat"), souk.NotFoundError);
  await assert.rejects(client.call("actor", {}, { user: undefined }), souk.InvalidRequestError);
  await assert.rejects(all(client.sessions("actor", { user: undefined })), souk.InvalidRequestError);
  await client.deleteUser(user);
  assert.deepEqual(await all(client.sessions("actor", { user })), []);
});

test("sessions", async () => {
  const [session, fork] = [randomUUID(), randomUUID()];
  assert.equal((await client.call("actor", {}, { session })).turns, 1);
  assert.equal((await client.forkSession("actor", session, fork)).turns, 1);
  await client.deleteSession("actor", session);
  const names = (await all(client.sessions("actor"))).map(({ name }) => name);
  assert.deepEqual([names.includes(fork), names.includes(session)], [true, false]);
  assert.equal((await client.call("actor", {}, { session: fork })).turns, 2);
});
