"""A connection to one MCP server, through the official SDK, for synchronous callers."""

import logging
import math
import shutil
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, closing, suppress
from pathlib import Path
from typing import Any, TypeVar

import anyio
import httpx2
from anyio.from_thread import start_blocking_portal
from mcp import Client, MCPError, StdioServerParameters, stdio_client
from mcp.client.oauth import OAuthError
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.client.subscriptions import ListenNotSupportedError, SubscriptionLost
from mcp.types import (
    CallToolResult,
    ResourceListChangedNotification,
    Tool,
    ToolListChangedNotification,
)
from pydantic import ValidationError

from graph_nerve.actions.mcp import resources
from graph_nerve.actions.mcp.oauth import (
    LoginRequired,
    ask_for_login,
    cure_for,
    login_command,
    stored_login,
)
from graph_nerve.actions.process import build_command, watchdog
from graph_nerve.actions.sandbox.policy import Sandbox
from graph_nerve.core.errors import SetupError
from graph_nerve.core.secrets import Mask
from graph_nerve.core.variables import Variables
from graph_nerve.machine.network import make_transport
from graph_nerve.machine.paths import expand_user
from graph_nerve.machine.pipes import LogTail
from graph_nerve.machine.stop import StopSignal
from graph_nerve.machine.threads import POLL_SECONDS
from graph_nerve.spec.integrations import McpServer

T = TypeVar("T")

_START_SECONDS = 20
_LISTEN_SECONDS = 2
_NO_LOGIN = "no_tokens", "invalid_url"

# Without a handler, Python prints the SDK's tracebacks. We report each error in one line.
logging.getLogger("mcp").addHandler(logging.NullHandler())


