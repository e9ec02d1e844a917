"""Choosing the proxy and the certificates for an address.

The HTTP libraries set up every proxy in the environment, and fail on one that they can't read even
if it would never be used. Given a transport from `make_transport`, they skip that step.
"""

import importlib
import ipaddress
import os
import ssl
import threading
from contextlib import suppress
from functools import cache
from typing import Any
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

from graph_nerve.core.errors import SetupError

_environment = threading.RLock()


def proxy_for(url: str) -> str | None:
    try:
        address = urlsplit(url)
    except ValueError:
        return None  # The request will say what is wrong with the address.
    with _environment:
        host = address.hostname or ""
        proxies = getproxies()
        proxy = proxies.get(address.scheme) or proxies.get("all")
        if (
            not proxy
            or _is_loopback(host)
            or _is_exempt(host, address.netloc, proxies.get("no", ""))
        ):
            return None
    return proxy.replace("socks://", "socks5://") if "://" in proxy else f"http://{proxy}"


def make_transport(kind: Any, url: str) -> Any:
    """Builds a transport with `url`'s proxy. `kind` is from httpx or httpx2, as SDKs differ."""
    # Given None, the libraries load the certificates only if a redirect leads to https.
    certificates = None
    if url.lower().startswith("https:"):
        certificates = _certificates(os.getenv("SSL_CERT_FILE"), os.getenv("SSL_CERT_DIR"))
    try:
        return kind(proxy=proxy_for(url), verify=certificates)
    except Exception:
        raise SetupError(
            "the proxy in HTTPS_PROXY, HTTP_PROXY or ALL_PROXY can't be used: write it as "
            "http://host:port or socks5://host:port, or name the server in NO_PROXY"
        ) from None


@cache
def _certificates(file: str | None, folder: str | None) -> ssl.SSLContext:
    """Loads the trusted certificates once for each setting, as that takes longer than a request."""
    import httpx2

    try:
        return httpx2.create_ssl_context()
    except OSError as error:
        raise SetupError(
            f"the certificates in {file or folder or 'the system'} can't be read "
            f"({error.strerror}): set SSL_CERT_FILE to a PEM file, or unset it"
        ) from None


def import_despite_proxy(module: str) -> None:
    """Imports a library that builds an HTTP client, which we never use, as it is imported."""
    with suppress(ValueError):
        importlib.import_module(module)
        return
    with _environment:  # Only for a moment, as the first try has loaded the library's parts.
        before = os.environ.get("no_proxy")
        os.environ["no_proxy"] = "*"
        try:
            importlib.import_module(module)
        finally:
            if before is None:
                del os.environ["no_proxy"]
            else:
                os.environ["no_proxy"] = before


def _is_loopback(host: str) -> bool:
    """Checks for an address of this machine, which a proxy would take for its own."""
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host.rstrip(".").rpartition(".")[2] == "localhost"
    return address.is_loopback or address.is_unspecified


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
