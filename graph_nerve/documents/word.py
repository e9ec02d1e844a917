"""A Word document as Markdown. Unknown elements are looked into, so a wrapper hides no text."""

import re
from collections.abc import Iterator
from itertools import groupby, pairwise

from graph_nerve.documents.drawings import equation, graphic
from graph_nerve.documents.numbering import Numbering
from graph_nerve.documents.office_xml import (
    Member,
    Node,
    find,
    find_all,
    is_on,
    link_id,
    tag,
    value,
)
from graph_nerve.documents.parts import Cell, attempt, blocks, left_out, note, repeat_below, table

_CHARACTERS = {"tab": "\t", "ptab": "\t", "br": "\n", "cr": "\n", "noBreakHyphen": "-"}
_CHANGES = {"ins": "inserted", "moveTo": "inserted", "del": "deleted", "moveFrom": "deleted"}
_NOTES = ("footnote", "endnote", "comment")
_WINGDINGS = {0x6F: "☐", 0xA8: "☐", 0x78: "☒", 0xFD: "☒", 0xFE: "☑", 0xFC: "✓", 0xFB: "✗"}
_GREEK = dict(zip(b"abgdezhqiklmnxoprVstufcyw", map(chr, range(0x3B1, 0x3CA)), strict=True))
_SYMBOLS = {
    "Wingdings": _WINGDINGS,
    "Symbol": _GREEK | {0xA3: "≤", 0xB0: "°", 0xB1: "±", 0xB3: "≥", 0xB9: "≠"},
}


def read_word(document: Member) -> str:
    """Returns the headers, the body, the notes and comments, and the footers."""
    numbering = Numbering(document)
    body = _Text(document, numbering).inside(document.root)
    headers = _margins(document, "header", numbering)
    footers = _margins(document, "footer", numbering)
    notes = [
        attempt(kind, _notes, member, kind, numbering)
        for kind in _NOTES
        for member in document.linked(f"{kind}s")
    ]
    return blocks([*headers, body, *notes, *footers])


def _margins(document: Member, kind: str, numbering: Numbering) -> list[str]:
    """Returns each different header or footer once."""

    def read(member: Member) -> str:
        return note(kind, _Text(member, numbering).inside(member.root))

    return list(dict.fromkeys(attempt(kind, read, member) for member in document.linked(kind)))


def _notes(member: Member, kind: str, numbering: Numbering) -> str:
    texts = []
    for node in find_all(member.root, kind):
        label = f"{kind} {value(node, name='id')}"
        author = value(node, name="author")
        if author:
            label += f" by {author}"
        texts.append(note(label, _Text(member, numbering).inside(node)))
    return blocks(texts)


