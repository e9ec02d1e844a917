"""Named tokens, and the browser sessions that they have opened. Only digests are stored."""

import hashlib
import re
import secrets
import time
from dataclasses import dataclass
from typing import NamedTuple

from graph_nerve.core.errors import UsageError
from graph_nerve.core.text import did_you_mean
from graph_nerve.store.database import Database

SESSION_SECONDS = 30 * 24 * 3600


class Token(NamedTuple):
    """A named token, without its value."""

    name: str
    is_approver: bool


def digest_of(text: str) -> str:
    """A fast hash will do, since tokens and sessions are random and long."""
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()


def new_secret() -> str:
    return f"gn_{secrets.token_hex(24)}"


@dataclass(frozen=True)
class Tokens:
    """The tokens of a store, which every server on that store accepts."""

    database: Database

    def add(self, name: str, *, is_approver: bool) -> str:
        """Returns the new token's value, which can't be read again."""
        if not re.fullmatch(r"\w[\w.@+-]{0,63}", name):
            raise UsageError(f"'{name}' won't do as a name: use up to 64 letters, digits and _.@+-")
        secret = new_secret()
        digest = digest_of(secret)
        sql = "INSERT INTO tokens VALUES (?, ?, ?) ON CONFLICT DO NOTHING"
        self.database.execute(sql, [name, digest, int(is_approver)], flush=True)
        if not self.find(digest):
            raise UsageError(f"there is a token '{name}': to replace it, `token rm` it first")
        return secret

    def remove(self, name: str) -> None:
        names = [token.name for token in self.list_all()]
        if name not in names:
            hint = did_you_mean(name, names) if names else "this store has none"
            raise UsageError(f"there is no token '{name}': {hint}")
        self.database.execute("DELETE FROM tokens WHERE name = ?", [name], flush=True)

    def list_all(self) -> list[Token]:
        rows = self.database.execute("SELECT name, is_approver FROM tokens ORDER BY name")
        return [Token(name, bool(is_approver)) for name, is_approver in rows]

    def find(self, digest: str) -> Token | None:
        sql = "SELECT name, is_approver FROM tokens WHERE digest = ?"
        rows = self.database.execute(sql, [digest])
        return Token(rows[0][0], bool(rows[0][1])) if rows else None

    def open_session(self, server: str, token_digest: str) -> str:
        """Returns the value for a browser's cookie."""
        secret = new_secret()
        now = time.time()
        self.database.execute("DELETE FROM sessions WHERE expires < ?", [now])
        row = [digest_of(secret), server, token_digest, now + SESSION_SECONDS]
        self.database.execute(
            "INSERT INTO sessions VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING", row
        )
        return secret

    def find_session(self, server: str, secret: str) -> str | None:
        """Returns the digest of the token that opened the session."""
        sql = "SELECT token FROM sessions WHERE digest = ? AND server = ? AND expires > ?"
        rows = self.database.execute(sql, [digest_of(secret), server, time.time()])
        return str(rows[0][0]) if rows else None

    def close_session(self, secret: str) -> None:
        sql = "DELETE FROM sessions WHERE digest = ?"
        self.database.execute(sql, [digest_of(secret)], flush=True)
