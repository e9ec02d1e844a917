"""An Office file as a zip archive: its parts, their XML as a stream, and the links between them."""

import posixpath
from collections.abc import Iterator
from typing import IO, Any, NamedTuple
from urllib.parse import unquote
from xml.etree.ElementTree import Element, XMLPullParser
from zipfile import ZipFile

from graph_nerve.core.errors import UnreadableFile

COMPOUND = b"\xd0\xcf\x11\xe0"
"""The first bytes of the old Office formats, and of encrypted new ones."""
BLOCK = 1 << 16
_MAX_ELEMENT = 30_000_000


class Link(NamedTuple):
    """A reference from one part to another part, or to a web address."""

    kind: str
    """Such as `header`, `comments` or `hyperlink`."""
    target: str
    """What it refers to, as it is written."""
    part: str
    """The target as a path from the archive's root."""


class Archive:
    """The parts of an Office file. As in Office, their names match in any case."""

    def __init__(self, file: ZipFile) -> None:
        self._file = file
        self._names = {_normalise(name): name for name in file.namelist()}

    def open(self, part: str) -> IO[bytes]:
        """Raises `KeyError` if there is no such part."""
        return self._file.open(self._names.get(_normalise(part), part))

    def links(self, part: str) -> dict[str, Link]:
        """Returns a part's links by their ids. The empty name stands for the archive itself."""
        folder, name = posixpath.split(part)
        listing = posixpath.join(folder, "_rels", f"{name}.rels")
        links = {}
        for element in self.elements(listing, "Relationship"):
            kind = posixpath.basename(element.get("Type", ""))
            target = element.get("Target", "")
            path = posixpath.normpath(posixpath.join("/", folder, target)).lstrip("/")
            links[element.get("Id", "")] = Link(kind, target, path)
        return links

    def elements(self, part: str | None, *tags: str) -> Iterator[Element]:
        """Yields each whole element with one of `tags`, without namespaces, and keeps none.

        A missing part has no elements.
        """
        if part is None or _normalise(part) not in self._names:
            return
        parser: Any = XMLPullParser(["start", "end"])
        parents: list[Element] = []
        depth = 0  # How far the parser is inside a wanted element.
        bytes_held = 0
        with self.open(part) as file:
            while block := file.read(BLOCK):
                bytes_held += len(block)
                if bytes_held > _MAX_ELEMENT:
                    raise UnreadableFile(f"{part} holds an item of over 30 MB: save it as CSV")
                parser.feed(block)
                for event, element in parser.read_events():
                    if event == "start":
                        element.tag = element.tag.rpartition("}")[2]
                        if depth or element.tag in tags:
                            depth += 1
                        parents.append(element)
                        continue
                    parents.pop()
                    if depth == 1:
                        yield element
                    if depth:
                        depth -= 1
                    if not depth and parents:
                        parents[-1].remove(element)
                        bytes_held = 0
        parser.close()


def _normalise(name: str) -> str:
    return unquote(name).lower()
