"""Printing what may hold a model's or a command's text, so that it can't steer a terminal."""

import json
import sys

from graph_nerve.core.text import make_printable


def print_out(text: str) -> None:
    print(make_printable(text))


def print_err(text: str) -> None:
    print(make_printable(text), file=sys.stderr)


def print_json(value: object) -> None:
    """`value` may hold pydantic models. ASCII only, so no control character gets through."""
    print(json.dumps(value, indent=2, default=lambda model: model.model_dump(mode="json")))
