"""Choosing the proxy for an address.

The HTTP libraries set up every proxy in the environment, and fail on one that they can't read even
if it would never be used. Given a transport from `make_transport`, they skip that step.
"""

import ipaddress
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

from graph_nerve.core.errors import SetupError


def proxy_for(url: str) -> str | None:
    try:
        address, proxies = urlsplit(url), getproxies()
    except ValueError:
        return None  # The request will say what is wrong with the address.
    proxy = proxies.get(address.scheme) or proxies.get("all")
    if not proxy or _is_exempt(address.hostname or "", address.netloc, proxies.get("no", "")):
        return None
    return proxy.replace("socks://", "socks5://") if "://" in proxy else f"http://{proxy}"


def make_transport(kind: Any, url: str) -> Any:
    """Builds a transport with `url`'s proxy. `kind` is from httpx or httpx2, as SDKs differ."""
    try:
        return kind(proxy=proxy_for(url))
    except Exception:
        raise SetupError(
            "the proxy in HTTPS_PROXY, HTTP_PROXY or ALL_PROXY can't be used: write it as "
            "http://host:port or socks5://host:port, or name the server in NO_PROXY"
        ) from None


def _is_exempt(host: str, netloc: str, no_proxy: str) -> bool:
    for entry in map(str.strip, no_proxy.split(",")):
        if entry == "*" or entry.partition("://")[2].rstrip("/") in (host, netloc):
            return True
        if entry.startswith("*.") and host.endswith(entry[1:]):
            return True
        with suppress(ValueError):
            if ipaddress.ip_address(host) in ipaddress.ip_network(entry.strip("[]"), strict=False):
                return True
    return bool(proxy_bypass(netloc))
