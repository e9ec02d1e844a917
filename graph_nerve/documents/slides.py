"""A presentation, slide by slide."""

from graph_nerve.documents.drawings import paragraphs, shapes
from graph_nerve.documents.office_xml import Member, Node, find, find_all, link_id, tag, value
from graph_nerve.documents.parts import Part, attempt, blocks, note


def read_slides(deck: Member) -> list[Part]:
    slides = (deck.follow(link_id(one)) for one in find_all(deck.root, "sldIdLst/sldId"))
    return [(f"slide {n}", attempt("slide", _slide, one)) for n, one in enumerate(slides, 1)]


def _slide(slide: Member) -> str:
    tree = find(slide.root, "cSld/spTree")
    return blocks(
        [
            "[hidden slide]" if slide.root.get("show") in ("0", "false") else "",
            shapes(sorted(tree, key=_position), slide),
            attempt("layout", _background, slide),
            *(attempt("speaker notes", _notes, one) for one in slide.linked("notesSlide")),
            *(attempt("comments", _comments, one) for one in slide.linked("comments")),
        ]
    )


def _position(shape: Node) -> tuple[bool, float, float]:
    """Sorts the title first, and the rest from top to bottom."""
    place = [value(shape, ".//off", axis) for axis in "yx"]
    y, x = (float(one) if one.lstrip("-").isdecimal() else 0 for one in place)
    return value(shape, "nvSpPr/nvPr/ph", "type") not in ("title", "ctrTitle"), y, x


def _background(member: Member, above: str = "slideLayout") -> str:
    """Returns the fixed text that a slide's layout and master draw on it."""
    if member.root.get("showMasterSp") in ("0", "false"):
        return ""
    texts = []
    for one in member.linked(above):
        fixed = [shape for shape in find_all(one.root, ".//sp") if find(shape, ".//ph") is None]
        texts += [paragraphs(shape, one) for shape in fixed]
        texts.append(_background(one, "slideMaster") if above == "slideLayout" else "")
    return blocks(texts)


def _notes(page: Member) -> str:
    drawn = find_all(page.root, ".//sp")
    said = (one for one in drawn if value(one, ".//ph", "type") not in ("sldNum", "sldImg", "dt"))
    return note("speaker notes", blocks(paragraphs(one, page) for one in said))


def _comments(member: Member) -> str:
    return blocks(
        note("comment", one.text or "" if tag(one) == "text" else paragraphs(one, member))
        for one in member.root.iter("{*}text", "{*}txBody")
    )
