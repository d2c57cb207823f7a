"""Tests of the installed package. dev/e2e/callers runs them, and sets up their gateway."""

import asyncio
import os
import pathlib
import pickle
import signal
import tempfile
import time
import unittest
import uuid
from unittest import mock

import anyio
import httpx
import souk
from souk import AsyncSouk, Souk

FLAKY = os.environ["FLAKY_URL"]
# What splits a line for str.splitlines does not for a stream.
VALUES = ["a\nb", "\u2028\x85é😀", {"n": 2**60}, None, "", *range(7)]


def told(events):
    return [event.data["status"] if event.type == "end" else event.data for event in events]


class Blocking(unittest.TestCase):
    def setUp(self):
        self.client, self.flaky = self.enterContext(Souk()), self.enterContext(Souk(FLAKY))
        self.name = uuid.uuid4().hex

    def test_a_retried_invoke_is_one_run_with_its_files_logs_and_webhook(self):
        path = pathlib.Path(self.enterContext(tempfile.TemporaryDirectory()), "file")
        path.write_bytes(bytes(range(256)) * 1000)
        result = self.flaky.call(
            "dev/actor@1.0.0",
            {"copy": True, "print": "é"},
            files={"a b/c#?.bin": path, "empty": b""},
            metadata={"test": self.name, "other": "a=b&c"},
            webhook_url=f"{os.environ['HOOKS_NAME']}/{self.name}",
        )
        (run,) = self.client.runs(metadata={"test": self.name, "other": "a=b&c"})
        self.assertEqual(run["run"], result["run"])
        self.assertEqual(self.client.artifact(run["run"], "a b/c#?.bin"), path.read_bytes())
        self.assertEqual(b"".join(self.client.logs(run["run"], follow=True)), "é\n".encode())

        delivery = httpx.get(f"{os.environ['HOOKS_URL']}/{self.name}", timeout=120).json()
        secret, headers = self.client.webhook_secret(), delivery["headers"]
        body = delivery["body"].encode()
        self.assertEqual(souk.verify_webhook(secret, headers, body)["data"]["result"], result)
        self.assertRaises(souk.WebhookError, souk.verify_webhook, secret, headers, body + b" ")
        self.assertRaises(souk.WebhookError, souk.verify_webhook, secret, {}, body)
        with mock.patch("time.time", return_value=time.time() + 400):
            self.assertRaises(souk.WebhookError, souk.verify_webhook, secret, headers, body)

    def test_a_stream_outlasts_its_connections(self):
        events = list(self.flaky.stream("actor", {"emit": VALUES}))
        self.assertEqual(told(events), [*VALUES, "succeeded"])
        run_id = events[0].run_id
        self.assertEqual(list(self.flaky.events(run_id, after=events[2].id)), events[3:])
        self.assertEqual(list(self.client.events(run_id, after=events[-1].id)), [])

    def test_errors_have_types(self):
        with self.assertRaisesRegex(souk.RunError, "failed: ValueError: no") as caught:
            self.client.call("actor", {"fail": "no"})
        self.assertEqual(pickle.loads(pickle.dumps(caught.exception)).run["exit_code"], 1)
        with self.assertRaises(souk.NotFoundError) as caught:
            list(self.client.stream("absent"))
        self.assertEqual((caught.exception.status, caught.exception.code), (404, "not_found"))
        self.assertRaises(souk.InvalidRequestError, self.client.start, "actor", timeout=0)
        self.assertRaises(TypeError, self.client.start, "actor", files={"a": "a.txt"})
        self.assertRaises(ValueError, self.client.run, "..")
        with Souk(token="souk_unknown") as stranger:
            self.assertRaises(souk.AuthenticationError, stranger.listing, "actor")
        self.assertIn("output_schema", self.client.listing("actor"))

        with Souk(FLAKY, max_attempts=1) as once, self.assertRaises(souk.NetworkError) as caught:
            once.invoke("actor", metadata={"test": self.name})
        key = caught.exception.idempotency_key
        again = self.client.invoke("actor", metadata={"test": self.name}, idempotency_key=key)
        self.assertEqual(
            [run["run"] for run in self.client.runs(metadata={"test": self.name})], [again["run"]]
        )

    def test_an_interruption_cancels_the_run(self):
        def interrupt(*_):
            if next(self.flaky.runs(metadata={"test": self.name}), None):
                raise KeyboardInterrupt
            signal.setitimer(signal.ITIMER_REAL, 0.1)

        signal.signal(signal.SIGALRM, interrupt)
        signal.setitimer(signal.ITIMER_REAL, 0.1)
        with self.assertRaises(KeyboardInterrupt):
            self.client.invoke("actor", {"sleep": 600}, metadata={"test": self.name})
        (run,) = self.client.runs(metadata={"test": self.name})
        self.assertEqual(self.client.wait(run["run"])["status"], "cancelled")

    def test_an_answer_is_never_sent_twice(self):
        run = self.client.wait(self.client.start("actor", {"ask": "Who?"})["run"], until="waiting")
        self.assertEqual(self.client.waits(run["run"])[0]["question"], "Who?")
        self.assertRaises(souk.NetworkError, self.flaky.answer, run["run"], {"name": "Ada"})
        self.assertEqual(souk.result_of(self.client.wait(run["run"]))["answer"], {"name": "Ada"})
        self.assertRaises(souk.ConflictError, self.client.answer, run["run"], 1)

    def test_a_users_session_is_its_own(self):
        self.client.call("actor", session="chat", user=self.name)
        self.assertEqual([run["user"] for run in self.client.runs(user=self.name)], [self.name])
        self.assertEqual(len(list(self.client.sessions(user=self.name))), 1)
        self.assertRaises(souk.NotFoundError, self.client.delete_session, "actor", "chat")
        self.assertRaises(souk.InvalidRequestError, self.client.call, "actor", user=None)
        self.assertRaises(souk.InvalidRequestError, list, self.client.sessions(user=None))
        self.client.delete_user(self.name)
        self.assertEqual(list(self.client.sessions(user=self.name)), [])

    def test_sessions(self):
        fork = f"{self.name}-fork"
        self.assertEqual(self.client.call("actor", session=self.name)["turns"], 1)
        self.assertEqual(self.client.fork_session("actor", self.name, fork)["turns"], 1)
        self.client.delete_session("actor", self.name)
        names = [session["name"] for session in self.client.sessions("actor")]
        self.assertEqual((fork in names, self.name in names), (True, False))
        events = list(self.client.stream("actor", {"emit": ["hi"]}, session=fork))
        self.assertEqual((events[0].data, events[1].data["result"]["turns"]), ("hi", 2))


