"""The XML members of a Word or PowerPoint file, and finding elements in them."""

import posixpath
import zipfile
from functools import cache, cached_property
from typing import Any
from urllib.parse import unquote

from lxml import etree

Node = Any
"""An element of lxml. Names go without their namespaces, which differ in strict files."""


def tag(node: Node) -> str:
    return str(node.tag).rpartition("}")[2]


def find(node: Node, path: str) -> Node:
    """Returns the first element at a path such as `pPr/numPr`, or None."""
    return None if node is None else node.find(_in_any_namespace(path))


def find_all(node: Node, path: str) -> list[Node]:
    return [] if node is None else list(node.iterfind(_in_any_namespace(path)))


@cache
def _in_any_namespace(path: str) -> str:
    return "/".join(step if step in ("", ".", "*") else f"{{*}}{step}" for step in path.split("/"))


def value(node: Node, path: str = ".", name: str = "val", default: str = "") -> str:
    """Returns an attribute of the element at `path`."""
    if (found := find(node, path)) is None:
        return default
    return next((text for key, text in found.items() if key.rpartition("}")[2] == name), default)


def is_on(node: Node, path: str) -> bool:
    return find(node, path) is not None and value(node, path) not in ("0", "false", "off")


def link_id(node: Node) -> str:
    return next((text for key, text in node.items() if key.endswith("relationships}id")), "")


class Member:
    """A file in the archive. The empty name is the archive itself."""

    def __init__(self, archive: zipfile.ZipFile, name: str = "") -> None:
        self.archive, self.name = archive, name

    @cached_property
    def root(self) -> Node:
        parser = etree.XMLParser(resolve_entities=False, no_network=True, remove_comments=True)
        return etree.fromstring(self.archive.read(self.name), parser)

    @cached_property
    def _links(self) -> dict[str, Node]:
        folder, file = posixpath.split(self.name)
        try:
            links = Member(self.archive, posixpath.join(folder, "_rels", f"{file}.rels")).root
        except KeyError:
            return {}
        return {link.get("Id"): link for link in links}

    def target(self, link: str) -> str:
        return self._links[link].get("Target", "") if link in self._links else ""

    def follow(self, link: str) -> "Member":
        path = posixpath.join("/", posixpath.dirname(self.name), unquote(self.target(link)))
        return Member(self.archive, posixpath.normpath(path).lstrip("/"))

    def linked(self, kind: str) -> list["Member"]:
        """Returns the members that this one links to as a `header`, as `comments` and so on."""
        links = self._links.items()
        return [self.follow(key) for key, one in links if one.get("Type", "").endswith(f"/{kind}")]
