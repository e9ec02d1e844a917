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
        chain = [paragraph, *self._inherited(value(paragraph, "pPr/pStyle"))]
        name = value(chain[1], "name") if chain[1:] else ""
        heading = re.fullmatch(r"heading ([1-9])|title", name, re.I)
        key, level = (
            next(filter(None, (value(one, f"pPr/numPr/{part}") for one in chain)), "0")
            for part in ("numId", "ilvl")
        )
        label = self._label(key, int(level)) if key in self._lists and level.isdecimal() else ""
        return f"{'#' * int(heading[1] or 1)} {label.lstrip()}" if heading else label

    def _inherited(self, style: str) -> Iterator[Node]:
        seen = set()
        while style in self._styles and style not in seen:
            seen.add(style)
            yield self._styles[style]
            style = value(self._styles[style], "basedOn")

    def _label(self, key: str, depth: int) -> str:
        own, kind = self._lists[key], value(self._lists[key], "abstractNumId")
        found = find_all(self._kinds.get(kind), "lvl") + find_all(own, "lvlOverride/lvl")
        levels = {int(value(one, name="ilvl", default="0")): one for one in found}
        counts = self._counts[kind]

        def start(n: int) -> int:
            return int(value(levels.get(n), "start", default="1"))

        counts[depth] = counts.get(depth, start(depth) - 1) + 1
        for one in find_all(own, "lvlOverride") if (key, depth) not in self._begun else []:
            if value(one, name="ilvl") == str(depth) and find(one, "startOverride") is not None:
                counts[depth] = int(value(one, "startOverride"))
        self._begun.add((key, depth))
        for deeper in [n for n in counts if n > depth]:
            del counts[deeper]

        def number(place: re.Match[str]) -> str:
            n = int(place[1]) - 1
            return _spell(counts.get(n, start(n)), value(levels.get(n), "numFmt"))

        is_bullet = value(levels.get(depth), "numFmt") == "bullet"
        label = "*" if is_bullet else re.sub(r"%(\d)", number, value(levels.get(depth), "lvlText"))
        return label and f"{'  ' * min(depth, 8)}{label} "


def _index(document: Member, kind: str, element: str, key: str) -> dict[str, Node]:
    with suppress(KeyError, SyntaxError):  # Word, too, does without a missing member.
        found = (one for part in document.linked(kind) for one in find_all(part.root, element))
        return {value(one, name=key): one for one in found}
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
