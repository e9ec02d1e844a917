"""Passages, which the index stores and a search returns, and cutting text to their size."""

from collections.abc import Iterator
from typing import NamedTuple


class Passage(NamedTuple):
    """A piece of a document, with its source."""

    text: str
    source: str
    """Such as `notes/a.md`, `b.pdf, page 3` or `p.csv, row 12`."""


def split_prose(text: str, size: int) -> list[str]:
    """Cuts at paragraphs, lines, sentences or words, with an overlap of up to a tenth."""
    if len(text := text.strip()) <= size:
        return [text] if text else []
    from langchain_text_splitters import RecursiveCharacterTextSplitter

    ends = ["\n\n", "\n", ". ", "\N{IDEOGRAPHIC FULL STOP}", " ", ""]
    splitter = RecursiveCharacterTextSplitter(
        ends, "end", chunk_size=size, chunk_overlap=size // 10
    )
    return splitter.split_text(text)


def split_lines(text: str, size: int) -> Iterator[tuple[str, str]]:
    """Yields runs of whole lines, each with its place, such as `lines 3-9`.

    A run ends at a blank line if it can. Only a line that is too long by itself exceeds `size`.
    """
    lines, first = text.split("\n"), 0
    while first < len(lines):
        if not lines[first].strip():
            first += 1
            continue
        end, gap, length = first + 1, None, len(lines[first])
        while end < len(lines) and (length := length + 1 + len(lines[end])) <= size:
            if not lines[end].strip() and length > size // 2:
                gap = end
            end += 1
        if gap and end < len(lines):
            end = gap
        while not lines[end - 1].strip():
            end -= 1
        place = f"line {end}" if end == first + 1 else f"lines {first + 1}-{end}"
        yield place, "\n".join(lines[first:end])
        first = end
