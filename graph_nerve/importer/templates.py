"""Splitting a Jinja template into text, variables, includes and tags with no equivalent."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from jinja2 import Environment, TemplateSyntaxError, nodes

from graph_nerve.core.errors import TaskletError
from graph_nerve.importer.source import Source, read_text
from graph_nerve.spec.document import MAX_BYTES, Place

_JINJA = Environment(keep_trailing_newline=True)
_MAX_DEPTH = 10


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
        size += 100 + len(part if isinstance(part, str) else getattr(part, "content", ""))
        if size > 2 * MAX_BYTES:
            raise TaskletError(f"{place}: the template grows too large: include less")
        if isinstance(part, str) and parts and isinstance(parts[-1], str):
            parts[-1] += part
        elif part:
            parts.append(part)
    return parts


def _parts(source: Source, text: str, place: Place, whole: str, depth: int) -> Iterator[Part]:
    try:
        tokens = list(_JINJA.lex(text))
    except TemplateSyntaxError as error:
        raise TaskletError(f"{place}: not a valid template ({error.message}): mend it") from None
    # YAML may have folded the lines, so each tag is looked for in the file.
    position = sum(len(line) + 1 for line in whole.split("\n")[: place.line - 1])
    tag = ""
    for _, kind, value in tokens:
        if kind == "data":
            yield value
        elif not kind.startswith(("comment", "raw")):
            tag += value
        if kind in ("variable_end", "block_end"):
            tag, start = tag.strip(), tag.strip().partition("\n")[0]
            if (found := whole.find(start, position)) >= 0:
                place = replace(place, line=whole.count("\n", 0, found) + 1)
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
