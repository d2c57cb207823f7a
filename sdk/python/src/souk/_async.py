"""The client. scripts/clients makes _sync.py from _async.py."""

import base64
import time
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from typing import Any, Literal, Self, Unpack

import httpx
from httpx_sse import EventSource

from ._events import Event, Position
from ._requests import (
    LONG_POLL,
    ForUser,
    Gateway,
    InvokeOptions,
    Request,
    Retries,
    RunFilter,
    decode,
    encode,
    has_ended,
    invocation,
    listing_path,
    path,
    refusal,
    result_of,
    run_query,
)
from ._waiting import async_closing, async_shield, async_sleep
from .errors import APIError, SoukError
from .types import Approval, Listing, Run, Session, Waiting


class AsyncSouk:
    """Calls one gateway as one account. A listing is "publisher/name", with any "@version"."""

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        max_attempts: int | None = None,
        http: httpx.AsyncClient | None = None,
    ) -> None:
        """url and token default to SOUK_URL and SOUK_TOKEN. max_attempts=1 turns retries off."""
        self._gateway, self._max_attempts = Gateway(url, token), max_attempts
        # Each run that is waited for holds a connection, and a cancel must not queue behind them.
        self._http = http or httpx.AsyncClient(limits=httpx.Limits(max_connections=None))
        self._owns_http = http is None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        if self._owns_http:
            await self._http.aclose()

    async def call(self, listing: str, input: Any = None, **options: Unpack[InvokeOptions]) -> Any:
        """Run a listing and return its result, or raise RunError."""
        return result_of(await self.invoke(listing, input, **options))

    async def invoke(
        self, listing: str, input: Any = None, **options: Unpack[InvokeOptions]
    ) -> Run:
        """Run a listing to its end, whatever that is. An interruption cancels the run."""
        request, position = invocation(listing, input, options), Position("", 0)
        async with self._owning(request, position):
            run: Run = await self._fetch(replace(request, query={"wait": LONG_POLL}))
            position.run_id = run["run"]
            return run if has_ended(run) else await self._wait(run["run"], "end", True)

    async def start(self, listing: str, input: Any = None, **options: Unpack[InvokeOptions]) -> Run:
        """Queue a run, and return at once."""
        request = invocation(listing, input, options, **{"async": True})
        async with self._owning(request, Position("", 0)):
            run: Run = await self._fetch(request)
            return run

    async def stream(
        self, listing: str, input: Any = None, **options: Unpack[InvokeOptions]
    ) -> AsyncGenerator[Event, None]:
        """Run a listing, and yield its events as they happen. Leaving the loop leaves it going."""
        request, position = invocation(listing, input, options), Position("", 0)
        async with async_closing(self._follow(request, position)) as events:
            while True:
                # Not around the yield, where a loop that was left may yet be interrupted.
                async with self._owning(request, position):
                    event = await anext(events, None)
                if event is None:
                    return
                yield event

    def events(self, run_id: str, *, after: int = 0) -> AsyncGenerator[Event, None]:
        """Yield a run's events, to its end. A broken connection loses and repeats nothing."""
        position = Position(run_id, after)
        return self._follow(position.rest(False), position)

    async def run(self, run_id: str) -> Run:
        """Return a run as it stands."""
        run: Run = await self._fetch(Request("GET", path("runs", run_id)))
        return run

    async def wait(self, run_id: str, *, until: Literal["end", "waiting"] = "end") -> Run:
        """Return a run once it has ended or, if asked, needs an answer or an approval."""
        return await self._wait(run_id, until, False)

    async def cancel(self, run_id: str) -> Run:
        run: Run = await self._fetch(Request("POST", path("runs", run_id, "cancel")))
        return run

    def runs(self, **filter: Unpack[RunFilter]) -> AsyncIterator[Run]:
        """Yield runs, newest first, without their results."""
        return self._pages(path("runs"), run_query(filter))

    async def logs(self, run_id: str, *, follow: bool = False) -> AsyncIterator[bytes]:
        """Yield a run's standard output and error, in order, byte for byte."""
        query = {"after": 0, "wait": LONG_POLL if follow else 0}
        request = Request("GET", path("runs", run_id, "logs"), query)
        while True:
            feed = await self._fetch(request)
            for entry in feed["items"]:
                query["after"] = entry["seq"]
                yield base64.b64decode(entry["data"])
            if feed["done"] or not (follow or feed["items"]):
                return
            request.under_way = follow

    async def artifact(self, run_id: str, name: str) -> bytes:
        """Return the content of a file that a run left."""
        request = Request("GET", path("runs", run_id, "artifacts", *name.split("/")))
        return (await self._send(request)).content

    async def waits(self, run_id: str) -> list[Waiting]:
        """Return all that a run waits for, oldest first."""
        return list((await self._fetch(Request("GET", path("runs", run_id, "waits"))))["items"])

    async def answer(self, run_id: str, answer: Any, *, id: str | None = None) -> Run:
        """Give a run what it asked for. id is the question's, if the run has several."""
        body = encode({"input": answer, "id": id})
        run: Run = await self._fetch(
            Request("POST", path("runs", run_id, "answer"), body=body, once=True)
        )
        return run

    def approvals(
        self, *, run_id: str | None = None, **who: Unpack[ForUser]
    ) -> AsyncIterator[Approval]:
        """Yield the calls that are held for you, newest first."""
        return self._pages(path("approvals"), {"run": run_id, **who})

    async def approve(self, id: str, *, vouch: bool = False, **who: Unpack[ForUser]) -> Approval:
        """Have a held call sent. vouch adds its targets to your list, or its user's."""
        return await self._decide(id, "approve", {"vouch": vouch}, who)

    async def deny(self, id: str, reason: str = "", **who: Unpack[ForUser]) -> Approval:
        """Refuse a held call. The agent is given the reason, and goes on."""
        return await self._decide(id, "deny", {"reason": reason}, who)

    def sessions(
        self, listing: str | None = None, **who: Unpack[ForUser]
    ) -> AsyncIterator[Session]:
        return self._pages(path("sessions"), {"listing": listing, **who})

    async def fork_session(
        self, listing: str, name: str, new_name: str, **who: Unpack[ForUser]
    ) -> Session:
        """Make a session that begins where another's last turn ended."""
        where, body = listing_path(listing, "sessions", name, "fork"), encode({"name": new_name})
        session: Session = await self._fetch(Request("POST", where, who, body, once=True))
        return session

    async def delete_session(self, listing: str, name: str, **who: Unpack[ForUser]) -> None:
        where = listing_path(listing, "sessions", name)
        await self._send(Request("DELETE", where, who, once=True))

    async def delete_user(self, user: str) -> None:
        """Cancel an end user's runs, and erase all that is the user's."""
        await self._send(Request("DELETE", path("users", user), once=True))

    async def listing(self, listing: str) -> Listing:
        """Return a listing, with its schemas."""
        found: Listing = await self._fetch(Request("GET", listing_path(listing)))
        return found

    async def webhook_secret(self) -> str:
        """Return what verify_webhook needs."""
        return str((await self._fetch(Request("GET", path("webhook-secret"))))["secret"])

    async def request(self, method: str, route: str, body: Any = None, **query: Any) -> Any:
        """Call any other route, such as "/v1/installs", and return its JSON."""
        if not route.startswith("/"):
            raise ValueError(f"{route!r} does not start with a slash")
        content = None if body is None else encode(body)
        return await self._fetch(Request(method, route, query, content, once=method != "GET"))

    async def _decide(self, id: str, verb: str, body: object, who: ForUser) -> Approval:
        request = Request("POST", path("approvals", id, verb), who, encode(body), once=True)
        approval: Approval = await self._fetch(request)
        return approval

    async def _wait(self, run_id: str, until: str, under_way: bool) -> Run:
        query = {"wait": LONG_POLL, "until": None if until == "end" else until}
        request = Request("GET", path("runs", run_id), query, under_way=under_way)
        while True:
            run: Run = await self._fetch(request)
            asks = "waiting" in run and run["waiting"]["for"] != "run"
            if has_ended(run) or (asks and until == "waiting"):
                return run
            request.under_way = True

    async def _pages(self, route: str, query: dict[str, Any]) -> AsyncIterator[Any]:
        while True:
            page = await self._fetch(Request("GET", route, query))
            for item in page["items"]:
                yield item
            if not page.get("next"):
                return
            query["cursor"] = page["next"]

    async def _follow(self, request: Request, position: Position) -> AsyncGenerator[Event, None]:
        while True:
            async with async_closing(await self._send(request, events=True)) as response:
                if response.status_code == 204:
                    return
                location = response.headers.get("Location", "")
                position.run_id = position.run_id or location.rpartition("/")[2]
                if not response.headers.get("Content-Type", "").startswith("text/event-stream"):
                    raise SoukError(f"{response.url.host} did not answer with events")
                with suppress(httpx.RequestError):
                    async for sent in EventSource(response).aiter_sse():
                        if event := position.advance(sent):
                            yield event
                            if event.type == "end":
                                return
            await async_sleep(position.pause())
            request = position.rest(True)

    @asynccontextmanager
    async def _owning(self, request: Request, position: Position) -> AsyncIterator[None]:
        """See that an invoke which fails can be taken up, and one that is interrupted ends."""
        try:
            yield
        except SoukError as error:
            error.idempotency_key, error.run_id = request.idempotency_key, position.run_id or None
            raise
        except Exception:
            raise
        except BaseException as interruption:
            if not await self._abandon(position.run_id, request.idempotency_key):
                interruption.add_note("The run may still be going: cancelling it failed.")
            raise

    async def _abandon(self, run_id: str, key: str | None) -> bool:
        """Make one short try at cancelling a run. Without an id, the key finds it."""
        deadline = time.monotonic() + 5
        with suppress(SoukError, httpx.RequestError), async_shield(5):
            # An invoke that was cut off may still be on its way into the records.
            for pause in () if run_id else (0, 0.15, 0.3):
                await async_sleep(pause)
                search = Request("GET", path("runs"), {"idempotency_key": key})
                if found := decode(await self._try(search, deadline=deadline))["items"]:
                    run_id = found[0]["run"]
                    break
            if run_id:
                await self._try(Request("POST", path("runs", run_id, "cancel")), deadline=deadline)
            return True
        return False

    async def _fetch(self, request: Request) -> Any:
        return decode(await self._send(request))

    async def _send(self, request: Request, events: bool = False) -> httpx.Response:
        retries = Retries(request, self._max_attempts)
        while True:
            try:
                return await self._try(request, events)
            except (APIError, httpx.RequestError) as failure:
                pause = retries.pause(failure)
            await async_sleep(pause)

    async def _try(
        self, request: Request, events: bool = False, deadline: float | None = None
    ) -> httpx.Response:
        arguments = self._gateway.arguments(request, events)
        if deadline:
            arguments["timeout"] = max(deadline - time.monotonic(), 0.1)
        prepared = self._http.build_request(**arguments)
        # Following a redirect would turn a POST into a GET.
        response = await self._http.send(prepared, stream=events, follow_redirects=False)
        if not response.is_success:
            await response.aread()
            raise refusal(response)
        return response