class _Text:
    """Writes the elements of one member."""

    def __init__(self, member: Member, numbering: Numbering) -> None:
        self._member = member
        self._numbering = numbering
        self._instructions: list[str] = []
        """The instruction of each field that has begun and not ended."""

    def inside(self, node: Node) -> str:
        return re.sub(r"\n{3,}", "\n\n", self._children(node)).strip("\n")

    def _children(self, node: Node) -> str:
        texts = []
        for mark, run in groupby(node, _mark):  # Word cuts even one word into several runs.
            text = "".join(attempt("element", self._write, child) for child in run)
            texts.append(mark.format(text) if text.strip() else text)
        return "".join(texts)

    def _write(self, node: Node) -> str:
        name = tag(node)
        if name in _CHARACTERS:
            return _CHARACTERS[name]
        if name.endswith("Pr") or (name == "r" and is_on(node, "rPr/vanish")):
            return ""
        match name:
            case "t" | "delText":
                return node.text or ""
            case "p":
                prefix = attempt("number", self._numbering.prefix, node)
                text = self._children(node)
                return f"{prefix}{text}\n\n" if text.strip() else ""
            case "tbl":
                return f"{self._table(node)}\n\n"
            case "oMath":
                return equation(node)
            case "AlternateContent":
                return next(filter(None, map(self._children, node)), "")
            case "hyperlink" if address := self._member.target(link_id(node)):
                return f"[{self._children(node)}]({address})"
            case "fldSimple" if address := _link_address(value(node, name="instr")):
                return f"[{self._children(node)}]({address})"
            case "instrText" if self._instructions:
                self._instructions[-1] += node.text or ""
            case "fldChar":
                return self._field_edge(value(node, name="fldCharType")) + self._children(node)
            case "footnoteReference" | "endnoteReference" | "commentReference":
                return f"[{name.removesuffix('Reference')} {value(node, name='id')}]"
            case "txbxContent":
                return f"\n{note('text box', self.inside(node))}\n"
            case "textpath":  # WordArt, such as a watermark.
                return value(node, name="string")
            case "rt":  # A phonetic guide.
                return f"({self._children(node)})"
            case "ffData":
                return _field(node)
            case "sym":
                known = _SYMBOLS.get(value(node, name="font"), {})
                return known.get(int(value(node, name="char"), 16) & 0xFF) or left_out("symbol")
            case "pic" | "imagedata":
                about = value(next(node.iterancestors("{*}drawing"), None), ".//docPr", "descr")
                return left_out("picture", about)
            case "graphicData" if any(tag(child) in ("chart", "relIds") for child in node):
                return f"\n\n{graphic(node, self._member)}\n\n"
            case "object" | "altChunk" | "subDoc" | "contentPart":
                return left_out("embedded object", value(node, "OLEObject", "ProgID"))
        return self._children(node)

    def _field_edge(self, edge: str) -> str:
        """A field is a row of runs: `begin`, its instruction, `separate`, its text and `end`."""
        if edge == "begin":
            self._instructions.append("")
        elif edge == "separate" and self._instructions:
            return "[" if _link_address(self._instructions[-1]) else ""
        elif edge == "end" and self._instructions:
            address = _link_address(self._instructions.pop())
            return f"]({address})" if address else ""
        return ""

    def _table(self, node: Node) -> str:
        rows: list[list[Cell]] = []
        above: dict[int, str] = {}
        for row in _own(node, "tr"):
            column = min(int(value(row, "trPr/gridBefore", default="0")), 64)
            cells = [Cell("")] * column
            for cell in _own(row, "tc"):
                text = self.inside(cell)
                span = int(value(cell, "tcPr/gridSpan", default="1"))
                if _continues(cell, "vMerge"):
                    text = repeat_below(above.get(column, text))
                elif _continues(cell, "hMerge") and cells:
                    merged = cells.pop()
                    column -= merged.columns
                    text, span = merged.text, merged.columns + span
                above[column] = text
                cells.append(Cell(text, span))
                column += span
            rows.append(cells)
        return table(rows)


def _mark(node: Node) -> str:
    """Returns the template that marks a run as changed, unfilled, struck out or raised."""
    if tag(node) in _CHANGES:
        return f"[{_CHANGES[tag(node)]}: {{}}]"
    if tag(node) != "r":
        return "{}"
    if is_on(next(node.iterancestors("{*}sdt"), None), "sdtPr/showingPlcHdr"):
        return "[not filled in: {}]"
    if is_on(node, "rPr/strike") or is_on(node, "rPr/dstrike"):
        return "~~{}~~"
    is_raised = value(node, "rPr/vertAlign") == "superscript" or (
        value(node, "rPr/position", default="0")[0] not in "-0" and value(node, "rPr/sz")
    )
    return "^{}" if is_raised and node.findtext("{*}t") else "{}"


def _link_address(instruction: str) -> str:
    """Returns the address in a `HYPERLINK` field. A link within the document has none."""
    words = [quoted or bare for quoted, bare in re.findall(r'"([^"]*)"|(\S+)', instruction)]
    if not words or words[0].upper() != "HYPERLINK":
        return ""
    address = anchor = ""
    for before, word in pairwise(words):
        if before == "\\l":
            anchor = f"#{word}"
        elif before not in ("\\o", "\\t") and not re.fullmatch(r"\\.", word):
            address = address or word.replace("\\\\", "\\")
    return address + anchor if address else ""


def _own(node: Node, name: str) -> Iterator[Node]:
    """Yields rows or cells, through any content controls that wrap them."""
    for child in node:
        if tag(child) == name:
            yield child
        else:
            yield from _own(child, name)


def _continues(cell: Node, merge: str) -> bool:
    return find(cell, f"tcPr/{merge}") is not None and value(cell, f"tcPr/{merge}") != "restart"


def _field(node: Node) -> str:
    """Returns the state of a form's check box or drop-down list."""
    box = find(node, "checkBox")
    if box is not None:
        state = "default" if find(box, "checked") is None else "checked"
        return "☒" if is_on(box, state) else "☐"
    entries = find_all(node, "ddList/listEntry")
    if entries:
        chosen = value(node, "ddList/result") or value(node, "ddList/default", default="0")
        return value(entries[int(chosen)])
    return ""
