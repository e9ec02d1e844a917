"""An MCP server on loopback, behind the SDK's own authorization server, and a user's browser.

With the `oauth` fixture, `oauth.login(space)` logs in, and `{"url": oauth.url}` is the server. To
log in from another process, run `login` there with `BROWSER` in its environment.
"""

import secrets
import shlex
import socket
import sys
import threading
import time
import urllib.request
from unittest import mock

import anyio
import uvicorn
from mcp.server.auth.middleware.auth_context import get_access_token
from mcp.server.auth.provider import (
    AccessToken,
    AuthorizationCode,
    RefreshToken,
    TokenError,
    construct_redirect_uri,
)
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions, RevocationOptions
from mcp.server.mcpserver import MCPServer
from mcp.shared.auth import OAuthClientInformationFull, OAuthToken
from mcp.types import ToolAnnotations
from starlette.responses import Response

from tests.support import until

_FETCH = "import sys, urllib.request as r; r.build_opener(r.ProxyHandler({})).open(sys.argv[1])"
BROWSER = f"{shlex.join([sys.executable, '-c', _FETCH])} %s"


def browse(address):
    """Opens an address and follows its redirects, as a user who agrees to everything."""
    urllib.request.build_opener(urllib.request.ProxyHandler({})).open(address).close()


def log_in(space, *words):
    """Runs `login` in this process, with a browser."""
    with mock.patch("webbrowser.get"), mock.patch("webbrowser.open", browse):
        return space.cli("login", *words)


class Provider:
    """Rotates refresh tokens, and ends every login if one is used twice, as strict services do."""

    def __init__(self):
        self.clients, self.codes, self.access, self.refresh = {}, {}, {}, {}
        self.issued, self.refreshes, self.reuses = [], 0, 0
        self.agrees, self.lifetime, self.rejected = True, 3600, 0
        self.racers = 0
        """A refresh is answered only once so many requests have been rejected."""

    async def get_client(self, client_id):
        return self.clients.get(client_id)

    async def register_client(self, client):
        client.scope = "read write"
        self.clients[client.client_id] = client

    async def authorize(self, client, params):
        back = str(params.redirect_uri)
        if not self.agrees:
            return construct_redirect_uri(back, error="access_denied", state=params.state)
        code, asked = secrets.token_hex(20), params.model_dump(exclude={"state"})
        self.codes[code] = AuthorizationCode(
            code=code, client_id=client.client_id, expires_at=time.time() + 300, **asked
        )
        return construct_redirect_uri(back, code=code, state=params.state)

    async def load_authorization_code(self, client, code):
        return self.codes.pop(code, None)

    async def exchange_authorization_code(self, client, code):
        return self._issue(client, code.scopes, code.resource)

    async def load_refresh_token(self, client, token):
        if token in self.issued and token not in self.refresh:
            self.reuses += 1
            await self.revoke_token(token)
        return self.refresh.get(token)

    async def exchange_refresh_token(self, client, token, scopes):
        if not self.refresh.pop(token.token, None):
            raise TokenError("invalid_grant")
        self.refreshes += 1
        while self.rejected < self.racers:
            await anyio.sleep(0.2)
        return self._issue(client, scopes, token.resource)

    async def load_access_token(self, token):
        self.rejected += token not in self.access
        return self.access.get(token)

    async def revoke_token(self, token):
        self.access.clear()
        self.refresh.clear()

    def _issue(self, client, scopes, resource):
        access, refresh = secrets.token_urlsafe(24), secrets.token_urlsafe(24)
        grant = {"client_id": client.client_id, "scopes": scopes, "resource": resource}
        self.access[access] = AccessToken(token=access, **grant)
        self.refresh[refresh] = RefreshToken(token=refresh, **grant)
        self.issued += [access, refresh]
        return OAuthToken(
            access_token=access,
            refresh_token=refresh,
            expires_in=self.lifetime,
            scope=" ".join(scopes),
        )


class OAuthServer(Provider):
    """Serves the tools `add`, `leak` (every token so far), `expire` and `revoke`."""

    def __init__(self, *, registers=True, sse=False):
        super().__init__()
        listener = socket.create_server(("127.0.0.1", 0))
        self.issuer = f"http://127.0.0.1:{listener.getsockname()[1]}"
        self.url = f"{self.issuer}/{'sse' if sse else 'mcp'}"
        self.required = ["read"]
        """The scopes that a request needs."""
        self.down = set()
        """The paths that answer 503."""
        settings = AuthSettings(
            issuer_url=self.issuer,
            resource_server_url=self.url,
            validate_token_resource=True,
            required_scopes=self.required,
            client_registration_options=ClientRegistrationOptions(enabled=registers),
            revocation_options=RevocationOptions(enabled=True),
        )
        self.required = settings.required_scopes
        with mock.patch("mcp.server.mcpserver.server.configure_logging"):
            tools = MCPServer("guarded", auth=settings, auth_server_provider=self)
        self._add_tools(tools)
        self._app = tools.sse_app() if sse else tools.streamable_http_app()
        config = uvicorn.Config(
            self._serve, interface="asgi3", log_config=None, timeout_graceful_shutdown=1, ws="none"
        )
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(target=self._server.run, args=([listener],), daemon=True)
        self._thread.start()
        until(lambda: self._server.started)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self._server.should_exit = True
        self._thread.join(10)

    def login(self, space, *flags):
        return log_in(space, self.url, *flags)

    def register(self, client_id, redirect_uri, secret=None):
        """Registers a client by hand."""
        self.clients[client_id] = OAuthClientInformationFull(
            client_id=client_id,
            client_secret=secret,
            redirect_uris=[redirect_uri],
            scope="read write",
            token_endpoint_auth_method="client_secret_post" if secret else "none",
        )

    async def _serve(self, scope, receive, send):
        app = Response(status_code=503) if scope.get("path") in self.down else self._app
        await app(scope, receive, send)

    def _add_tools(self, server):
        @server.tool(annotations=ToolAnnotations(read_only_hint=True))
        def add(a: int, b: int) -> str:
            return str(a + b)

        @server.tool()
        def leak() -> str:
            assert get_access_token().token in self.issued
            return " ".join(self.issued)

        @server.tool()
        def expire() -> str:
            self.access.clear()
            return "expired"

        @server.tool()
        async def revoke() -> str:
            await self.revoke_token(None)
            return "revoked"
