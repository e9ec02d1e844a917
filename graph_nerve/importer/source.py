"""Reading a Nerve 1.x file, and noting by line what can't be carried over."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal, NamedTuple

import yaml

from graph_nerve.core.errors import TaskletError
from graph_nerve.core.text import decode_text
from graph_nerve.spec import document
from graph_nerve.spec.document import Items, Mapping, Place

_FILE_NAMES = ("workflow.yml", "task.yml", "agent.yml")
_COMMENT = re.compile("#.*")


class Gap(NamedTuple):
    """A difference from the source. A `todo` needs a person, and what has `changed` still works."""

    level: Literal["todo", "changed"]
    place: Place
    text: str

    def __str__(self) -> str:
        line = " ".join(f"{self.level}: {self.place}: {self.text}".split())
        return "".join(filter(str.isprintable, line))


class Unconvertible(Exception):
    """A part has no equivalent. Whoever catches it leaves the part out, and notes a `todo`."""


def find_file(path: Path) -> Path | None:
    files = (path, *(path / name for name in _FILE_NAMES), Path(f"{path}.yml"))
    for file in files:
        if file.is_file():
            return file
    return None


def read_text(file: Path) -> str:
    data = document.read_bytes(file)
    if len(data) > document.MAX_BYTES:
        raise TaskletError(f"{file}:1: is larger than 1 MB: move long texts out of it")
    try:
        return decode_text(data).replace("\r\n", "\n")
    except ValueError:
        raise TaskletError(f"{file}:1: can't be read as text: save it as UTF-8") from None


@dataclass
class Source:
    """One YAML file of Nerve 1.x, and the gaps found in it and in the files that it names."""

    file: Path
    gaps: list[Gap] = field(default_factory=list)
    needed: set[Path] = field(default_factory=set)
    """The files beside it that the converted tasklet uses."""
    rewritten: dict[Path, str] = field(default_factory=dict)
    """The new text of those that had to change."""
    has_lost_tool: bool = False

    @cached_property
    def text(self) -> str:
        return read_text(self.file)

    @cached_property
    def data(self) -> Mapping:
        data = document.parse(self.text, str(self.file))
        if not isinstance(data, Mapping):
            raise TaskletError(f"{self.file}:1: an agent is a mapping, with 'agent' or 'task'")
        if "system_prompt" in data or "tasks" in data:
            raise TaskletError(f"{self.file}:1: this needs no import: run it as it is")
        return data

    def todo(self, place: Place, text: str) -> None:
        self.gaps.append(Gap("todo", place, text))

    def lose_tool(self, place: Place, text: str) -> None:
        self.has_lost_tool = True
        self.todo(place, text)

    def changed(self, place: Place, text: str) -> None:
        self.gaps.append(Gap("changed", place, text))

    def beside(self, name: str) -> Path | None:
        """Returns the file that `name` means, if it is inside the agent's folder."""
        folder = self.file.parent.resolve()
        file = self.file.parent / name
        is_inside = ".." not in Path(name).parts and not Path(name).is_absolute()
        try:
            is_inside = is_inside and file.is_file() and file.resolve() == folder / name
        except (OSError, ValueError):
            return None
        return file if is_inside else None

    def note_unknown(self, section: Mapping, known: Collection[str]) -> None:
        for key in section:
            if key not in known:
                self.todo(section.places[key], f"'{key}' is left out: 1.x has no such key here")

    def note_comments(self) -> None:
        lines = []
        # The scanner skips comments, so they are what lies between its tokens.
        for token, following in pairwise(yaml.scan(self.text)):
            start, end = token.end_mark.index, following.start_mark.index
            for comment in _COMMENT.finditer(self.text, start, end):
                lines.append(self.text.count("\n", 0, comment.start()) + 1)
        if lines:
            listed = ", ".join(map(str, lines))
            self.changed(Place(str(self.file), lines[0]), f"comments are not copied: {listed}")

    def plain(self, section: Mapping, key: str) -> str:
        """Returns the text under `key`, for a key in which graph-nerve fills no variable."""
        return self.disarm(text_in(section, key), place_in(section, key)).strip()

    def disarm(self, text: str, place: Place) -> str:
        """Breaks up what is plain text in 1.x, but would read a file or a URL in a tasklet."""
        text, count = re.subn(r"\$(?=(file|https?)://)", "$ ", text)
        if count:
            self.changed(place, "a space follows the $ before an address, or it would be included")
        return text


def place_in(section: Mapping, key: str) -> Place:
    return section.places.get(key, section.place)


def _typed(section: Mapping, key: str, kind: type, wanted: str) -> Any:
    value = section.get(key)
    if value is not None and not isinstance(value, kind):
        raise TaskletError(f"{section.places[key]}: '{key}' must be {wanted}")
    return value


def text_in(section: Mapping, key: str) -> str:
    return str(_typed(section, key, str, "text: put it in quotes") or "")


def flag_in(section: Mapping, key: str) -> bool:
    return text_in(section, key).lower() in ("true", "yes", "on", "1")


def mapping_in(section: Mapping, key: str) -> Mapping:
    found: Mapping = _typed(section, key, Mapping, "a mapping, with 'name: value' lines")
    if found is None:
        found = Mapping()
        found.place = place_in(section, key)
        found.places = {}
    return found


def items_in(section: Mapping, key: str, kind: type) -> list[tuple[Any, Place]]:
    """Returns the items of a list, each with its place."""
    wanted = f"a list of {'texts' if kind is str else 'mappings'}"
    items = _typed(section, key, Items, wanted)
    pairs = list(zip(items, items.places, strict=True)) if items else []
    for item, place in pairs:
        if not isinstance(item, kind):
            raise TaskletError(f"{place}: '{key}' must be {wanted}")
    return pairs
