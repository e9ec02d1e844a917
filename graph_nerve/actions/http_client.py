"""The HTTP client of every action: proxies, redirects, limits, and a response's body as text."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import PurePosixPath

import httpx2

from graph_nerve.actions.action import CallContext
from graph_nerve.core.errors import SetupError, UnreadableFile
from graph_nerve.core.outcome import Outcome, Refusal, failure
from graph_nerve.core.values import REST_NOT_READ
from graph_nerve.documents import convert
from graph_nerve.documents.encoding import WEB_PAGES, declared, decode_with_note, marked
from graph_nerve.machine.network import make_transport

MAX_DOWNLOAD = 50_000_000
"""The most bytes of a body that are read, counted after it is decompressed."""
MAX_REDIRECTS = 10
_SUFFIXES = {
    "text/html": ".html",
    "application/xhtml+xml": ".html",
    "application/pdf": ".pdf",
    "message/rfc822": ".eml",
    "application/vnd.openxmlformats-officedocument.wordprocessingml.document": ".docx",
    "application/vnd.openxmlformats-officedocument.presentationml.presentation": ".pptx",
    "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet": ".xlsx",
}
_VAGUE_TYPES = ("", "application/octet-stream", "binary/octet-stream", "application/zip")

Guard = Callable[[httpx2.URL], list[str] | None]
"""Sees each address before it is requested, redirects included, and may raise `Refusal`.

If it returns IP addresses, the connection is made to one of those, with no second look-up.
"""


class RequestFailed(Exception):
    """No whole response came. `outcome` tells the model why."""

    def __init__(self, outcome: Outcome) -> None:
        super().__init__(outcome.content)
        self.outcome = outcome


@dataclass(frozen=True)
class Reply:
    """A response that has been read. `url` is its address after any redirects."""

    url: httpx2.URL
    status: int
    reason: str
    headers: httpx2.Headers
    charset: str | None
    data: bytes
    is_cut: bool

    @property
    def is_error(self) -> bool:
        return self.status >= 400

    @property
    def status_line(self) -> str:
        return f"HTTP {self.status} {self.reason}".strip()


def require_network(context: CallContext) -> None:
    sandbox = context.workspace.sandbox
    if sandbox and not sandbox.network:
        raise Refusal("The sandbox allows no network.")


def send(
    method: str,
    url: httpx2.URL | str,
    context: CallContext,
    guard: Guard,
    *,
    headers: Mapping[str, str] | None = None,
    content: str | bytes | None = None,
    follow_redirects: bool = True,
) -> Reply:
    """Sends a request once, within the call's time limit. Raises `Refusal` or `RequestFailed`.

    The headers go with every redirect that `guard` allows.
    """
    require_network(context)
    deadline = time.monotonic() + context.timeout

    def exchange() -> Reply:
        with httpx2.Client(timeout=context.timeout, transport=_Route(guard)) as client:
            request = client.build_request(method, url, content=content, headers=headers)
            for _ in range(MAX_REDIRECTS + 1):
                _check_time(deadline, context)
                response = client.send(request, stream=True)
                if response.next_request is None or not follow_redirects:
                    return _read(response, deadline, context)
                response.close()
                request = response.next_request
        raise RequestFailed(failure(f"Gave up after {MAX_REDIRECTS} redirects."))

    try:
        return context.stop.run_with_timeout(context.timeout, exchange)
    except (TimeoutError, httpx2.TimeoutException) as error:
        message = f"No whole response came within {context.timeout:g} s."
        raise RequestFailed(failure(message, "timeout")) from error
    except (httpx2.HTTPError, httpx2.InvalidURL, UnicodeError) as error:
        message = f"The request failed: {error}"
        if "CERTIFICATE_VERIFY_FAILED" in message:
            message += "\nTo trust a certificate of their own, the user names it in SSL_CERT_FILE."
        raise RequestFailed(failure(message)) from error


def read_body(reply: Reply, context: CallContext, *, menus: bool = True) -> str:
    """Returns the body as text, by the readers of `read_file`. Raises `UnreadableFile`."""
    if not reply.data:
        return ""
    name = _file_name(reply)
    try:
        text = _convert(reply, name, context, menus)
    except SetupError as error:  # A reader is not installed. Other addresses can still be read.
        raise UnreadableFile(str(error)) from None
    data = text.encode()
    if reply.is_cut or len(data) > context.output_bytes:
        return (data[: context.output_bytes] + REST_NOT_READ).decode(errors="ignore")
    return text


def describe_reply(reply: Reply, context: CallContext) -> Outcome:
    """Shows the status, the headers and the body. The body alone is the outcome's value."""
    try:
        body = read_body(reply, context)
    except UnreadableFile as error:  # The request has had its effect, so this is no failure.
        body = f"[the body of {len(reply.data)} bytes was not read: {error}]"
    headers = "".join(f"{name}: {value}\n" for name, value in reply.headers.multi_items())
    content = f"{reply.status_line}\n{headers}\n{body}"
    return failure(content) if reply.is_error else Outcome(content=content, value=body)


