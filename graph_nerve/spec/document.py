"""Parsing YAML, with limits on size and depth, into mappings and lists that know their lines.

Scalars stay text, so that `no`, `010` and `1.10` reach a command as they were written.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from graph_nerve.core.errors import TaskletError
from graph_nerve.machine.paths import read_start

MAX_BYTES = 1_000_000
MAX_DEPTH = 50
MAX_EXPANDED = 2 * MAX_BYTES
_NODE_COST = 20
_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


@dataclass(frozen=True)
class Place:
    """A file and a line."""

    file: str
    line: int = 1

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


class Mapping(dict[str, Any]):
    """A YAML mapping that knows the line of each key."""

    place: Place
    places: dict[str, Place]


class Items(list[Any]):
    """A YAML list that knows the line of each item."""

    places: list[Place]


class Bare(str):
    """A scalar written without quotes, which `parse_scalars` may read as a number or a boolean."""


def parse_scalars(value: Any, *, exact: bool = False) -> Any:
    """Returns plain JSON data, with unquoted numbers and booleans converted from text.

    With `exact`, a number that would be spelled otherwise, such as 3.10, stays text.
    """
    if isinstance(value, dict):
        return {str(key): parse_scalars(item, exact=exact) for key, item in value.items()}
    if isinstance(value, list):
        return [parse_scalars(item, exact=exact) for item in value]
    if not isinstance(value, Bare):
        return value
    if value.lower() in ("true", "false"):
        return value.lower() == "true"
    digits = value.removeprefix("-")
    is_number = digits.isascii() and digits.replace(".", "", 1).isdigit() and len(digits) < 20
    has_leading_zero = digits.startswith("0") and digits[1:2].isdigit()
    if not is_number or has_leading_zero:
        return str(value)
    parsed = float(value) if "." in value else int(value)
    return str(value) if exact and str(parsed) != value else parsed


def read_bytes(path: Path) -> bytes:
    try:
        return read_start(path, MAX_BYTES + 1)
    except OSError as error:
        raise TaskletError(f"{path}: can't be read: {error.strerror}") from None


def parse(source: bytes | str, file: str) -> Any:
    if len(source) > MAX_BYTES:
        raise TaskletError(f"{file}:1: is larger than 1 MB: move long texts out of it")
    try:
        _check_size(source, file)
        root = yaml.compose(source, _Loader)
    except yaml.MarkedYAMLError as error:
        raise TaskletError(_explain(error, source, file)) from None
    except yaml.reader.ReaderError as error:
        data = source if isinstance(source, bytes) else source.encode()
        place = Place(file, data.count(b"\n", 0, error.position) + 1)
        raise TaskletError(f"{place}: {error.reason}: save the file as UTF-8 text") from None
    return None if root is None else _build(root, file, 0)


def _explain(error: yaml.MarkedYAMLError, source: bytes | str, file: str) -> str:
    unclosed = "quoted scalar" in (error.context or "") or "flow" in (error.context or "")
    mark = error.context_mark if unclosed else error.problem_mark
    problem = " ".join(filter(None, [error.problem, error.context]))
    lines = (source if isinstance(source, bytes) else source.encode(errors="replace")).splitlines()
    if mark and mark.line < len(lines) and lines[mark.line].lstrip().startswith(b"```"):
        cure = "remove the ``` lines of the Markdown fence"
    elif "nesting depth" in problem:
        cure = f"it is nested more than {MAX_DEPTH} levels deep, so flatten it"
    elif "tab" in problem or "cannot start any token" in problem:
        cure = "indent with spaces, not tabs, and quote text that starts with @, ` or %"
    elif unclosed:
        cure = "close the quote or bracket, or put the text in single quotes"
    else:
        cure = "check the indentation, put a plain space after ':', and quote text that holds ': '"
    return f"{Place(file, mark.line + 1 if mark else 1)}: not valid YAML ({problem}): {cure}"


def _check_size(source: bytes | str, file: str) -> None:
    """Raises if the document, with its aliases expanded, is too large or deep. Builds nothing."""
    size = 0
    anchors: dict[str | None, int] = {}
    opened: list[tuple[str | None, int]] = []
    for event in yaml.parse(source, _Loader):
        if isinstance(event, yaml.AliasEvent):
            size += anchors.get(event.anchor, 0)
        elif isinstance(event, yaml.ScalarEvent):
            anchors[event.anchor] = len(event.value) + _NODE_COST
            size += anchors[event.anchor]
        elif isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, size))
            anchors[event.anchor] = MAX_EXPANDED  # An alias inside its own anchor never ends.
            size += _NODE_COST
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = opened.pop()
            anchors[anchor] = size - start
        place = Place(file, event.start_mark.line + 1 if event.start_mark else 1)
        if size > MAX_EXPANDED:
            raise TaskletError(f"{place}: expands to more than 2 MB: use fewer aliases or values")
        _check_depth(len(opened), place)


def _check_depth(depth: int, place: Place) -> None:
    if depth > MAX_DEPTH:
        raise TaskletError(f"{place}: is nested more than {MAX_DEPTH} levels deep: flatten it")


def _build(node: yaml.Node, file: str, depth: int) -> Any:
    place = _place_of(node, file)
    _check_depth(depth, place)
    if isinstance(node, yaml.ScalarNode):
        if "\0" in node.value:
            raise TaskletError(f"{place}: text can't hold a NUL character: remove the \\0")
        if node.tag.endswith(":null"):
            return None
        return node.value if node.style else Bare(node.value)
    if isinstance(node, yaml.SequenceNode):
        items = Items(_build(item, file, depth + 1) for item in node.value)
        items.places = [_place_of(item, file) for item in node.value]
        return items
    return _build_mapping(node, file, depth)


def _place_of(node: yaml.Node, file: str) -> Place:
    return Place(file, node.start_mark.line + 1)


def _build_mapping(node: yaml.Node, file: str, depth: int) -> Mapping:
    mapping = Mapping()
    mapping.place = _place_of(node, file)
    mapping.places = {}
    merged: list[Any] = []
    for key, child in node.value:
        value = _build(child, file, depth + 1)
        place = _place_of(key, file)
        if not isinstance(key, yaml.ScalarNode):
            raise TaskletError(f"{place}: a key must be text: put the value in quotes")
        if key.tag.endswith(":merge"):
            merged += value if isinstance(value, list) else [value]
        elif key.value in mapping:
            first = mapping.places[key.value].line
            raise TaskletError(f"{place}: '{key.value}' is also on line {first}: keep one")
        else:
            mapping[key.value] = value
            mapping.places[key.value] = place
    for defaults in merged:
        if not isinstance(defaults, Mapping):
            raise TaskletError(f"{mapping.place}: '<<' takes a mapping, such as *defaults")
        for name in defaults:
            mapping.setdefault(name, defaults[name])
            mapping.places.setdefault(name, defaults.places[name])
    return mapping