class McpConnection:
    """Starts the server and lists its tools, or raises `SetupError`.

    With a `login_mask`, it sends the user's login to the server, and adds the tokens to that mask.
    """

    def __init__(
        self,
        name: str,
        spec: McpServer,
        folder: Path,
        env: Mapping[str, str],
        variables: Variables,
        sandbox: Sandbox | None,
        login_mask: Mask | None,
        stop: StopSignal,
    ) -> None:
        self._name = name
        self._login_mask = login_mask
        self._spec = spec.fill_in(variables)
        self._folder = folder
        self._env = env
        self._sandbox = sandbox
        self._withheld = variables.withheld
        self._refused = 0
        self._is_stale = False
        ready: Future[tuple[Client, dict[str, Tool]]] = Future()
        with ExitStack() as stack:
            self._log = stack.enter_context(closing(LogTail()))
            self._pipe = stack.enter_context(watchdog())
            self._portal = stack.enter_context(start_blocking_portal())
            self._serving = self._portal.start_task_soon(self._serve, ready)
            stack.callback(self._serving.cancel)
            try:
                self._client, self.tools = self._result(ready, stop)
            except Exception as error:
                self.check_login(error)
                raise self._start_error(error) from None
            self.close = stack.pop_all().close

    def call(
        self, tool: Tool, args: dict[str, Any], seconds: float, stop: StopSignal
    ) -> CallToolResult:
        async def request() -> CallToolResult:
            if tool is resources.LIST_RESOURCES:
                return await resources.list_resources(self._client)
            if tool is resources.READ_RESOURCE:
                return await resources.read_resource(self._client, args["uri"])
            result: CallToolResult = await self._client.call_tool(tool.name, args)
            return result

        return self._wait_for(request, seconds, stop)

    def update_tools(self, stop: StopSignal) -> None:
        """Lists the tools again, if the server has said that they have changed."""
        if self._is_stale:
            self._is_stale = False
            seconds = self._spec.timeout or _START_SECONDS
            self.tools = self._wait_for(lambda: _list_tools(self._client), seconds, stop)

    def _wait_for(self, request: Callable[[], Awaitable[T]], seconds: float, stop: StopSignal) -> T:
        async def in_time() -> T:
            with anyio.fail_after(seconds):
                return await request()

        answer = self._portal.start_task_soon(in_time)
        try:
            result: T = self._result(answer, stop)
            return result
        finally:
            answer.cancel()

    def check_login(self, error: BaseException) -> None:
        """Raises `LoginRequired` if that is what `error` means."""
        error = _first_error(error)
        if isinstance(error, LoginRequired):
            raise error from None
        message = ask_for_login(self._name, self._spec.url or "", error)
        if message and self._login_mask is not None:  # The address may hold a secret.
            raise LoginRequired(self._login_mask(message)) from None

    def explain(self, error: BaseException) -> str:
        error = _first_error(error)
        cause = "it did not answer in time" if isinstance(error, TimeoutError) else str(error)
        if isinstance(error, ValidationError):
            first = error.errors()[0]
            cause = f"its answer is not MCP: {'.'.join(map(str, first['loc']))}: {first['msg']}"
        cause = cause or type(error).__name__
        last_line = self._log.last_line()
        return f"{cause}; it said: {last_line}" if last_line else cause

    def _start_error(self, error: Exception) -> SetupError:
        key = "url" if self._spec.url else "command"
        cause = self.explain(error)
        cure = f"check its '{key}', or raise its 'timeout'"
        first = _first_error(error)
        if isinstance(first, OAuthError) and first.reason not in _NO_LOGIN:
            cure = cure_for(first)
        elif self._refused:
            cause = f"HTTP {self._refused}"
            cure = self._cure_for_refusal()
        return SetupError(f"the MCP server '{self._name}' did not start ({cause}): {cure}")

    def _cure_for_refusal(self) -> str:
        cure = "check the key in its 'headers'"
        if self._spec.has_credentials:
            return cure
        if self._login_mask is None:
            return f"{cure}; no login is sent to an address that a caller, a row or a stage has set"
        return f"{cure}, or if it uses OAuth, run {login_command(self._spec.url or '')}"

    def _result(self, future: Future[Any], stop: StopSignal) -> Any:
        while not wait([future, self._serving], POLL_SECONDS, FIRST_COMPLETED).done:
            stop.check()
        return (future if future.done() else self._serving).result()

    async def _connect(self, stack: AsyncExitStack) -> Client:
        """Connects by stdio or HTTP. If streamable HTTP fails, the older SSE is tried."""

        async def open_client(pipes: Any) -> Client:
            # With validation, the SDK fails a tool whose output schema it can't read.
            client = Client(pipes, validate_tool_results=False, message_handler=self._hear)
            return await stack.enter_async_context(client)

        url = self._spec.url
        if not url:
            return await open_client(self._stdio())
        if self._spec.type == "sse":
            return await open_client(self._sse(url))
        try:
            return await open_client(self._open_streamable_http(url))
        except Exception as error:
            self.check_login(error)
            try:
                return await open_client(self._sse(url))
            except Exception as sse_error:
                self.check_login(sse_error)
                raise error from None

    async def _serve(self, ready: Future[tuple[Client, dict[str, Tool]]]) -> None:
        """Connects, hands the client and its tools to `ready`, and waits to be cancelled."""
        spec = self._spec
        with anyio.fail_after(spec.timeout or _START_SECONDS) as starting:
            async with AsyncExitStack() as stack:
                client = await self._connect(stack)
                tasks = await stack.enter_async_context(anyio.create_task_group())
                is_listening = anyio.Event()
                tasks.start_soon(self._listen, client, is_listening)
                with anyio.move_on_after(_LISTEN_SECONDS):
                    await is_listening.wait()
                tools = await _list_tools(client)
                starting.deadline = math.inf
                ready.set_result((client, tools))
                await anyio.sleep_forever()

    async def _hear(self, message: object) -> None:
        if isinstance(message, ToolListChangedNotification | ResourceListChangedNotification):
            self._is_stale = True

    async def _listen(self, client: Client, is_listening: anyio.Event) -> None:
        """Since 2026-07-28, a server tells of changes only to a client that has subscribed."""
        tools = client.server_capabilities.tools
        with suppress(ListenNotSupportedError, MCPError):
            while tools and tools.list_changed:
                with suppress(SubscriptionLost):
                    async with client.listen(
                        tools_list_changed=True, resources_list_changed=True
                    ) as changes:
                        if is_listening.is_set():  # A change may have come between two streams.
                            self._is_stale = True
                        is_listening.set()
                        async for _ in changes:
                            self._is_stale = True
                await anyio.sleep(_LISTEN_SECONDS)
        is_listening.set()

    def _http(self, url: str) -> httpx2.AsyncClient:
        async def note(response: httpx2.Response) -> None:
            if response.status_code in (401, 403):  # The SDK's error omits the status.
                self._refused = response.status_code

        mask = None if self._spec.has_credentials else self._login_mask
        return httpx2.AsyncClient(
            auth=None if mask is None else stored_login(url, mask),
            event_hooks={"response": [note]},
            headers=self._spec.headers,
            transport=make_transport(httpx2.AsyncHTTPTransport, url),
            timeout=httpx2.Timeout(30, read=None),  # Each call has its own time limit.
        )

    @asynccontextmanager
    async def _open_streamable_http(self, url: str) -> AsyncIterator[Any]:
        # An event has no limit of size, as over stdio. A long result is cut like any output.
        async with (
            self._http(url) as http,
            streamable_http_client(url, http_client=http, max_sse_event_size=None) as pipes,
        ):
            yield pipes

    def _sse(self, url: str) -> Any:
        return sse_client(
            url, httpx_client_factory=lambda *_, **__: self._http(url), max_sse_event_size=None
        )

    def _stdio(self) -> Any:
        spec = self._spec
        command = self._spec.command or ()
        path = " ".join(command)
        if shutil.which(path):  # A path with spaces, as other clients allow.
            command = (path,)
        words = [*command, *spec.args]
        folder = self._folder / expand_user(spec.cwd)
        added = {**self._env, **spec.env}
        (shell, *args), env = build_command(
            words, folder, added, self._sandbox, self._withheld, self._pipe
        )
        return stdio_client(
            StdioServerParameters(command=shell, args=args, env=env, cwd=folder), self._log.file
        )


async def _list_tools(client: Client) -> dict[str, Tool]:
    """Returns the server's tools by name, with ours for its resources if it has any."""
    tools: dict[str, Tool] = {}
    has_resources = await resources.has_resources(client)
    if client.server_capabilities.tools is not None or not has_resources:
        tools = {tool.name: tool for tool in await resources.list_all(client.list_tools, "tools")}
    if has_resources:
        for tool in (resources.LIST_RESOURCES, resources.READ_RESOURCE):
            tools.setdefault(tool.name, tool)
    return tools


def _first_error(error: BaseException) -> BaseException:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error
