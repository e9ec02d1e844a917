"""Reading pages and documents from the web, within `allow_hosts` or with a person's approval."""

import socket
from collections.abc import Sequence
from functools import partial
from ipaddress import IPv4Address, IPv4Network

import httpx2

from graph_nerve.actions.action import Args, CallContext, builtin
from graph_nerve.actions.arguments import text
from graph_nerve.actions.http_client import RequestFailed, read_body, require_network, send
from graph_nerve.core.errors import UnreadableFile
from graph_nerve.core.outcome import Outcome, Refusal, failure
from graph_nerve.machine.network import proxy_for
from graph_nerve.spec.hosts import (
    HOST_NAME,
    Address,
    HostRule,
    is_listed,
    may_connect,
    to_address,
)

_PORTS = {"http": 80, "https": 443}
_HEADERS = {"user-agent": "graph-nerve", "accept": "text/html, */*;q=0.8"}
_PLACEHOLDERS = IPv4Network("198.18.0.0/15")
"""Some proxies answer every look-up with an address of this range, and find the true one later."""


def _risk_of_fetching(args: Args, context: CallContext) -> str | None:
    """Looks no name up, as even that would carry it to a server before a person has agreed."""
    require_network(context)
    url, rules = _parse(args["url"]), context.workspace.hosts
    _check_as_written(url, rules)
    if is_listed(_host(url), _port(url), rules):
        return None
    return f"{url.netloc.decode()} is not in allow_hosts, and an address can carry data out."


@builtin(
    "url",
    url=text(),
    menus={"type": "boolean", "default": False, "description": "Keep the site's menus."},
    read_only=True,
    risk=_risk_of_fetching,
)
def fetch(args: Args, context: CallContext) -> Outcome:
    """Read a web page, a PDF or another document at an address, as text with its links."""
    url = _parse(args["url"])
    guard = partial(_guard, url, context.workspace.hosts)
    try:
        reply = send("GET", url, context, guard, headers=_HEADERS)
    except RequestFailed as error:
        return error.outcome
    heading = f"Address: {reply.url}"
    if reply.status != 200:
        heading += f"\n{reply.status_line}"
    try:
        body = read_body(reply, context, menus=args.get("menus", False))
    except UnreadableFile as error:
        return failure(f"{heading}\n\nIt can't be read: {error}.")
    content = f"{heading}\n\n{body or '[It has no text. Scripts are not run.]'}"
    return failure(content) if reply.is_error else Outcome(content=content, value=body)


def _parse(written: str) -> httpx2.URL:
    address = written.strip()
    try:
        return httpx2.URL(address if "://" in address else f"https://{address}")
    except (httpx2.InvalidURL, UnicodeError) as error:
        raise Refusal(f"{address} is not a valid address: {error}") from None


def _host(url: httpx2.URL) -> str:
    return url.raw_host.decode().lower().removesuffix(".")


def _port(url: httpx2.URL) -> int:
    return _PORTS[url.scheme] if url.port is None else url.port


def _guard(asked: httpx2.URL, rules: Sequence[HostRule], url: httpx2.URL) -> list[str] | None:
    """Checks one request of a fetch, and returns the IP addresses that it may connect to."""
    _check_as_written(url, rules)
    host, port = _host(url), _port(url)
    is_as_asked = (host, url.port) == (_host(asked), asked.port)  # http may move to https.
    if not (is_as_asked or is_listed(host, port, rules)):
        raise Refusal(
            f"It redirects to {url}, whose host is not in allow_hosts, so that was not requested. "
            "To ask for approval, fetch that address."
        )
    if proxy_for(str(url)):
        # The proxy makes the connection, and may know names that this machine doesn't.
        for address in _look_up(host, port):
            if address not in _PLACEHOLDERS and not may_connect(address, port, rules):
                raise _private(url, address)
        return None
    addresses = _look_up(host, port)
    if not addresses:
        raise RequestFailed(failure(f"The host {host} was not found."))
    allowed = [str(address) for address in addresses if may_connect(address, port, rules)]
    if not allowed:
        raise _private(url, addresses[0])
    return allowed


def _check_as_written(url: httpx2.URL, rules: Sequence[HostRule]) -> None:
    """Refuses an address that no approval could allow, as far as that shows with no look-up."""
    if url.scheme not in _PORTS:
        raise Refusal(f"{url} was not requested: only http and https addresses are fetched.")
    if url.userinfo:
        raise Refusal("An address with a user name or a password is not fetched.")
    host, port = _host(url), _port(url)
    address = to_address(host)
    if not (address or HOST_NAME.fullmatch(host)) or not 0 < port < 2**16:
        raise Refusal(f"{url} has no valid host and port.")
    if host.rpartition(".")[2] == "localhost":
        address = IPv4Address("127.0.0.1")
    if address and not may_connect(address, port, rules):
        raise _private(url, address)


def _look_up(host: str, port: int) -> list[Address]:
    if address := to_address(host):
        return [address]
    try:
        answers = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    except OSError:
        return []
    addresses = (to_address(str(answer[4][0])) for answer in answers)
    return list(dict.fromkeys(filter(None, addresses)))


def _private(url: httpx2.URL, address: Address) -> Refusal:
    return Refusal(
        f"{url} was not requested: {address} is a private address. "
        "It is fetched only if the tasklet's allow_hosts lists that address or its range, "
        f"with the port {_port(url)} or with no port."
    )
