"""Sending a request: one that only reads is retried, and any other is sent once."""

import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from email.utils import parsedate_to_datetime

import httpx2

from graph_nerve.actions.action import CallContext
from graph_nerve.actions.http_client import Guard, Reply, RequestFailed, send
from graph_nerve.core.events import Notice
from graph_nerve.core.outcome import Outcome, failure
from graph_nerve.spec.http import SAFE_METHODS

_PAUSES = (0.5, 1, 2)
"""The seconds before each retry, unless the server says how long to wait."""
_NOT_SENT = (
    httpx2.ConnectError,
    httpx2.ConnectTimeout,
    httpx2.ProxyError,
    httpx2.UnsupportedProtocol,
    httpx2.InvalidURL,
)
_IN_DOUBT = (302, 502, 504)  # A redirect may lead to the result or to a login page.
_UNKNOWN = "Its outcome is unknown: check whether it took effect before you repeat it."

Reader = Callable[[Reply, CallContext], Outcome]


@dataclass(frozen=True)
class Request:
    """A request with all its values filled in."""

    method: str
    url: httpx2.URL
    headers: Mapping[str, str]
    body: str | None


def deliver(request: Request, guard: Guard, read: Reader, context: CallContext) -> Outcome:
    """Sends the request, and has `read` turn its reply into an outcome."""
    if request.method in SAFE_METHODS:
        return _send_with_retries(request, guard, read, context)
    return _send_once(request, guard, read, context)


def _send(request: Request, guard: Guard, context: CallContext) -> Reply:
    return send(
        request.method,
        request.url,
        context,
        guard,
        headers=request.headers,
        content=request.body,
        follow_redirects=request.method in SAFE_METHODS,
    )


def _send_once(request: Request, guard: Guard, read: Reader, context: CallContext) -> Outcome:
    try:
        reply = _send(request, guard, context)
    except RequestFailed as error:
        if isinstance(error.__cause__, _NOT_SENT):
            return error.outcome
        return failure(f"{error.outcome.content}\n{_UNKNOWN}", "unknown")
    outcome = read(reply, context)
    if reply.status in _IN_DOUBT:
        return failure(f"{outcome.content}\n{_UNKNOWN}", "unknown")
    if 300 <= reply.status < 400 and reply.status != 303:  # 303 means that it is done.
        return failure(f"{outcome.content}\n[a {request.method} is not sent on after a redirect]")
    return outcome


def _send_with_retries(
    request: Request, guard: Guard, read: Reader, context: CallContext
) -> Outcome:
    deadline = time.monotonic() + context.timeout
    tries = 1
    try:
        reply = _send(request, guard, context)
        for usual_pause in _PAUSES:
            pause = _pause_after(reply, usual_pause)
            time_left = deadline - time.monotonic() - pause
            if (reply.status != 429 and reply.status < 500) or time_left <= 0:
                break
            _announce_retry(request, reply, pause, context)
            context.stop.sleep(pause)
            tries += 1
            reply = _send(request, guard, replace(context, timeout=time_left))
        outcome = read(reply, context)
    except RequestFailed as error:
        outcome = error.outcome
    if tries == 1:
        return outcome
    return outcome.with_fields(content=f"[sent {tries} times]\n{outcome.content}")


def _announce_retry(request: Request, reply: Reply, pause: float, context: CallContext) -> None:
    """Leaves the address out, since a key in it is percent-encoded."""
    if context.scope:
        text = (
            f"{context.call['name']} got {reply.status_line}: "
            f"sending the {request.method} again in {pause:.1f} s"
        )
        context.scope.emit(Notice, context.step, text=text)


def _pause_after(reply: Reply, usual: float) -> float:
    """Reads Retry-After, which is a number of seconds or a date."""
    asked = reply.headers.get("retry-after", "").strip()
    if asked.isdecimal():
        return float(asked)
    with suppress(ValueError):
        return max(parsedate_to_datetime(asked).timestamp() - time.time(), 0)
    return usual
