"""Each tasklet as an MCP tool. An approval or a question goes to the client as an elicitation."""

import asyncio
import hmac
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from importlib.metadata import version
from itertools import count
from typing import Any

from mcp import MCPError, types
from mcp.server import Server, ServerRequestContext
from mcp_types.version import is_version_at_least

from graph_nerve.core.errors import GraphNerveError, UsageError
from graph_nerve.core.run import RunSummary
from graph_nerve.core.text import as_text, make_printable
from graph_nerve.server.callers import caller_of
from graph_nerve.server.served import ServedTasklet
from graph_nerve.server.service import (
    Progress,
    Service,
    UnknownTasklet,
    describe_failure,
    gate_field,
)
from graph_nerve.store.runs import open_store

Context = ServerRequestContext[Any, Any]
_ASKS_BY_RETRY = "2026-07-28"
"""From this version of the protocol on, a server asks by returning, and the client calls again."""


class McpApi:
    """The MCP server, with a tool for each tasklet."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._key = secrets.token_bytes()
        self.server: Server[Any] = Server(
            "graph-nerve",
            version=version("graph-nerve"),
            on_list_tools=self._list_tools,
            on_call_tool=self._call_tool,
        )

    async def _list_tools(self, context: Context, params: object) -> types.ListToolsResult:
        tools = [
            types.Tool(
                name=served.name,
                description=served.description,
                input_schema=served.input_schema,
                output_schema=served.output_schema,
            )
            for served in self._service.tasklets.values()
        ]
        return types.ListToolsResult(tools=tools)

    async def _call_tool(
        self, context: Context, params: types.CallToolRequestParams
    ) -> types.CallToolResult | types.InputRequiredResult:
        try:
            async with report_progress(context) as progress:
                return await self._run(context, self._service.find(params.name), params, progress)
        except UnknownTasklet as error:
            raise MCPError(types.INVALID_PARAMS, str(error)) from None
        except GraphNerveError as error:
            return types.CallToolResult(content=[types.TextContent(text=str(error))], is_error=True)

    async def _run(
        self,
        context: Context,
        served: ServedTasklet,
        params: types.CallToolRequestParams,
        progress: Progress,
    ) -> types.CallToolResult | types.InputRequiredResult:
        service = self._service
        task = served.read_task(params.arguments or {})
        task = replace(task, caller=caller_of(context.request))
        if params.request_state is None:
            run = await service.run(served, task, progress)
        else:
            run = self._find_paused(params.request_state)
            answer = _read_answer(run, (params.input_responses or {}).get("answer"))
            if answer is None:
                return _to_result(served, run)
            run = await service.answer(run, task, answer, progress)
        while run.status == "paused" and _can_answer(context) and task.caller.may_be_asked(run):
            form = _to_form(run)
            if is_version_at_least(context.protocol_version, _ASKS_BY_RETRY):
                requests: Any = {"answer": types.ElicitRequest(params=form)}
                return types.InputRequiredResult(
                    input_requests=requests, request_state=self._sign(run)
                )
            reply = None
            with suppress(MCPError):
                reply = await context.session.elicit_form(
                    form.message, form.requested_schema, context.request_id
                )
            answer = _read_answer(run, reply)
            if answer is None:
                break
            run = await service.answer(self._find_paused(self._sign(run)), task, answer, progress)
        return _to_result(served, run)

    def _sign(self, run: RunSummary) -> str:
        """Returns a ticket for this very pause. A run's id alone answers nothing."""
        waiting = [(request.key, request.command) for request in run.approvals[:1]]
        facts = ascii((run.run_id, run.usage, run.question, waiting)).encode()
        return f"{run.run_id}:{hmac.new(self._key, facts, 'sha256').hexdigest()}"

    def _find_paused(self, ticket: str) -> RunSummary:
        with suppress(UsageError, ValueError, TypeError), open_store() as store:
            run = store.find(ticket.partition(":")[0]).summary()
            if run.status == "paused" and hmac.compare_digest(self._sign(run), ticket):
                return run
        raise UsageError("nothing waits for this answer: it was given, or the server has restarted")


def _can_answer(context: Context) -> bool:
    capabilities = context.session.client_capabilities
    elicitation = capabilities.elicitation if capabilities else None
    return elicitation is not None and (elicitation.form is not None or elicitation.url is None)


def _to_form(run: RunSummary) -> types.ElicitRequestFormParams:
    if run.question or not run.approvals:
        message = run.question or ""
        field = {"answer": {"type": "string", "title": "Your answer"}}
    else:
        first = run.approvals[0]
        message = f"{first.name} wants to run:\n{make_printable(first.command)}"
        field = {"approve": {"type": "boolean", "title": "Allow it"}}
    schema = {"type": "object", "properties": field, "required": list(field)}
    return types.ElicitRequestFormParams(message=message, requested_schema=schema)


def _read_answer(run: RunSummary, reply: object) -> bool | str | None:
    """Returns None if the client gave no answer. Only an explicit `true` approves."""
    if not isinstance(reply, types.ElicitResult) or reply.action == "cancel":
        return None
    content = (reply.content or {}) if reply.action == "accept" else {}
    if run.question:
        return as_text(content.get("answer") or "")
    return content.get("approve") is True


def _to_result(served: ServedTasklet, run: RunSummary) -> types.CallToolResult:
    meta = {"graph-nerve/run": {"run_id": run.run_id, "status": run.status, **gate_field(run)}}
    if run.status != "complete":
        failure = types.TextContent(text=describe_failure(run))
        return types.CallToolResult(content=[failure], is_error=True, _meta=meta)
    texts = [as_text(run.result)]
    if run.failed_gate:
        texts.append(str(run.gate))
    return types.CallToolResult(
        content=[types.TextContent(text=text) for text in texts],
        is_error=run.failed_gate,
        structured_content={"result": run.result} if served.wraps_result else run.result,
        _meta=meta,
    )


REPEAT_SECONDS = 5


@asynccontextmanager
async def report_progress(context: ServerRequestContext[Any, Any]) -> AsyncIterator[Progress]:
    """Yields the function that reports progress, and repeats its last text until the call ends.

    Clients give up on a call that is silent for long.
    """
    numbers = count(1)
    in_order = asyncio.Lock()
    latest = "waiting to start"

    async def report(text: str | None = None) -> None:
        nonlocal latest
        async with in_order:  # The protocol wants each number above the last.
            latest = text or latest
            with suppress(Exception):  # A client that has gone must not fail the run.
                await context.session.report_progress(next(numbers), message=latest)

    async def repeat() -> None:
        while True:
            await asyncio.sleep(REPEAT_SECONDS)
            await report()

    repeating = asyncio.create_task(repeat())
    try:
        yield report
    finally:
        repeating.cancel()
