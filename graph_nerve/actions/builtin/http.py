"""Requests that stay on `HTTP_TARGET`."""

import json
import posixpath
import re
from collections.abc import Mapping

import httpx2

from graph_nerve.actions.action import Action, Args, CallContext, builtin
from graph_nerve.actions.api.delivery import Request, deliver
from graph_nerve.actions.api.values import Values, header_value, require_operators_host
from graph_nerve.actions.arguments import text
from graph_nerve.actions.http_client import describe_reply
from graph_nerve.core.changes import SetVariable
from graph_nerve.core.outcome import Outcome, Refusal, failure
from graph_nerve.core.text import as_text
from graph_nerve.core.variables import Variables
from graph_nerve.spec.http import CLIENTS_HEADERS, SAFE_METHODS
from graph_nerve.spec.namespaces import HTTP_TARGET
from graph_nerve.spec.references import look_up

_HEADERS = "http.headers"


def http_request(
    own_headers: Mapping[str, str], variables: Variables, *, has_operators_host: bool
) -> Action:
    """Makes the action for a tasklet with these `http_headers`, and this target."""

    def find_target(context: CallContext) -> str:
        context = context.with_variables(settings=variables.settings)
        require_operators_host(f"${HTTP_TARGET}", context.variables)
        if not has_operators_host:  # An untrusted value has reached it through a package's setting.
            raise Refusal(f"Not sent: only the user may set ${HTTP_TARGET}.")
        named = look_up(HTTP_TARGET, context.variables)
        if not named:
            raise Refusal(f"Not sent: there is no target. The user sets ${HTTP_TARGET} with -D.")
        return named

    def preview(args: Args, context: CallContext) -> str:
        headers = "".join(f"\n{name}: {value}" for name, value in _headers(context).items())
        return f"http_request {as_text(args)}\nto {find_target(context)}{headers}"

    @builtin(
        "path",
        method=text("GET, POST, PUT, PATCH, DELETE, ...") | {"pattern": "^[A-Za-z]+$"},
        body=text() | {"default": ""},
        path=text("The path and query, such as /items?page=2") | {"default": "/"},
        idempotent=lambda args: args["method"].upper() in SAFE_METHODS,
        preview=preview,
    )
    def http_request(args: Args, context: CallContext) -> Outcome:
        """Send an HTTP request to the target server."""
        try:
            return _exchange(args, find_target(context), own_headers, context)
        except httpx2.InvalidURL as error:
            return failure(f"The request failed: {error}")

    target = look_up(HTTP_TARGET, variables)
    if target:
        without_login = re.sub(r"[^/]*@", "", target, count=1)
        http_request.description += f" Paths are appended to {without_login}"
    return http_request


@builtin("value", name=text() | {"pattern": "^[A-Za-z0-9_-]+$"}, value=text(), affects="state")
def http_set_header(args: Args, context: CallContext) -> Outcome:
    """Set a header for all later HTTP requests."""
    name = args["name"].lower()
    if name in CLIENTS_HEADERS:
        raise Refusal(f"The {name} header can't be set.")
    return _set_headers(_headers(context) | {name: header_value(name, args["value"])})


@builtin(affects="state")
def http_clear_headers(args: Args, context: CallContext) -> Outcome:
    """Remove all the headers that you set."""
    return _set_headers({})


def _headers(context: CallContext) -> dict[str, str]:
    return dict(json.loads(context.variables.get(_HEADERS, "{}")))


def _set_headers(headers: dict[str, str]) -> Outcome:
    change = SetVariable(name=_HEADERS, value=json.dumps(headers))
    return Outcome(content=f"Headers: {', '.join(headers) or 'none'}.", changes=[change])


def _exchange(
    args: Args, named: str, own_headers: Mapping[str, str], context: CallContext
) -> Outcome:
    target = httpx2.URL(named if "://" in named else f"http://{named}")
    path = args.get("path", "/").strip()
    body = args.get("body", "")
    is_whole = re.match(r"(\w+:)?//", path)
    url = target.join(path) if is_whole else f"{str(target).rstrip('/')}/{path.lstrip('/')}"
    headers = {}
    if body.lstrip().startswith(("{", "[")):
        headers["content-type"] = "application/json"
    headers |= _headers(context) | Values({}, context).headers(own_headers)

    def stay_on_target(address: httpx2.URL) -> None:
        if not _is_on(target, address):
            raise Refusal(f"{address} is outside the target, so it was not requested.")

    request = Request(args["method"].upper(), httpx2.URL(url), headers, body or None)
    return deliver(request, stay_on_target, describe_reply, context)


def _is_on(target: httpx2.URL, url: httpx2.URL) -> bool:
    """Checks that `url` is on the target's server, and under the target's path."""
    path = posixpath.normpath(url.path.replace("\\", "/")).rstrip("/") + "/"
    same_server = (url.scheme, url.host, url.port) == (target.scheme, target.host, target.port)
    return same_server and path.startswith(target.path.rstrip("/") + "/")
