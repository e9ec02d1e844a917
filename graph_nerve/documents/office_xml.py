"""The XML members of a Word or PowerPoint file, and finding elements in them."""

from functools import cache, cached_property
from typing import Any

from lxml import etree

from graph_nerve.documents.archive import Archive, Link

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
    found = find(node, path)
    if found is None:
        return default
    return next((text for key, text in found.items() if key.rpartition("}")[2] == name), default)


def is_on(node: Node, path: str) -> bool:
    return find(node, path) is not None and value(node, path) not in ("0", "false", "off")


def link_id(node: Node) -> str:
    return next((text for key, text in node.items() if key.endswith("relationships}id")), "")


class Member:
    """A file in the archive. The empty name is the archive itself."""

    def __init__(self, archive: Archive, name: str = "") -> None:
        self._archive = archive
        self._name = name

    @cached_property
    def root(self) -> Node:
        parser = etree.XMLParser(resolve_entities=False, no_network=True, remove_comments=True)
        with self._archive.open(self._name) as file:
            return etree.fromstring(file.read(), parser)

    @cached_property
    def _links(self) -> dict[str, Link]:
        return self._archive.links(self._name)

    def target(self, link: str) -> str:
        """Returns the address of the link with this id, or an empty text if there is none."""
        return self._links[link].target if link in self._links else ""

    def follow(self, link: str) -> "Member":
        """Returns the member that a link leads to. A broken link fails once its `root` is read."""
        return Member(self._archive, self._links[link].part if link in self._links else "")

    def linked(self, kind: str) -> list["Member"]:
        """Returns the members that this one links to as a `header`, as `comments` and so on."""
        links = self._links.values()
        return [Member(self._archive, link.part) for link in links if link.kind == kind]
