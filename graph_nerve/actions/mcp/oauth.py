"""The stored logins to MCP servers. The SDK refreshes them, in one process at a time."""

import shlex
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import httpx2
from mcp.client.oauth import (
    AuthorizationRequiredError,
    FileOAuthStore,
    OAuthApp,
    OAuthError,
    StoredTokens,
    StoreKey,
    UserAuth,
)
from pydantic import ValidationError

from graph_nerve.core.errors import SetupError
from graph_nerve.core.secret_rule import could_be_secret
from graph_nerve.core.secrets import Mask
from graph_nerve.machine.home import data_folder
from graph_nerve.machine.network import make_transport


class LoginRequired(SetupError):
    """A person must log in before the run can go on."""


class _MaskingStore(FileOAuthStore):
    """Adds each token to a mask as it is read or written, which is before any server sees it."""

    def __init__(self, mask: Mask) -> None:
        super().__init__(data_folder("logins"), encryption_key=None)
        self._mask = mask

    async def get(self, key: StoreKey) -> str | None:
        value = await super().get(key)
        self._learn(value)
        return value

    async def compare_and_set(
        self, key: StoreKey, expected: str | None, value: str | None, ttl: int | None
    ) -> bool:
        self._learn(value)
        return await super().compare_and_set(key, expected, value, ttl)

    def _learn(self, value: str | None) -> None:
        with suppress(ValidationError):  # The SDK ignores a value that it can't read, too.
            tokens = StoredTokens.model_validate_json(value).tokens if value else None
            if tokens:
                found = [tokens.access_token, tokens.refresh_token, tokens.extra.get("id_token")]
                found.append(tokens.client and tokens.client.client_secret)
                secrets = [token for token in found if isinstance(token, str)]
                self._mask.add("MCP_LOGIN", filter(could_be_secret, secrets))


class _Transport(httpx2.AsyncBaseTransport):
    """Chooses the proxy at the first request. The SDK makes a client for each address."""

    def __init__(self) -> None:
        self._chosen: httpx2.AsyncHTTPTransport | None = None

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        self._chosen = self._chosen or make_transport(httpx2.AsyncHTTPTransport, str(request.url))
        return await self._chosen.handle_async_request(request)

    async def aclose(self) -> None:
        if self._chosen:
            await self._chosen.aclose()


def stored_login(url: str, mask: Mask, **options: Any) -> UserAuth:
    """Returns what sends the login for exactly this address, if any. `options` are `OAuthApp`'s."""
    app = OAuthApp(
        "graph-nerve",
        store=_MaskingStore(mask),
        http_client_factory=lambda: httpx2.AsyncClient(transport=_Transport()),
        **options,
    )
    return app.auth(url, user_id="user")  # Each user has a data folder, so one id is enough.


def login_command(url: str, flags: Iterable[str] = ()) -> str:
    return f"`{shlex.join(['graph-nerve', 'login', url, *flags])}`"


def cure_for(error: OAuthError) -> str:
    """Returns what to do about an error that a new login would not cure."""
    if error.reason == "store_failed":
        return f"check the disk, or delete {data_folder('logins')} and log in again"
    return "its login is kept, so try again later"


def ask_for_login(name: str, url: str, error: BaseException) -> str | None:
    """Returns a message with the command to type, if a login would cure `error`."""
    if not isinstance(error, AuthorizationRequiredError):
        return None
    challenge = error.challenge
    is_first = error.reason == "no_tokens"
    if is_first and not (challenge and (challenge.resource_metadata_url or challenge.scopes)):
        return None  # Nothing says that this server uses OAuth.
    flags = [f"--scope={scope}" for scope in challenge.scopes] if challenge else []
    need = "a login" if is_first else f"a new login ({error})"
    return f"the MCP server '{name}' needs {need}: run {login_command(url, flags)}"
