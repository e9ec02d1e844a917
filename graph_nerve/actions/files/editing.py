"""Replacing one passage of a text."""

import re

from graph_nerve.core.outcome import Refusal
from graph_nerve.core.secrets import Mask
from graph_nerve.core.text import make_encodable

_LISTED_MATCHES = 10


def replace_once(text: str, old: str, new: str, mask: Mask) -> tuple[str, int]:
    """Returns `text` with its one `old` replaced, and the line at which that starts.

    Either kind of line end matches the other, and `new` gets the kind that the file has there.
    """
    old, new = old.replace("\r\n", "\n"), new.replace("\r\n", "\n")
    if old == new:
        raise Refusal("'old' and 'new' are the same, so nothing would change.")
    # Count in the masked text, or the answers would let a model test guesses at a secret.
    visible = mask(text).replace("\r\n", "\n")
    if len(lines := _find_lines(visible, make_encodable(old))) != 1:
        raise Refusal(_explain_several(lines) if lines else _explain_none(visible, old))
    plain = text.replace("\r\n", "\n")
    if len(_find_lines(plain, old)) != 1:
        raise Refusal("'old' overlaps a secret, which can't be edited. Choose text beside it.")
    start = _offset_in(text, plain, plain.index(old))
    end = _offset_in(text, plain, plain.index(old) + len(old))
    nearest = text.find("\n", start) if "\n" in text[start:] else text.rfind("\n")
    line_end = "\r\n" if text[max(nearest - 1, 0) : nearest + 1] == "\r\n" else "\n"
    return text[:start] + new.replace("\n", line_end) + text[end:], lines[0]


def _offset_in(text: str, plain: str, offset: int) -> int:
    """Maps an offset in `plain`, which is `text` with LF for each CRLF, to the same in `text`."""
    line, column = plain.count("\n", 0, offset), offset - plain.rfind("\n", 0, offset) - 1
    return len(text) - len(text.split("\n", line)[-1]) + column


def _find_lines(text: str, wanted: str) -> list[int]:
    """Returns the line of each of the first few matches, overlapping ones too."""
    lines: list[int] = []
    start = -1
    while len(lines) <= _LISTED_MATCHES and (start := text.find(wanted, start + 1)) >= 0:
        lines.append(text.count("\n", 0, start) + 1)
    return lines


def _explain_several(lines: list[int]) -> str:
    listed = ", ".join(map(str, lines[:_LISTED_MATCHES])) + " and more" * bool(
        lines[_LISTED_MATCHES:]
    )
    return (
        f"'old' matches several places, at lines {listed}, so nothing was changed. "
        "Add some of the text around the one that you mean."
    )


def _explain_none(text: str, old: str) -> str:
    def squeeze(passage: str) -> str:
        return re.sub(r"[^\S\n]+", "", passage)

    unnumbered = re.sub(r"(?m)^ *\d+\t", "", old)
    first = next(filter(str.strip, old.split("\n")), old).strip()
    if unnumbered != old and unnumbered in text:
        hint = "Leave out the line numbers, which are not part of the file."
    elif squeeze(old).strip() and (lines := _find_lines(squeeze(text), squeeze(old).strip())):
        hint = f"The text at line {lines[0]} differs from it only in spaces or tabs."
    elif first and (lines := _find_lines(text, first)):
        hint = f"Its first line is at line {lines[0]}, but the rest differs: read those lines."
    else:
        hint = "Read the file, and copy the text exactly."
    return f"'old' is not in the file, so nothing was changed. {hint}"