class _Route(httpx2.BaseTransport):
    """Puts each request to the guard, and sends it through the proxy for its own address."""

    def __init__(self, guard: Guard) -> None:
        self._guard = guard
        self._transports: list[httpx2.BaseTransport] = []

    def handle_request(self, request: httpx2.Request) -> httpx2.Response:
        addresses = self._guard(request.url)
        transport: httpx2.BaseTransport = make_transport(httpx2.HTTPTransport, str(request.url))
        self._transports.append(transport)
        if not addresses:
            return transport.handle_request(request)
        for address in addresses[:-1]:
            try:
                return transport.handle_request(_pin(request, address))
            except httpx2.ConnectError:
                continue  # Nothing was sent, and the host has another address.
        return transport.handle_request(_pin(request, addresses[-1]))

    def close(self) -> None:
        for transport in self._transports:
            transport.close()


def _pin(request: httpx2.Request, address: str) -> httpx2.Request:
    """Aims a request at an IP address. Its Host header and its certificate check keep the name."""
    return httpx2.Request(
        request.method,
        request.url.copy_with(host=address),
        headers=request.headers,
        stream=request.stream,
        extensions={**request.extensions, "sni_hostname": request.url.raw_host.decode()},
    )


def _check_time(deadline: float, context: CallContext) -> None:
    """Ends the request's thread once its caller has stopped waiting."""
    context.stop.check()
    if time.monotonic() > deadline:
        raise TimeoutError


def _read(response: httpx2.Response, deadline: float, context: CallContext) -> Reply:
    data = bytearray()
    for chunk in response.iter_bytes():  # It decompresses a megabyte at a time.
        _check_time(deadline, context)
        data += chunk
        if len(data) > MAX_DOWNLOAD:
            break
    return Reply(
        url=response.url,
        status=response.status_code,
        reason=response.reason_phrase,
        headers=response.headers,
        charset=response.charset_encoding,
        data=bytes(data),
        is_cut=len(data) > MAX_DOWNLOAD,
    )


def _file_name(reply: Reply) -> str:
    """Names the body for the readers, by its type or, where that says nothing, by its address."""
    media_type = reply.headers.get("content-type", "").partition(";")[0].strip().lower()
    if media_type not in _VAGUE_TYPES:
        return "body" + _SUFFIXES.get(media_type, ".txt")
    suffix = PurePosixPath(reply.url.path).suffix.lower()
    if suffix in (*convert.DOCUMENTS, *WEB_PAGES):
        return f"body{suffix}"
    return "body"


def _convert(reply: Reply, name: str, context: CallContext, menus: bool) -> str:
    data = reply.data
    is_page = convert.suffix_of(name) in WEB_PAGES and not data.startswith(convert.PDF)
    if convert.is_converted(name, data):
        if reply.is_cut:
            raise UnreadableFile(f"it is over {MAX_DOWNLOAD // 10**6} MB")
        if not is_page:
            return convert.extract_text(data, name, context.stop, context.timeout)
    encoding = marked(data) or reply.charset or declared(data, name)
    if b"\0" in data[:8000] and not (encoding or "").lower().startswith(("utf-16", "utf-32")):
        raise UnreadableFile(f"it is binary ({reply.headers.get('content-type', 'of no type')})")
    text, note = decode_with_note(data, encoding)
    if is_page:
        address = str(reply.url.copy_with(userinfo=b""))
        text = convert.extract_page(text, address, menus, context.stop, context.timeout)
    return f"{text}\n{note}" if note else text
