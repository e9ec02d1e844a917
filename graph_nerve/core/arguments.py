"""Checking the types of what a caller passes to the public functions."""

from collections.abc import Mapping
from typing import Any

from graph_nerve.core.errors import UsageError


def require_type(keyword: str, value: object, kinds: Any, takes: str) -> None:
    """Raises `UsageError` unless the value is of one of `kinds`, which `takes` puts in words."""
    if not isinstance(value, kinds):
        raise UsageError(f"{keyword} takes {takes}, but was given {type(value).__name__}")


def require_names(keyword: str, value: Any) -> None:
    """Raises `UsageError` unless the value is a mapping whose keys are text."""
    example = f'as in {keyword}={{"name": "value"}}'
    require_type(keyword, value, Mapping, f"a mapping, {example}")
    for name in value:
        require_type(keyword, name, str, f"text for each name, {example}")
