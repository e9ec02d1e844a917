"""Signing in to the page. A session is stored, so it outlives a restart, but not its token."""

import hmac
from dataclasses import dataclass

from starlette.requests import Request
from starlette.responses import Response

from graph_nerve.server.callers import Caller, Callers
from graph_nerve.store.runs import Store, open_store
from graph_nerve.store.tokens import SESSION_SECONDS, Tokens, digest_of


@dataclass(frozen=True)
class Session:
    """A browser that has signed in."""

    caller: Caller
    secret: str

    @property
    def form_key(self) -> str:
        """What each form must send back. Another site can send our cookie, but can't read this."""
        return digest_of(f"form {self.secret}")

    def has_sent(self, form_key: str) -> bool:
        return hmac.compare_digest(digest_of(form_key), digest_of(self.form_key))


class Sessions:
    """One server's sessions."""

    def __init__(self, store: Store | None, callers: Callers, server: str) -> None:
        self._store, self._callers, self._server = store, callers, server
        # A browser shares cookies between ports, so each server needs a name of its own.
        self._cookie = f"graph_nerve_{digest_of(server)[:12]}"

    def find(self, request: Request) -> Session | None:
        secret = request.cookies.get(self._cookie)
        if not secret:
            return None
        with open_store(self._store) as store:
            token = Tokens(store.database).find_session(self._server, secret)
        caller = token and self._callers.find(token)
        return Session(caller, secret) if caller else None

    def sign_in(self, token: str, request: Request, response: Response) -> bool:
        """Sets the cookie on `response`, if the token is right."""
        digest = digest_of(token.strip())
        if not self._callers.find(digest):
            return False
        with open_store(self._store) as store:
            secret = Tokens(store.database).open_session(self._server, digest)
        # With no path, the cookie keeps to the folder that a proxy serves us under.
        # Lax, since a link from a chat message must open signed in.
        response.set_cookie(
            self._cookie,
            secret,
            SESSION_SECONDS,
            path=None,
            secure=request.headers.get("origin", "").startswith("https:"),
            httponly=True,
            samesite="lax",
        )
        return True

    def sign_out(self, session: Session) -> None:
        with open_store(self._store) as store:
            Tokens(store.database).close_session(session.secret)