class Async(unittest.IsolatedAsyncioTestCase):
    async def asyncSetUp(self):
        self.client = await self.enterAsyncContext(AsyncSouk())
        self.labels = {"test": uuid.uuid4().hex}

    async def test_a_stream_with_approvals_outlasts_its_connections(self):
        flaky, events = await self.enterAsyncContext(AsyncSouk(FLAKY)), []
        task = {"emit": VALUES, "pay": ["ada", "bob", "eve"]}
        async for event in flaky.stream("actor", task, vouch=["ada"]):
            if event.type != "waiting":
                events.append(event)
                continue
            (held,) = [held async for held in self.client.approvals(run_id=event.run_id)]
            self.assertEqual((event.data["for"], event.data["id"]), ("approval", held["id"]))
            if held["args"] == {"recipient": "bob"}:
                self.assertEqual((await self.client.approve(held["id"]))["status"], "approved")
            else:
                self.assertEqual((await self.client.deny(held["id"], "no"))["status"], "denied")
        self.assertEqual(told(events), [*VALUES, "paid", "paid", "approval_denied", "succeeded"])

    async def test_cancelling_a_task_cancels_its_run(self):
        async with anyio.create_task_group() as group:
            group.start_soon(
                lambda: self.client.call("actor", {"sleep": 600}, metadata=self.labels)
            )
            while not (run := await anext(self.client.runs(metadata=self.labels), None)):
                await asyncio.sleep(0.05)
            group.cancel_scope.cancel()
        self.assertEqual((await self.client.wait(run["run"]))["status"], "cancelled")

    async def test_leaving_a_stream_leaves_its_run_going(self):
        stream = self.client.stream("actor", {"ask": "Who?"})
        event = await anext(stream)
        # What asyncio.run does to one that was left just before the end.
        with self.assertRaises(asyncio.CancelledError):
            await stream.athrow(asyncio.CancelledError())
        await self.client.answer(event.run_id, None, id=event.data["id"])
        self.assertEqual((await self.client.wait(event.run_id))["status"], "succeeded")


if __name__ == "__main__":
    unittest.main()
