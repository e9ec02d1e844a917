"""Splitting a Jinja template into its parts, and turning its names into a tasklet's variables."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from jinja2 import Environment, TemplateSyntaxError, nodes

from graph_nerve.core.errors import TaskletError
from graph_nerve.importer.source import Source, mapping_in, read_text
from graph_nerve.spec.document import MAX_BYTES, Place, parse_scalars

_JINJA = Environment(keep_trailing_newline=True)
_MAX_DEPTH = 10
CLOCK = {
    "CURRENT_DATE": "+%F",
    "CURRENT_TIME": "+%T",
    "CURRENT_DATETIME": "'+%F %T'",
    "CURRENT_YEAR": "+%Y",
    "CURRENT_MONTH": "+%m",
    "CURRENT_DAY": "+%d",
    "CURRENT_WEEKDAY": "+%A",
    "CURRENT_TIMESTAMP": "+%s",
    "TIMEZONE": "+%Z",
}
"""The built-ins that tell the time, each with its format for `date`."""
_RENAMED = {"WORKING_DIR": "PWD", "HOME": "HOME", "USERNAME": "USER"}
_OTHER_BUILTINS = re.compile(
    r"PLATFORM|(OS|PYTHON)_VERSION|ARCHITECTURE|PROCESS_ID|HOSTNAME|(LOCAL|PUBLIC)_IP|CLIPBOARD"
    r"|RANDOM_(INT|HEX|FLOAT|STRING)"
)
_KEY_LIKE = re.compile(r"[A-Z0-9_]*(KEY|TOKEN|SECRET|PASSWORD)")


@dataclass(frozen=True)
class Tag:
    """A tag as it was written. One that is of no subclass has no equivalent."""

    text: str
    place: Place


@dataclass(frozen=True)
class Variable(Tag):
    """`{{ name }}`, with a default or one filter at most."""

    name: str
    default: str | None = None
    filter: str | None = None


@dataclass(frozen=True)
class Include(Tag):
    """`{% include %}` of a file that has no tags of its own."""

    name: str
    content: str


Part = str | Tag


def split_template(source: Source, text: str, place: Place) -> list[Part]:
    """Returns the parts of a template that starts at `place`. No two texts are neighbours."""
    parts: list[Part] = []
    size = 0
    for part in _parts(source, text, place, source.text, 0):
        # Each part counts for something, so that empty includes can't multiply without end.
        size += 100 + len(part if isinstance(part, str) else getattr(part, "content", ""))
        if size > 2 * MAX_BYTES:
            raise TaskletError(f"{place}: the template grows too large: include less")
        if isinstance(part, str) and parts and isinstance(parts[-1], str):
            parts[-1] += part
        elif part:
            parts.append(part)
    return parts


def _parts(source: Source, text: str, place: Place, file_text: str, depth: int) -> Iterator[Part]:
    try:
        tokens = list(_JINJA.lex(text))
    except TemplateSyntaxError as error:
        raise TaskletError(f"{place}: not a valid template ({error.message}): mend it") from None
    # YAML may have folded the lines, so each tag is looked for in the file.
    position = sum(len(line) + 1 for line in file_text.split("\n")[: place.line - 1])
    tag = ""
    for _, kind, value in tokens:
        if kind == "data":
            yield value
        elif not kind.startswith(("comment", "raw")):
            tag += value
        if kind in ("variable_end", "block_end"):
            tag = tag.strip()
            start = tag.partition("\n")[0]
            found = file_text.find(start, position)
            if found >= 0:
                place = replace(place, line=file_text.count("\n", 0, found) + 1)
                position = found + len(start)
            yield from _read_tag(source, Tag(tag, place), depth)
            tag = ""
    if tag:
        raise TaskletError(f"{place}: a tag of the template is not closed: close it")


def _read_tag(source: Source, tag: Tag, depth: int) -> Iterator[Part]:
    try:
        [node] = _JINJA.parse(tag.text).body
    except (TemplateSyntaxError, RecursionError):  # Such as `{% if %}`, which is half of a pair.
        yield tag
        return
    match node:
        case nodes.Output(nodes=[nodes.Const(value=value)]):
            yield str(value)
        case nodes.Output(nodes=[nodes.Name(name=name)]) if name.isascii():
            yield Variable(tag.text, tag.place, name)
        case nodes.Output(nodes=[nodes.Filter(node=nodes.Name(name=name), kwargs=[]) as used]):
            match used.name, used.args:
                case "default" | "d", [nodes.Const(value=value)] if name.isascii():
                    yield Variable(tag.text, tag.place, name, default=str(value))
                case _, [] if name.isascii():
                    yield Variable(tag.text, tag.place, name, filter=used.name)
                case _:
                    yield tag
        case nodes.Include(template=nodes.Const(value=str(name))) if file := source.beside(name):
            yield from _include(source, tag, name, file, depth)
        case _:
            yield tag


def _include(source: Source, tag: Tag, name: str, file: Path, depth: int) -> Iterator[Part]:
    if depth >= _MAX_DEPTH:
        raise TaskletError(f"{tag.place}: includes nest too deep: does {name} include itself?")
    text = read_text(file)
    if any(opening in text for opening in ("{{", "{%", "{#")):
        yield from _parts(source, text.removesuffix("\n"), Place(str(file)), text, depth + 1)
    else:
        yield Include(tag.text, tag.place, name, text.removesuffix("\n"))


def escape(text: str) -> str:
    return text.replace("$", "$$")


def runs_on(following: Part | None) -> bool:
    """Checks whether `following` would be read as more of a `$NAME` before it."""
    return isinstance(following, str) and bool(re.match(r"-*\w|\|\|", following, re.ASCII))


@dataclass
class Variables:
    """The variables of one agent, gathered while its parts are converted."""

    source: Source
    provided: set[str]
    """The names that actions set: the agent's own, or those of an earlier actor."""
    inputs: dict[str, dict[str, Any]] = field(default_factory=dict)
    secrets: dict[str, None] = field(default_factory=dict)

    def __post_init__(self) -> None:
        defaults = mapping_in(self.source.data, "defaults")
        for name, value in defaults.items():
            if isinstance(value, list | dict):
                kind = "array" if isinstance(value, list) else "object"
                self.inputs[name] = {"type": kind, "default": parse_scalars(value)}
            else:
                self.inputs[name] = {"default": self.source.disarm(value or "", defaults.place)}

    def use(self, variable: Variable) -> str:
        """Declares the variable, and returns how a tasklet writes it."""
        name = variable.name
        if name in _RENAMED:
            return f"${_RENAMED[name]}"
        if name in CLOCK or _OTHER_BUILTINS.fullmatch(name):
            self.source.todo(variable.place, f"{name} is not built in: give it with -D {name}=...")
        if variable.default is not None:
            default = self.source.disarm(variable.default, variable.place)
            kept = self.inputs.setdefault(name, {}).setdefault("default", default)
            if kept != default:
                self.source.changed(variable.place, f"{name} has one default, '{kept}'")
        elif _KEY_LIKE.fullmatch(name) and name not in {*self.inputs, *self.provided}:
            self.secrets[name] = None
        elif name not in self.provided:
            self.inputs.setdefault(name, {"type": "string"})
        return f"${name}"
