"""Each tasklet as a model of OpenAI's chat API."""

import asyncio
import json
import secrets
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route

from graph_nerve.core.errors import GraphNerveError, UsageError
from graph_nerve.core.run import RunSummary
from graph_nerve.core.text import as_text
from graph_nerve.server.callers import caller_of
from graph_nerve.server.chat_exchange import AnsweredElsewhere, Exchange
from graph_nerve.server.chat_request import (
    NO_ACTIONS,
    TASK_HEADER,
    CompletionRequest,
    without_actions,
)
from graph_nerve.server.served import ServedTasklet
from graph_nerve.server.service import (
    Busy,
    Service,
    UnknownTasklet,
    describe_failure,
    gate_field,
)

_KEEP_ALIVE_SECONDS = 10
_CALLER_LEFT = 499
_CHAT_HEADER = "X-OpenWebUI-Chat-Id"
_RETRY_HEADER = "X-Stainless-Retry-Count"  # OpenAI's clients count their attempts in it.


class NotComplete(GraphNerveError):
    """A served run has ended with no answer to give."""

    def __init__(self, run: RunSummary) -> None:
        super().__init__(describe_failure(run))
        self.status = run.status


def refuse(status: int, code: str, message: str) -> Response:
    """Returns an error in OpenAI's shape. A retry is invited only if nothing has run."""
    headers = {"retry-after": "1"} if status == 429 else {"x-should-retry": "false"}
    return JSONResponse(_error_body(code, code, message), status, headers)


def _error_body(code: str | int, kind: str, message: str) -> dict[str, Any]:
    return {"error": {"message": message, "type": kind, "code": code, "param": None}}


def _classify(error: GraphNerveError) -> tuple[int, str]:
    """No status is 5xx, since clients retry those, and the run may have had effects."""
    if isinstance(error, NotComplete):
        return 424 if error.status == "failed" else 422, error.status
    kinds = {
        Busy: (429, "busy"),
        UnknownTasklet: (404, "model_not_found"),
        AnsweredElsewhere: (409, "not_waiting"),
    }
    if type(error) in kinds:
        return kinds[type(error)]
    if isinstance(error, UsageError):
        return 400, "invalid_request_error"
    return 424, "failed"


class ChatApi:
    """The routes of OpenAI's chat API."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._started = int(time.time())
        self._no_actions = without_actions(next(iter(service.tasklets.values())))
        self.routes = [
            Route("/v1/models", self._list_models),
            Route("/v1/models/{name}", self._show_model),
            Route("/v1/chat/completions", self._complete, methods=["POST"]),
        ]

    def _find(self, model: str) -> ServedTasklet:
        return self._no_actions if model == NO_ACTIONS else self._service.find(model)

    def _describe(self, name: str) -> dict[str, Any]:
        return {"id": name, "object": "model", "created": self._started, "owned_by": "graph-nerve"}

    async def _list_models(self, request: Request) -> Response:
        names = [*self._service.tasklets, NO_ACTIONS]
        return JSONResponse({"object": "list", "data": [*map(self._describe, names)]})

    async def _show_model(self, request: Request) -> Response:
        name = request.path_params["name"]
        try:
            self._find(name)
            return JSONResponse(self._describe(name))
        except UnknownTasklet as error:
            return refuse(*_classify(error), str(error))

    async def _complete(self, request: Request) -> Response:
        try:
            return await self._respond(request, CompletionRequest.parse(await request.body()))
        except ClientDisconnect:
            return Response(status_code=_CALLER_LEFT)
        except GraphNerveError as error:
            return refuse(*_classify(error), str(error))

    async def _respond(self, request: Request, completion: CompletionRequest) -> Response:
        served = self._find(completion.model)
        lines: asyncio.Queue[str | None] = asyncio.Queue()  # Progress, and None at the end.
        # A release of Open WebUI that lacks this placeholder sends it as it is, every time.
        if request.headers.get(TASK_HEADER, "") not in ("", "{{TASK}}"):
            served = without_actions(served)
            completion = completion.model_copy(update={"inputs": None})
        progress = lines.put if completion.stream else None
        chat_id = request.headers.get(_CHAT_HEADER)
        exchange = Exchange(
            self._service, served, completion, caller_of(request), chat_id, progress
        )
        work = await exchange.prepare(is_retry=request.headers.get(_RETRY_HEADER, "0") != "0")
        task = asyncio.create_task(_as_reply(work))
        task.add_done_callback(lambda task: lines.put_nowait(None))
        watcher = asyncio.ensure_future(request.receive())  # Only a disconnect can still come.
        watcher.add_done_callback(lambda watcher: task.cancel())
        task.add_done_callback(lambda task: watcher.cancel())
        head = {"id": f"chatcmpl-{secrets.token_hex(12)}", "created": int(time.time())}
        head["model"] = completion.model
        if completion.stream:
            has_usage = bool((completion.stream_options or {}).get("include_usage"))
            chunks = _stream(task, lines, head | {"object": "chat.completion.chunk"}, has_usage)
            return StreamingResponse(chunks, media_type="text/event-stream")
        await asyncio.wait([task])
        if task.cancelled():
            return Response(status_code=_CALLER_LEFT)
        run = task.result()
        message = {"role": "assistant", "content": as_text(run.result)}
        choice = {"index": 0, "message": message, "finish_reason": "stop"}
        body = {"object": "chat.completion", "choices": [choice], "usage": _usage_of(run)}
        return JSONResponse(head | body | {"run_id": run.run_id} | gate_field(run))


async def _as_reply(work: Callable[[], Awaitable[RunSummary]]) -> RunSummary:
    """Returns the run with the text of the reply as its result. A question is a reply too."""
    run = await work()
    if run.status == "paused" and run.question:
        return run.model_copy(update={"result": run.question})
    if run.status != "complete":
        raise NotComplete(run)
    return run


async def _stream(
    task: asyncio.Task[RunSummary],
    lines: asyncio.Queue[str | None],
    head: dict[str, Any],
    has_usage: bool,
) -> AsyncIterator[str]:
    """Streams progress as reasoning. The answer comes last, as only then is it known to be one."""

    def chunk(delta: dict[str, str], finish_reason: str | None = None, **more: Any) -> str:
        choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
        return _to_event(head | {"choices": [choice]} | more)

    try:
        yield chunk({"role": "assistant", "content": ""})
        while True:
            try:
                line = await asyncio.wait_for(lines.get(), _KEEP_ALIVE_SECONDS)
            except TimeoutError:
                yield ": working\n\n"
                continue
            if line is None:
                break
            yield chunk({"reasoning_content": f"{line}\n"})
        if task.cancelled():
            return
        run = task.result()
        yield chunk({"content": as_text(run.result)})
        yield chunk({}, "stop", run_id=run.run_id, **gate_field(run))
        if has_usage:
            yield _to_event(head | {"choices": [], "usage": _usage_of(run)})
        yield "data: [DONE]\n\n"
    except GraphNerveError as error:
        yield _to_event(_error_body(*_classify(error), str(error)))  # The status, as its code.
    finally:
        task.cancel()


def _to_event(body: dict[str, Any]) -> str:
    return f"data: {json.dumps(body)}\n\n"


def _usage_of(run: RunSummary) -> dict[str, Any]:
    return {
        "prompt_tokens": run.usage.input_tokens,
        "completion_tokens": run.usage.output_tokens,
        "total_tokens": run.usage.total_tokens,
        "prompt_tokens_details": {"cached_tokens": run.usage.cached_tokens},
    }
