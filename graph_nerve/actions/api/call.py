"""An action that is declared with `http`."""

import base64
from dataclasses import dataclass, replace

import httpx2

from graph_nerve.actions.action import Args, CallContext
from graph_nerve.actions.api.delivery import Request, deliver
from graph_nerve.actions.api.values import ABSENT, Values, encode_fields, require_operators_host
from graph_nerve.actions.http_client import Reply, describe_reply, require_network
from graph_nerve.core.outcome import Outcome, Refusal
from graph_nerve.core.text import as_text, make_encodable
from graph_nerve.spec.action import ActionSpec
from graph_nerve.spec.http import HttpRequest
from graph_nerve.spec.references import find_references

_SHOWN_HEADERS = ("content-type", "link", "location", "retry-after")


@dataclass(frozen=True)
class ApiCall:
    """The handler of an action that has `http`."""

    spec: ActionSpec
    http: HttpRequest
    has_operators_host: bool
    """False if an untrusted value has reached the host through a package's setting."""

    def preview(self, args: Args, context: CallContext) -> str:
        """Shows the request, with only those headers that the run may have changed."""
        request = self._build(args, context)
        given = context.variables.as_given().disarm()
        lines = [f"{request.method} {request.url}"]
        for name, template in self.http.headers.items():
            is_changed = any(
                use.argument or context.variables.get(use.name) != given.get(use.name)
                for use in find_references(template)
            )
            if is_changed and name.lower() in request.headers:
                lines.append(f"{name}: {request.headers[name.lower()]}")
        if request.body:
            lines.append(request.body)
        return str(context.mask("\n".join(lines)))

    def __call__(self, args: Args, context: CallContext) -> Outcome:
        request = self._build(args, context)

        def stay_on_origin(url: httpx2.URL) -> None:
            if (url.scheme, url.netloc) != (request.url.scheme, request.url.netloc):
                raise Refusal(f"It redirects to another server, which was not asked: {url}")

        return deliver(request, stay_on_origin, self._read, context)

    def _build(self, args: Args, context: CallContext) -> Request:
        require_network(context)
        require_operators_host(self.http.origin, context.variables)
        if not self.has_operators_host:
            raise Refusal("Not sent: only the user may set the variable that chooses the host.")
        blank = {name for name, argument in self.spec.args.items() if argument.default == ""}
        given = {name: value for name, value in args.items() if value != "" or name not in blank}
        values = Values(given, context)
        headers = values.headers(self.http.headers)
        body = values.data(self.http.body)
        if body is None or body is ABSENT:
            return Request(self.http.method, self._url(values), headers, None)
        if isinstance(body, dict) and "x-www-form-urlencoded" in self.http.content_type:
            body = encode_fields(body)
        usual_type = "text/plain; charset=utf-8" if isinstance(body, str) else "application/json"
        headers.setdefault("content-type", usual_type)
        return Request(self.http.method, self._url(values), headers, make_encodable(as_text(body)))

    def _url(self, values: Values) -> httpx2.URL:
        rest = self.http.url.removeprefix(self.http.origin).partition("#")[0]
        path, _, query = rest.partition("?")
        base, _, base_query = values.text(self.http.origin).strip().partition("?")
        if path:
            base = base.rstrip("/") + values.path(path)
        queries = base_query, values.query(query), encode_fields(values.data(self.http.query))
        if any(queries):
            base += "?" + "&".join(filter(None, queries))
        try:
            url = httpx2.URL(base)
        except httpx2.InvalidURL as error:
            raise Refusal(f"Not sent, as the address is not valid: {error}") from None
        if url.scheme not in ("http", "https") or not url.host:
            raise Refusal(f"Not sent: {self.http.origin} must start with https:// or http://.")
        return url

    def _read(self, reply: Reply, context: CallContext) -> Outcome:
        if self.spec.returns_picture and not reply.is_error:
            return Outcome(content=reply.status_line, value=base64.b64encode(reply.data).decode())
        shown = [pair for pair in reply.headers.multi_items() if pair[0] in _SHOWN_HEADERS]
        headers = httpx2.Headers(shown, encoding="utf-8")
        return describe_reply(replace(reply, headers=headers), context)
