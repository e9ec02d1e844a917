"""Running the service on stdio or on a port, until a signal or the end of the input."""

import asyncio
import ipaddress
import logging
import os
import signal
import socket
import sys
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, BinaryIO

import anyio
import uvicorn
from mcp.server.stdio import stdio_server
from mcp.server.transport_security import RequestBodyLimitMiddleware, TransportSecuritySettings
from starlette.middleware.cors import CORSMiddleware
from starlette.routing import Router
from starlette.types import ASGIApp, Receive, Scope, Send

from graph_nerve.core.errors import SetupError, UsageError
from graph_nerve.models.keys import SERVE_TOKEN
from graph_nerve.server.callers import Callers
from graph_nerve.server.chat_api import ChatApi
from graph_nerve.server.chat_request import ADVICE
from graph_nerve.server.guard import Guard
from graph_nerve.server.mcp_api import McpApi
from graph_nerve.server.runs_api import RunsApi
from graph_nerve.server.service import Service
from graph_nerve.server.site import Site, url_of
from graph_nerve.server.submissions import Submissions
from graph_nerve.server.uploads import MAX_UPLOAD_BYTES
from graph_nerve.server.web.pages import Pages

MAX_BODY_BYTES = 4_000_000
MAX_SESSIONS = 1000
_SHORTEST_TOKEN = 16
_LOOPBACK = "127.0.0.1"
_GUARD_IT = f"set {SERVE_TOKEN} to a secret, or make a token with `graph-nerve token add NAME`"


async def serve_stdio(service: Service, grace: float) -> None:
    server = McpApi(service).server

    async def serve() -> None:
        try:
            async with stdio_server(_Input(sys.stdin)) as (reader, writer):
                await server.run(reader, writer, server.create_initialization_options())
        except* BrokenPipeError:
            service.log("the client has gone")

    service.log(f"serving {', '.join(service.tasklets)} over MCP, on stdin and stdout")
    await _serve_until_signal(asyncio.ensure_future(serve()), service, grace)
    await asyncio.sleep(0.1)  # For the last results to be written.


class _Input(anyio.AsyncFile[str]):
    """Stdin. The SDK's own reader can't be cancelled, so a signal would wait for the next line."""

    async def readline(self) -> str:
        line: Future[bytes] = Future()
        line.set_running_or_notify_cancel()
        threading.Thread(
            target=lambda: line.set_result(self._lines.readline()), daemon=True
        ).start()
        return (await asyncio.wrap_future(line)).decode(errors="replace")

    @cached_property
    def _lines(self) -> BinaryIO:
        return os.fdopen(os.dup(self.wrapped.fileno()), "rb")  # Python locks its own at exit.


@dataclass(frozen=True)
class Address:
    """Where a server listens, and how its callers reach it."""

    host: str
    port: int
    hosts: Sequence[str] = ()
    origins: Sequence[str] = ()
    public_url: str | None = None
    name: str | None = None


async def serve_http(service: Service, grace: float, address: Address) -> None:
    host = address.host
    token = os.environ.get(SERVE_TOKEN, "").strip()
    if token and len(token) < _SHORTEST_TOKEN:
        raise UsageError(f"{SERVE_TOKEN} is too short: use {_SHORTEST_TOKEN} random characters")
    callers = Callers(service.options.store, token)
    listener = _listen(host, address.port, is_guarded=not callers.is_open())
    port = listener.getsockname()[1]
    site = service.site = Site.of(host, port, address.public_url, address.name)
    if address.public_url and callers.is_open():
        raise UsageError(f"other machines could reach {site.url}: {_GUARD_IT}")
    submissions = Submissions(service, site)
    pages = Pages(submissions, callers).routes
    routes = [*ChatApi(service).routes, *RunsApi(submissions, callers).routes, *pages]
    app: ASGIApp = McpApi(service).server.streamable_http_app(
        max_sessions=MAX_SESSIONS,
        # Our own guard checks Host and Origin, for every path.
        transport_security=TransportSecuritySettings(enable_dns_rebinding_protection=False),
        custom_starlette_routes=routes,
    )
    origins = [origin.lower().rstrip("/") for origin in address.origins]
    app = _limit_bodies(app)
    app = CORSMiddleware(app, origins, ["*"], ["*"], expose_headers=["mcp-session-id"])
    hosts = [name.lower() for name in (host, site.host, *address.hosts)]
    app = Guard(app, callers, hosts, [site.origin, *origins], pages)
    url = url_of(host, port)
    sign_in = f"/sign-in?token={callers.own_token}" if callers.own_token else ""
    service.log(f"the page is at {site.url}{sign_in}")
    service.log(
        f"serving {', '.join(service.tasklets)}: "
        f"runs at {url}/runs, MCP at {url}/mcp, and chat at {url}/v1"
    )
    service.log(ADVICE)
    await _serve_app(app, listener, submissions, grace)


