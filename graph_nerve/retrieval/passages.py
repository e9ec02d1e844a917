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
    text = text.strip()
    if len(text) <= size:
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
    lines = text.split("\n")
    first = 0
    while first < len(lines):
        if not lines[first].strip():
            first += 1
            continue
        end = _end_of_run(lines, first, size)
        place = f"line {end}" if end == first + 1 else f"lines {first + 1}-{end}"
        yield place, "\n".join(lines[first:end])
        first = end


def _end_of_run(lines: list[str], first: int, size: int) -> int:
    """Returns the index after the last line of the run that starts at `first`."""
    end = first + 1
    length = len(lines[first])
    last_blank = None
    while end < len(lines):
        length += 1 + len(lines[end])
        if length > size:
            end = last_blank or end
            break
        if not lines[end].strip() and length > size // 2:
            last_blank = end
        end += 1
    while not lines[end - 1].strip():
        end -= 1
    return end
