"""Checking JSON Schema's `format`, which a validator ignores unless it is given a checker."""

import string
from functools import cache, partial
from typing import Any
from urllib.parse import quote

from jsonschema import Draft202012Validator, FormatChecker

EXAMPLES = {
    "date": "2026-12-31",
    "date-time": "2026-12-31T23:59:00+01:00",
    "time": "23:59:00+01:00",
    "duration": "P1DT2H",
    "uri": "https://example.com/a%20b",
}
_STANDARD = Draft202012Validator.FORMAT_CHECKER


@cache
def format_checker(*, for_arguments: bool) -> FormatChecker:
    """Returns a checker of the standard formats, whichever dialect a schema is written in."""
    checker = FormatChecker(formats=())
    for name, (check, _) in _STANDARD.checkers.items():
        checker.checks(name, raises=Exception)(check)
    # jsonschema's package for these two builds a parser at import, which every run would wait for.
    checker.checks("iri")(partial(_is_uri_once_escaped, "uri"))
    checker.checks("iri-reference")(partial(_is_uri_once_escaped, "uri-reference"))
    if for_arguments:
        # Pydantic gives these formats to every `datetime` and `time`, local ones too.
        checker.checks("date-time")(partial(_is_time_with_any_zone, "date-time"))
        checker.checks("time")(partial(_is_time_with_any_zone, "time"))
        del checker.checkers["regex"]  # A server's syntax need not be Python's.
    return checker


def _is_uri_once_escaped(name: str, value: Any) -> bool:
    if not isinstance(value, str):
        return True
    return bool(_STANDARD.conforms(quote(value, safe=string.printable, errors="replace"), name))


def _is_time_with_any_zone(name: str, value: Any) -> bool:
    return any(_STANDARD.conforms(written, name) for written in (value, f"{value}Z"))