async def serve_ui(service: Service, grace: float, port: int) -> None:
    """Serves the page alone, with the whole store, to whoever has the link that it prints."""
    listener = _listen(_LOOPBACK, port, is_guarded=True)
    url = url_of(_LOOPBACK, listener.getsockname()[1])
    service.site = Site(url, f"ui on {socket.gethostname()}", shows_all=True)
    submissions = Submissions(service, service.site)
    callers = Callers(service.options.store, "", takes_named=False)
    pages = Pages(submissions, callers).routes
    app = Guard(_limit_bodies(Router(pages)), callers, (), (), pages)
    service.log(f"the page is at {url}/sign-in?token={callers.own_token}")
    await _serve_app(app, listener, submissions, grace)


def _limit_bodies(app: ASGIApp) -> ASGIApp:
    """Only the form that starts a run takes files."""
    usual = RequestBodyLimitMiddleware(app, MAX_BODY_BYTES)
    with_files = RequestBodyLimitMiddleware(app, MAX_BODY_BYTES + MAX_UPLOAD_BYTES)

    async def limit(scope: Scope, receive: Receive, send: Send) -> None:
        chosen = with_files if scope.get("path", "").startswith("/new/") else usual
        await chosen(scope, receive, send)

    return limit


async def _serve_app(
    app: ASGIApp, listener: socket.socket, submissions: Submissions, grace: float
) -> None:
    config = uvicorn.Config(
        app, ws="none", log_level=logging.ERROR, access_log=False, timeout_graceful_shutdown=2
    )
    server = _Server(config)
    serving = asyncio.ensure_future(server.serve([listener]))
    sweeping = asyncio.ensure_future(submissions.background.sweep())
    await _serve_until_signal(serving, submissions.service, grace)
    sweeping.cancel()
    server.should_exit = True
    await serving


class _Server(uvicorn.Server):
    """Uvicorn's server, as the service runs it."""

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # It must go on answering while the runs stop.


def _listen(host: str, port: int, *, is_guarded: bool) -> socket.socket:
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        if not is_guarded and not ipaddress.ip_address(address[0]).is_loopback:
            raise UsageError(f"other machines could reach {host}: {_GUARD_IT}")
        return socket.create_server(address[:2], family=family)
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", None) or "it is no host name"
        raise SetupError(
            f"can't listen on {host}:{port} ({cause}): check --host and --port"
        ) from None


async def _serve_until_signal(
    serving: asyncio.Future[None], service: Service, grace: float
) -> None:
    loop = asyncio.get_running_loop()
    signalled = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(number, signalled.set)
    waiting: asyncio.Future[Any] = asyncio.ensure_future(signalled.wait())
    await asyncio.wait([serving, waiting], return_when=asyncio.FIRST_COMPLETED)
    for number in (signal.SIGINT, signal.SIGTERM):  # A second signal ends the grace.
        loop.add_signal_handler(number, service.stop_at_once)
    service.log("stopping; `graph-nerve resume` goes on with any run that this interrupts")
    await service.drain(grace)
    waiting.cancel()
    if serving.done():
        serving.result()
