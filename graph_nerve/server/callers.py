"""Who a request is from, and what they may do."""

import getpass
import hmac
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from graph_nerve.core.run import RunSummary
from graph_nerve.store.runs import Store, open_store
from graph_nerve.store.tokens import Tokens, digest_of, new_secret


@dataclass(frozen=True)
class Caller:
    """A person or a program. The names in brackets are ones that no token can have."""

    name: str
    is_approver: bool = False
    is_shared: bool = False
    """Many may go by this name, so each approves only over its own MCP connection."""

    def may_be_asked(self, run: RunSummary) -> bool:
        """Whether its MCP client may answer what the run, which it has started, waits for."""
        return self.is_approver or self.is_shared or bool(run.question)


ANONYMOUS = Caller("(anonymous)", is_shared=True)
_SHARED = Caller("(shared token)", is_shared=True)


def caller_of(request: Mapping[str, Any] | None) -> Caller:
    """Returns the caller that the guard has let in. On stdio there is no request."""
    caller: Caller = ANONYMOUS if request is None else request["caller"]
    return caller


class Callers:
    """The tokens that one server accepts. Its methods read the store, so they may block."""

    def __init__(self, store: Store | None, shared_token: str, *, takes_named: bool = True) -> None:
        """With neither a shared token nor a named one, the server is open to its machine."""
        self._store, self._shared, self._takes_named = store, shared_token, takes_named
        self._is_open = takes_named and not shared_token
        self.own_token = new_secret() if self.is_open() or not takes_named else None
        """For whoever started the server, where no named token could sign in."""

    def has_named(self) -> bool:
        with open_store(self._store) as store:
            return bool(Tokens(store.database).list_all())

    def is_open(self) -> bool:
        # It never opens again, or removing the last token would let everyone in.
        self._is_open = self._is_open and not self.has_named()
        return self._is_open

    def identify(self, token: str) -> Caller | None:
        if self._shared and hmac.compare_digest(digest_of(token), digest_of(self._shared)):
            return _SHARED
        if caller := self.find(digest_of(token)):
            return caller
        return ANONYMOUS if self.is_open() else None

    def find(self, digest: str) -> Caller | None:
        """Returns the holder of a token that may sign in to the page."""
        if self.own_token and hmac.compare_digest(digest, digest_of(self.own_token)):
            return Caller(f"({_user_name()})", is_approver=True)
        with open_store(self._store) as store:
            token = Tokens(store.database).find(digest) if self._takes_named else None
        return Caller(token.name, token.is_approver) if token else None


def _user_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        return "operator"
