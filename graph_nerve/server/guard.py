"""Who may reach the HTTP server: checks of Host, Origin and the token, before anything is read."""

import asyncio
import ipaddress
import socket
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.routing import Match, Route
from starlette.types import ASGIApp, Receive, Scope, Send

from graph_nerve.core.errors import GraphNerveError
from graph_nerve.models.keys import SERVE_TOKEN
from graph_nerve.server.callers import Callers
from graph_nerve.server.chat_api import refuse


def bearer_of(headers: Headers) -> str:
    scheme, _, token = headers.get("authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


@dataclass(frozen=True)
class Guard:
    """Middleware that refuses a request before it reaches a route."""

    app: ASGIApp
    callers: Callers
    hosts: Collection[str]
    origins: Collection[str]
    pages: Sequence[Route] = ()
    """The routes of the web page, which has a sign-in of its own."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = await self._check(scope) if scope["type"] == "http" else None
        await (refusal or self.app)(scope, receive, send)

    async def _check(self, scope: Scope) -> Response | None:
        headers = Headers(scope=scope)
        host = headers.get("host", "").lower()
        origin = headers.get("origin", "").lower()
        if not self._is_ours(host):
            return refuse(421, "wrong_host", "this Host is not ours: serve with --allow-host NAME")
        if origin and origin not in self.origins and origin.partition("://")[2] != host:
            return refuse(403, "wrong_origin", "this page may not call: serve with --allow-origin")
        is_preflight = scope["method"] == "OPTIONS" and "access-control-request-method" in headers
        is_page = any(route.matches(scope)[0] is Match.FULL for route in self.pages)
        if is_page or (is_preflight and origin in self.origins):
            return None
        try:
            scope["caller"] = await asyncio.to_thread(self.callers.identify, bearer_of(headers))
        except GraphNerveError:  # Its message is for the operator, and this could be anyone.
            return refuse(503, "unavailable", "the server can't read its store")
        if scope["caller"]:
            return None
        cure = f"as the key, send a token from `graph-nerve token add`, or {SERVE_TOKEN}"
        refusal = refuse(401, "invalid_api_key", cure)
        refusal.headers["www-authenticate"] = "Bearer"
        return refusal

    def _is_ours(self, host: str) -> bool:
        """Stops DNS rebinding. Any IP address passes, as only a name can be rebound."""
        with suppress(ValueError):
            name = urlsplit(f"//{host}").hostname or ""
            if name in ("localhost", socket.gethostname().lower(), *self.hosts):
                return True
            return bool(ipaddress.ip_address(name))
        return False
