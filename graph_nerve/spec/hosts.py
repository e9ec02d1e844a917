"""The entries of `allow_hosts`, and which hosts and addresses they cover. Nothing is looked up."""

import re
import socket
from collections.abc import Iterable, Mapping
from contextlib import suppress
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network
from typing import NamedTuple

import idna

from graph_nerve.core.errors import UsageError
from graph_nerve.spec.references import fill, fillable

Address = IPv4Address | IPv6Address
HOST_NAME = re.compile(r"[a-z0-9_-]+(\.[a-z0-9_-]+)*")
_NAT64 = IPv6Network("64:ff9b::/96")
_WITH_PORT = re.compile(r"(\[.*\]|[^:]*):([0-9]{1,5})")


class HostRule(NamedTuple):
    """One entry: a name, `*.name`, `*` or a range of addresses. No port means every port."""

    host: str | IPv4Network | IPv6Network
    port: int | None

    def covers(self, host: str, port: int) -> bool:
        if self.port not in (None, port):
            return False
        if self.host == "*":
            return True
        address = to_address(host)
        if not isinstance(self.host, str):
            return address is not None and address in self.host
        if self.host.startswith("*."):
            return address is None and host.endswith(self.host[1:])
        return host == self.host


def fill_hosts(templates: Iterable[str], values: Mapping[str, str]) -> list[HostRule]:
    """Reads `allow_hosts`. An entry whose variable is not among `values` allows nothing."""
    return parse_hosts(" ".join(fill(text, values) for text in fillable(templates, values)))


def parse_hosts(text: str) -> list[HostRule]:
    """Reads entries that are separated by commas or spaces, or raises `UsageError`."""
    rules = []
    for entry in text.replace(",", " ").split():
        try:
            rules.append(_parse_entry(entry))
        except ValueError:
            raise UsageError(
                f"'{entry}' is no host for 'allow_hosts': write it with no scheme or path, as "
                "example.com, *.example.com, localhost:8000 or 10.0.0.0/8"
            ) from None
    return rules


def _parse_entry(entry: str) -> HostRule:
    host, port = entry, None
    if found := _WITH_PORT.fullmatch(entry):
        host, port = found[1], int(found[2])
        if not 0 < port < 2**16:
            raise ValueError(entry)
    host = host.removeprefix("[").removesuffix("]").lower().removesuffix(".")
    if host == "*":
        return HostRule(host, port)
    with suppress(ValueError):
        return HostRule(ip_network(to_address(host) or host), port)
    wildcard = "*." if host.startswith("*.") else ""
    name = host.removeprefix(wildcard)
    if not name.isascii():
        name = idna.encode(name, uts46=True).decode()
    if not HOST_NAME.fullmatch(name):
        raise ValueError(entry)
    return HostRule(wildcard + name, port)


def to_address(host: str) -> Address | None:
    """Returns the IP address that a host spells, also as `2130706433` or `::ffff:127.0.0.1`."""
    with suppress(ValueError):
        address = ip_address(host)
        return getattr(address, "ipv4_mapped", None) or address
    with suppress(OSError, ValueError):
        return IPv4Address(socket.inet_aton(host))
    return None


def is_private(address: Address) -> bool:
    """Checks for anything but an ordinary address on the internet."""
    if isinstance(address, IPv6Address):
        if address in _NAT64:
            return is_private(IPv4Address(address.packed[-4:]))
        if address.sixtofour:
            return is_private(address.sixtofour)
        if address.is_site_local:
            return True
    return not address.is_global or address.is_multicast or address.is_reserved


def is_listed(host: str, port: int, rules: Iterable[HostRule]) -> bool:
    """Checks whether a host may be fetched unasked. A name is in lower case and in ASCII."""
    return any(rule.covers(host, port) for rule in rules)


def may_connect(address: Address, port: int, rules: Iterable[HostRule]) -> bool:
    """Checks for a public address, or one that is listed itself and not by a name or a wildcard."""
    if not is_private(address):
        return True
    for rule in rules:
        if rule.host == "localhost":
            if address.is_loopback and rule.port in (None, port):
                return True
        elif rule.host != "*" and rule.covers(str(address), port):
            return True
    return False
