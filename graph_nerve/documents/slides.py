"""A presentation, slide by slide."""

from graph_nerve.documents.drawings import paragraphs, shapes
from graph_nerve.documents.office_xml import Member, Node, find, find_all, link_id, tag, value
from graph_nerve.documents.parts import Part, attempt, blocks, note


def read_slides(deck: Member) -> list[Part]:
    parts = []
    for number, entry in enumerate(find_all(deck.root, "sldIdLst/sldId"), 1):
        slide = deck.follow(link_id(entry))
        parts.append((f"slide {number}", attempt("slide", _slide, slide)))
    return parts


def _slide(slide: Member) -> str:
    tree = find(slide.root, "cSld/spTree")
    return blocks(
        [
            "[hidden slide]" if slide.root.get("show") in ("0", "false") else "",
            shapes(sorted(tree, key=_position), slide),
            attempt("layout", _background, slide),
            *(attempt("speaker notes", _notes, member) for member in slide.linked("notesSlide")),
            *(attempt("comments", _comments, member) for member in slide.linked("comments")),
        ]
    )


def _position(shape: Node) -> tuple[bool, float, float]:
    """Sorts the title first, and the rest from top to bottom."""
    offsets = [value(shape, ".//off", axis) for axis in "yx"]
    y, x = (float(offset) if offset.lstrip("-").isdecimal() else 0 for offset in offsets)
    return value(shape, "nvSpPr/nvPr/ph", "type") not in ("title", "ctrTitle"), y, x


def _background(member: Member, above: str = "slideLayout") -> str:
    """Returns the fixed text that a slide's layout and master draw on it."""
    if member.root.get("showMasterSp") in ("0", "false"):
        return ""
    texts = []
    for template in member.linked(above):
        fixed = [
            shape for shape in find_all(template.root, ".//sp") if find(shape, ".//ph") is None
        ]
        texts += [paragraphs(shape, template) for shape in fixed]
        if above == "slideLayout":
            texts.append(_background(template, "slideMaster"))
    return blocks(texts)


def _notes(page: Member) -> str:
    drawn = find_all(page.root, ".//sp")
    written = (
        shape for shape in drawn if value(shape, ".//ph", "type") not in ("sldNum", "sldImg", "dt")
    )
    return note("speaker notes", blocks(paragraphs(shape, page) for shape in written))


def _comments(member: Member) -> str:
    comments = []
    for node in member.root.iter("{*}text", "{*}txBody"):  # The old form, and the threaded one.
        text = node.text if tag(node) == "text" else paragraphs(node, member)
        comments.append(note("comment", text or ""))
    return blocks(comments)
