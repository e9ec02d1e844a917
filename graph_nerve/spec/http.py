"""The schema of an action that is an HTTP request."""

import re
from collections.abc import Iterator
from typing import Annotated, Any, ClassVar, Literal

from pydantic import AfterValidator, BeforeValidator

from graph_nerve.spec.document import parse_scalars
from graph_nerve.spec.references import find_references, whole_reference
from graph_nerve.spec.section import Section

SAFE_METHODS = ("GET", "HEAD", "OPTIONS")
CLIENTS_HEADERS = ("host", "content-length", "transfer-encoding")
"""The headers that only the HTTP client sets."""


def _header_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_.-]+", name):
        raise ValueError(f"'{name}' won't do as a header's name: use letters, digits and -")
    if name.lower() in CLIENTS_HEADERS:
        raise ValueError(f"the {name} header can't be set: remove it")
    return name


Headers = dict[Annotated[str, AfterValidator(_header_name)], str]
Method = Annotated[
    Literal["GET", "HEAD", "OPTIONS", "POST", "PUT", "PATCH", "DELETE"],
    BeforeValidator(lambda name: str(name).upper()),
]


class HttpRequest(Section, frozen=True):
    """A request to an API. Its texts may hold `$ATTRIBUTES.name`, `$PAYLOAD` and variables."""

    is_strict: ClassVar[bool] = True

    method: Method = "GET"
    """A GET, HEAD or OPTIONS is retried on 429 and 5xx. Any other is sent once."""
    url: str
    """The address. Only the author or the operator chooses its host."""
    headers: Headers = {}
    """Headers. A secret in one is masked, and never stored."""
    query: dict[str, str] = {}
    """Parameters that are added to the address."""
    body: Annotated[Any, BeforeValidator(lambda body: parse_scalars(body, exact=True))] = None
    """A mapping or a list, which is sent as JSON, or a text."""

    @property
    def origin(self) -> str:
        """The start of `url` that decides the host: all that comes before its path."""
        found = re.match(r"([^/?#]*://)?[^/?#]*", self.url)
        assert found
        return found[0]

    @property
    def content_type(self) -> str:
        headers = {name.lower(): value.lower() for name, value in self.headers.items()}
        return headers.get("content-type", "")

    def templates(self) -> Iterator[tuple[str, str]]:
        """Yields each text that is filled in, with the name under which it is sent."""
        yield "url", self.url
        yield from self.headers.items()
        yield from self.query.items()
        yield from _texts_in("body", self.body)

    def optional_arguments(self) -> set[str]:
        """Returns the arguments that have `||` wherever they stand, in lower case."""
        uses = [use for _, text in self.templates() for use in find_references(text)]
        arguments = {use.argument.lower() for use in uses if use.argument}
        needed = {use.argument.lower() for use in uses if use.argument and use.default is None}
        return arguments - needed

    def find_problems(self) -> Iterator[tuple[str, str]]:
        """Yields each problem with its key."""
        if not re.match(r"https?://[^/]|\$", self.url):
            yield "url", "an address starts with https://, http:// or a $VARIABLE that holds one"
        for use in find_references(self.origin):
            if use.argument:
                cure = "put it after a /, in the path"
                yield "url", f"${use.name} would let the model choose the host: {cure}"
        for use in find_references(self.url):
            if re.search(r"[/$?&]", use.default or ""):
                cure = "give it a default under 'inputs' or 'args'"
                yield "url", f"all that follows ${use.name}|| would be its default: {cure}"
        if self.body is not None and self.method in SAFE_METHODS:
            yield "body", f"a {self.method} has no body: set 'method', or use 'query'"
        if isinstance(self.body, str) and not self.content_type.startswith("text/plain"):
            has_values = any(find_references(self.body))
            if has_values and not whole_reference(self.body):
                cure = "write it as a mapping, or set the header 'Content-Type: text/plain'"
                yield "body", f"a value could change the structure of this text: {cure}"


def _texts_in(name: str, data: Any) -> Iterator[tuple[str, str]]:
    if isinstance(data, str):
        yield name, data
    elif isinstance(data, dict):
        for key, item in data.items():
            yield from _texts_in(key, item)
    elif isinstance(data, list):
        for item in data:
            yield from _texts_in(name, item)
