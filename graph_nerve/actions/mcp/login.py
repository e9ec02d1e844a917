"""Logging in to an MCP server, and out of it, with a person at the terminal."""

import asyncio
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from urllib.parse import urlsplit

from mcp.client.oauth import (
    Challenge,
    Discovery,
    OAuthError,
    OAuthSteps,
    PreRegistrationRequiredError,
    RegisteredClient,
    ServerSettings,
    StepContext,
    authorize_in_browser,
    issuer_hash,
)

from graph_nerve.actions.mcp.oauth import cure_for, login_command, stored_login
from graph_nerve.core.errors import SetupError, UsageError
from graph_nerve.core.secrets import Mask

# A client that is registered by hand needs a port that never changes. Any would do.
_FIXED_REDIRECT = "http://127.0.0.1:33419/{issuer_hash}/callback"


@dataclass(frozen=True)
class Login(OAuthSteps):
    """The options of a login. It overrides the steps of the SDK's flow that they change."""

    url: str
    scopes: Sequence[str] = ()
    client_id: str | None = None
    client_secret: str | None = field(default=None, repr=False)
    issuer: str | None = None
    redirect_uri: str | None = None
    skip_issuer_check: bool = False
    client_metadata_url: str | None = None
    """The address of a Client ID Metadata Document, which takes the place of a registration."""

    async def select_scopes(self, ctx: StepContext, discovery: Discovery, /) -> list[str]:
        if self.scopes:  # They replace the server's suggestions, and add to the last login's.
            asked = Challenge(server_url=self.url, params={"scope": " ".join(self.scopes)})
            ctx = replace(ctx, challenge=asked, additional_scopes=self.scopes)
        return await super().select_scopes(ctx, discovery)

    async def get_client(
        self, ctx: StepContext, discovery: Discovery, scopes: Sequence[str], /
    ) -> RegisteredClient:
        """Unlike a client in the SDK's settings, this one is stored, so runs need no flags."""
        if not self.client_id:
            return await super().get_client(ctx, discovery, scopes)
        issuer = discovery.authorization_server.issuer
        if self.client_secret and not self.issuer:  # Else the MCP server would choose who gets it.
            raise OAuthError(f"the secret would go to {issuer}: if it may, add --issuer {issuer}")
        return RegisteredClient(
            issuer=issuer,
            client_id=self.client_id,
            client_secret=self.client_secret,
            extra={"redirect_uri": self.redirect_uri},
        )


def log_in(login: Login, visit: Callable[[str], str] | None) -> Sequence[str]:
    """Stores a login, and returns its scopes.

    `visit` has a person open an address, and returns where that led. Without it, a browser opens.
    """
    if login.client_metadata_url:
        if login.client_id:
            raise UsageError("give either --client-metadata-url or --client-id")
        if not re.fullmatch(r"https://[^/@#\s]+/[^#\s]+", login.client_metadata_url):
            raise UsageError("write --client-metadata-url like https://example.com/client.json")
    mask = Mask({"MCP_LOGIN": login.client_secret or ""})
    with _explain_errors(f"can't log in to {login.url}", login.url, mask):
        before = asyncio.run(stored_login(login.url, mask).get_tokens())
        client = before and before.client
        names_client = login.client_id or login.issuer or login.client_metadata_url
        if client and client.kind == "metadata_document" and not names_client:
            login = replace(login, client_metadata_url=client.client_id)
        if client and client.kind == "pre_registered" and not names_client:
            login = replace(
                login,
                client_id=client.client_id,
                client_secret=client.client_secret,
                issuer=client.issuer,
                redirect_uri=login.redirect_uri or client.extra.get("redirect_uri"),
            )
        settings = {login.url: _settings_for(login, listens=not visit)}
        auth = stored_login(
            login.url,
            mask,
            steps=login,
            server_settings=settings,
            client_metadata_url=login.client_metadata_url,
        )
        if visit:
            request = asyncio.run(auth.start_authorization(session_id="terminal"))
            asyncio.run(auth.finish_authorization(visit(request.url), session_id="terminal"))
        else:
            asyncio.run(authorize_in_browser(auth))
        return asyncio.run(auth.status()).scopes


def log_out(url: str) -> bool:
    """Deletes a login, and returns whether the server has revoked it too."""
    mask = Mask({})
    with _explain_errors(f"can't log out of {url}", url, mask):
        auth = stored_login(url, mask)
        if not asyncio.run(auth.get_tokens()):
            raise UsageError(f"there is no login to {url}: write it as the tasklet's 'url' has it")
        return asyncio.run(auth.delete_tokens())


def _settings_for(login: Login, *, listens: bool) -> ServerSettings:
    redirect = login.redirect_uri or None
    # The SDK picks a free port only if it listens there, and the client can be registered for it.
    if not redirect and (login.client_id or login.client_metadata_url or not listens):
        redirect = _FIXED_REDIRECT
    try:
        if login.redirect_uri and urlsplit(login.redirect_uri).scheme not in ("http", "https"):
            raise ValueError
        return ServerSettings(
            issuer=login.issuer,
            skip_issuer_metadata_validation=login.skip_issuer_check,
            redirect_uri=redirect,
            client_registration="metadata_document" if login.client_metadata_url else "auto",
            allow_fixed_redirect_uri=bool(login.redirect_uri),
        )
    except ValueError:
        raise UsageError("write --redirect-uri like http://127.0.0.1:8080/callback") from None


@contextmanager
def _explain_errors(what: str, url: str, mask: Mask) -> Iterator[None]:
    """Replaces the SDK's cures, which name its own arguments, with ours."""
    try:
        yield
    except PreRegistrationRequiredError as error:
        redirect = _FIXED_REDIRECT.format(issuer_hash=issuer_hash(error.issuer))
        command = login_command(url, ["--issuer", error.issuer, "--client-id", "ID"])
        raise SetupError(
            f"{what}: {error.issuer} takes only clients that it knows: register one there with "
            f"the redirect URI {redirect}, and run {command}"
        ) from None
    except OAuthError as error:
        cause = {
            "invalid_url": "give the server's address, as the tasklet's 'url' has it",
            "insecure_server_url": "a login needs https, except on this machine",
            "resource_mismatch": "its OAuth metadata is for another address: check this one",
            "issuer_mismatch": f"{error}: if you trust both, add --skip-issuer-check",
            "store_failed": f"{error}: {cure_for(error)}",
            "unknown_state": "that is not where this login led: try again, and paste all of it",
            "port_unavailable": f"{error}: free that port, or pass --no-browser",
            "invalid_settings": "--redirect-uri needs 127.0.0.1 and a port, or else --no-browser",
        }.get(error.reason, str(error))
        detail = f"; it said: {error.description}" if error.description else ""
        kind = UsageError if error.reason in ("invalid_url", "invalid_settings") else SetupError
        raise kind(mask(f"{what}: {cause}{detail}")) from None
