"""The headings, bullets and numbers that Word puts before paragraphs, which it doesn't store."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

from graph_nerve.documents.office_xml import Member, Node, find, find_all, value

_ROMAN = "m cm d cd c xc l xl x ix v iv i"
_WORTH = (1000, 900, 500, 400, 100, 90, 50, 40, 10, 9, 5, 4, 1)


class Numbering:
    """Counts a document's paragraphs, which must come in order."""

    def __init__(self, document: Member) -> None:
        self._styles = _index(document, "styles", "style", "styleId")
        self._lists = _index(document, "numbering", "num", "numId")
        self._kinds = _index(document, "numbering", "abstractNum", "abstractNumId")
        self._counts: dict[str, dict[int, int]] = defaultdict(dict)
        self._begun: set[tuple[str, int]] = set()

    def prefix(self, paragraph: Node) -> str:
        """Returns what goes before a paragraph's text, such as `## 2.1 `."""
        styles = list(self._inherited(value(paragraph, "pPr/pStyle")))
        list_id = _list_setting([paragraph, *styles], "numId")
        level = _list_setting([paragraph, *styles], "ilvl")
        label = ""
        if list_id in self._lists and level.isdecimal():
            label = self._label(list_id, int(level))
        style_name = value(styles[0], "name") if styles else ""
        heading = re.fullmatch(r"heading ([1-9])|title", style_name, re.I)
        if heading:
            return f"{'#' * int(heading[1] or 1)} {label.lstrip()}"
        return label

    def _inherited(self, style: str) -> Iterator[Node]:
        seen = set()
        while style in self._styles and style not in seen:
            seen.add(style)
            yield self._styles[style]
            style = value(self._styles[style], "basedOn")

    def _label(self, list_id: str, depth: int) -> str:
        """Counts one more item of a list, and returns its bullet or number."""
        own = self._lists[list_id]
        kind = value(own, "abstractNumId")  # Lists of one kind share their counts.
        found = find_all(self._kinds.get(kind), "lvl") + find_all(own, "lvlOverride/lvl")
        levels = {int(value(level, name="ilvl", default="0")): level for level in found}
        counts = self._counts[kind]

        def start(level: int) -> int:
            return int(value(levels.get(level), "start", default="1"))

        def number(placeholder: re.Match[str]) -> str:
            level = int(placeholder[1]) - 1
            return _spell(counts.get(level, start(level)), value(levels.get(level), "numFmt"))

        counts[depth] = counts.get(depth, start(depth) - 1) + 1
        if (list_id, depth) not in self._begun:
            for override in find_all(own, "lvlOverride"):
                restarts = find(override, "startOverride") is not None
                if restarts and value(override, name="ilvl") == str(depth):
                    counts[depth] = int(value(override, "startOverride"))
            self._begun.add((list_id, depth))
        for deeper in [level for level in counts if level > depth]:
            del counts[deeper]

        if value(levels.get(depth), "numFmt") == "bullet":
            label = "*"
        else:
            label = re.sub(r"%(\d)", number, value(levels.get(depth), "lvlText"))
        return f"{'  ' * min(depth, 8)}{label} " if label else ""


def _list_setting(nodes: list[Node], name: str) -> str:
    """Returns a setting from the first of a paragraph and its styles that has it."""
    for node in nodes:
        setting = value(node, f"pPr/numPr/{name}")
        if setting:
            return setting
    return "0"


def _index(document: Member, kind: str, element: str, key: str) -> dict[str, Node]:
    with suppress(KeyError, SyntaxError):  # Word, too, does without a missing member.
        found = (node for part in document.linked(kind) for node in find_all(part.root, element))
        return {value(node, name=key): node for node in found}
    return {}


def _spell(number: int, form: str) -> str:
    text = ""
    if form.endswith("Letter") and 0 < number < 4000:
        text = chr(ord("a") + (number - 1) % 26) * ((number + 25) // 26)
    elif form.endswith("Roman") and 0 < number < 4000:
        for letters, worth in zip(_ROMAN.split(), _WORTH, strict=True):
            times, number = divmod(number, worth)
            text += letters * times
    elif form != "none":
        text = f"{number:02}" if form == "decimalZero" else str(number)
    return text.upper() if form.startswith("upper") else text
