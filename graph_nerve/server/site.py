"""A server's address, and the name that marks its runs in the store."""

import os
import socket
from dataclasses import dataclass
from urllib.parse import urlsplit

from graph_nerve.core.errors import UsageError


@dataclass(frozen=True)
class Site:
    """One server, or several copies of it that share their runs."""

    url: str
    name: str
    shows_all: bool = False
    """Whether it is `ui`, which shows its user the whole store."""

    @classmethod
    def of(cls, host: str, port: int, public_url: str | None, name: str | None) -> "Site":
        if public_url:
            url = _check_url(public_url)
            return cls(url, name or url)
        machine = socket.gethostname()
        # Machines that share a store may each listen on this port.
        default = f"{machine}:{port}" if os.environ.get("GRAPH_NERVE_DB") else f"port {port}"
        return cls(url_of(machine if host in ("0.0.0.0", "::") else host, port), name or default)

    @property
    def host(self) -> str:
        return urlsplit(self.url).hostname or ""

    @property
    def origin(self) -> str:
        """The address as a browser sends it in `Origin`."""
        parts = urlsplit(self.url.lower())
        usual = ":443" if parts.scheme == "https" else ":80"
        return f"{parts.scheme}://{parts.netloc.removesuffix(usual)}"


def url_of(host: str, port: int) -> str:
    return f"http://{f'[{host}]' if ':' in host else host}:{port}"


def _check_url(url: str) -> str:
    try:
        parts = urlsplit(url)
        is_whole = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_whole = False
    if not is_whole or any(character in url for character in "@?# "):
        raise UsageError("write --public-url like https://agents.example.com, with no password")
    return url.rstrip("/")
