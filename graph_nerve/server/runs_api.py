"""The runs API: start a run, then list, read, follow, answer or cancel it."""

import asyncio
import json
import time
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from itertools import islice

from pydantic import BaseModel
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route

from graph_nerve.core.errors import GraphNerveError, UsageError
from graph_nerve.machine.threads import start_thread
from graph_nerve.server.callers import Callers, caller_of
from graph_nerve.server.chat_api import refuse
from graph_nerve.server.guard import bearer_of
from graph_nerve.server.messages import Continue, Resume, RunList, Start, classify
from graph_nerve.server.openapi import MOST_LISTED, USUALLY_LISTED, describe_api
from graph_nerve.server.stopped_runs import StoppedRuns
from graph_nerve.server.submissions import Submissions
from graph_nerve.store.runs import SharedReader, Store
from graph_nerve.store.stored_run import StoredRun

Handler = Callable[[Request, bytes], Response]
_POLL_SECONDS = 0.25
_KEEP_ALIVE_SECONDS = 10
_EVENTS_AT_ONCE = 500


def blocking_route(path: str, method: str, handle: Handler) -> Route:
    """Routes to a function that gets the body, and runs in a thread of its own."""

    async def respond(request: Request) -> Response:
        try:
            body = await request.body()
            return await asyncio.wrap_future(start_thread(lambda: handle(request, body)))
        except ClientDisconnect:
            return Response(status_code=499)
        except GraphNerveError as error:
            return refuse(*classify(error), str(error))

    return Route(path, respond, methods=[method])


class RunsApi:
    """The routes of the runs API."""

    def __init__(self, submissions: Submissions, callers: Callers) -> None:
        self._runs, self._callers = submissions, callers
        self._stopped = StoppedRuns(submissions)
        self._reader = SharedReader(submissions.service.options.store)
        self.routes = [
            blocking_route("/openapi.json", "GET", self._describe),
            blocking_route("/runs", "POST", self._start),
            blocking_route("/runs", "GET", self._list),
            blocking_route("/runs/{id}", "GET", self._read),
            blocking_route("/runs/{id}/events", "GET", self._follow),
            blocking_route("/runs/{id}/resume", "POST", self._resume),
            blocking_route("/runs/{id}/continue", "POST", self._continue),
            blocking_route("/runs/{id}/again", "POST", self._run_again),
            blocking_route("/runs/{id}/cancel", "POST", self._cancel),
        ]

    def _describe(self, request: Request, body: bytes) -> Response:
        return JSONResponse(describe_api(self._runs.site.url, self._runs.service.tasklets))

    def _start(self, request: Request, body: bytes) -> Response:
        key = request.headers.get("idempotency-key")
        if key == "":
            raise UsageError("the Idempotency-Key is empty: give it a value, or leave it out")
        accepted = self._runs.start(caller_of(request), Start.parse(body), key)
        return _to_json(accepted, 202, location=f"runs/{accepted.run_id}")

    def _list(self, request: Request, body: bytes) -> Response:
        query = request.query_params
        if unknown := {*query} - {"status", "tasklet", "limit", "cursor"}:
            raise UsageError(f"'{min(unknown)}' is no filter: use status, tasklet, limit or cursor")
        limit = _read_number("limit", query.get("limit", str(USUALLY_LISTED)), 1, MOST_LISTED)
        filters = query.getlist("status"), query.get("tasklet"), query.get("cursor")
        found, cursor = self._runs.list_runs(caller_of(request), limit, *filters)
        return _to_json(RunList(runs=[listed.run for listed in found], next=cursor))

    def _read(self, request: Request, body: bytes) -> Response:
        with self._runs.open_run(caller_of(request), request.path_params["id"]) as stored:
            return _to_json(stored.summary())

    def _resume(self, request: Request, body: bytes) -> Response:
        run_id, answer = request.path_params["id"], Resume.parse(body)
        return _to_json(self._runs.answer(caller_of(request), run_id, answer), 202)

    def _continue(self, request: Request, body: bytes) -> Response:
        run_id, wish = request.path_params["id"], Continue.parse(body or b"{}")
        return _to_json(self._stopped.go_on(caller_of(request), run_id, wish), 202)

    def _run_again(self, request: Request, body: bytes) -> Response:
        run_id, key = request.path_params["id"], request.headers.get("idempotency-key")
        return _to_json(self._stopped.run_again(caller_of(request), run_id, key), 202)

    def _cancel(self, request: Request, body: bytes) -> Response:
        return _to_json(self._runs.cancel(caller_of(request), request.path_params["id"]))

    def _follow(self, request: Request, body: bytes) -> Response:
        last = request.headers.get("last-event-id") or "0"
        seen = _read_number("Last-Event-ID", last, 0, 2**63 - 1)
        with self._runs.open_run(caller_of(request), request.path_params["id"]) as stored:
            if _read_news(stored, seen) is None:
                return Response(status_code=204)  # It tells an EventSource not to come back.
        headers = {"cache-control": "no-store", "x-accel-buffering": "no"}
        return StreamingResponse(self._stream(request, seen), 200, headers, "text/event-stream")

    async def _stream(self, request: Request, seen: int) -> AsyncIterator[str]:
        """Ends when the run stops. It is cut short if the server stops, or the run is removed."""
        caller = caller_of(request)
        token = bearer_of(request.headers)
        checked = time.monotonic()

        def read_news(store: Store) -> list[tuple[int, str]] | None:
            return _read_news(StoredRun(store.database, request.path_params["id"]), seen)

        with suppress(GraphNerveError):
            while (news := await asyncio.to_thread(self._reader.read, read_news)) is not None:
                if news or time.monotonic() > checked + _KEEP_ALIVE_SECONDS:
                    checked = time.monotonic()
                    if await asyncio.to_thread(self._callers.identify, token) != caller:
                        return  # The token has been removed.
                    lines = "".join(f"id: {number}\ndata: {text}\n\n" for number, text in news)
                    yield lines or ":\n\n"  # An empty comment keeps the connection alive.
                if news:
                    seen = news[-1][0]
                elif self._runs.service.is_stopping:
                    return
                else:
                    await asyncio.sleep(_POLL_SECONDS)


def _read_news(stored: StoredRun, seen: int) -> list[tuple[int, str]] | None:
    """Returns the next events as lines of ASCII, or None if the run has stopped after `seen`."""
    has_stopped = stored.final_summary() and not stored.database.is_held(stored.id)
    numbered = islice(stored.numbered_events(seen), _EVENTS_AT_ONCE)
    news = [(n, json.dumps(json.loads(event.model_dump_json()))) for n, event in numbered]
    return None if has_stopped and not news else news


def _read_number(name: str, text: str, least: int, most: int) -> int:
    with suppress(ValueError):
        if least <= int(text) <= most:
            return int(text)
    raise UsageError(f"{name} must be a whole number from {least} to {most}")


def _to_json(body: BaseModel, status: int = 200, **headers: str) -> Response:
    headers["cache-control"] = "no-store"
    return Response(body.model_dump_json(), status, headers, "application/json")
