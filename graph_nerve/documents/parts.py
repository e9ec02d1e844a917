"""What all readers share: parts, tables, and notes on what is left out."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from graph_nerve.core.errors import GraphNerveError, UnreadableFile, needs_extra
from graph_nerve.core.text import shorten

Part = tuple[str, str]
"""A place in a document, such as `page 3`, and its text. The place is empty for a whole one."""

SCAN = "[this page is a scan or a picture]"
"""The first line of a part that is such a page."""

_MAX_COLUMNS = 1000  # HTML's own limit on a span.
_MOST_REPEATED = 80  # Characters. A merged cell with more is given once.
_AS_LEFT, _AS_ABOVE = "[←]", "[↑]"


class ScannedPage(NamedTuple):
    """A page that is still to be drawn. `name` is as in `page 2 of bill.pdf`."""

    name: str
    pdf: bytes
    page_index: int


class Cell(NamedTuple):
    """A table's cell, and how many columns and rows it covers."""

    text: str
    columns: int = 1
    rows: int = 1


def table(rows: Sequence[Sequence[Cell]]) -> str:
    """Writes a Markdown table. A short merged cell is repeated in each place that it covers."""
    grid = [row for row in _fill_grid(rows) if row]
    if not any(text for row in grid for text in row.values()):
        return ""
    columns = range(max(max(row) for row in grid) + 1)
    lines = [[row.get(column, "") for column in columns] for row in grid]
    lines.insert(1, ["---" for _ in columns])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _fill_grid(rows: Sequence[Sequence[Cell]]) -> list[dict[int, str]]:
    """Returns the texts of each row by column, with every merged cell spread over its places."""
    grid: list[dict[int, str]] = [{} for _ in rows]
    for top, row in enumerate(rows):
        left = 0
        for cell in row:
            while left in grid[top]:
                left += 1
            lines = filter(None, map(str.strip, cell.text.replace("|", "\\|").splitlines()))
            is_title = len(row) == 1 and not grid[top]  # A title is written only once.
            width = 1 if is_title else min(cell.columns, _MAX_COLUMNS)
            texts = spread("<br>".join(lines), max(width, 1))
            grid[top].update(enumerate(texts, left))
            for below in grid[top + 1 : top + max(cell.rows, 1)]:
                below.update(enumerate(map(repeat_below, texts), left))
            left += len(texts)
    return grid


def spread(text: str, columns: int) -> list[str]:
    """Returns what stands in each column of a merged cell."""
    is_short = len(text) * columns <= _MOST_REPEATED
    return [text] + [text if is_short else _AS_LEFT] * (columns - 1)


def repeat_below(text: str) -> str:
    """Returns what stands in the later rows of a merged cell."""
    return text if len(text) <= _MOST_REPEATED else _AS_ABOVE


def blocks(texts: Iterable[str]) -> str:
    """Joins the texts that are not blank, with an empty line between them."""
    return "\n\n".join(text.strip("\n").rstrip() for text in texts if text.strip())


def note(kind: str, text: str) -> str:
    """Marks text that is not part of the body, such as a comment. No text gives no note."""
    return f"[{kind}: {text.strip()}]" if text.strip() else ""


def left_out(kind: str, description: str = "") -> str:
    return note(f"{kind} left out", description) or f"[{kind} left out]"


def attempt(kind: str, read: Callable[..., str], *args: Any) -> str:
    """Returns `read(*args)`, or a note if that fails: an odd element must not cost the file."""
    try:
        return read(*args)
    except (MemoryError, ImportError):
        raise
    except Exception:
        return left_out(kind, "it can't be read")


@contextmanager
def explain_damage() -> Iterator[None]:
    """Turns what a parser raises into `UnreadableFile`, and hides its remarks on small flaws."""
    try:
        with (
            needs_extra("rag", "reading a document"),
            warnings.catch_warnings(action="ignore", category=UserWarning),
        ):
            yield
    except (UnreadableFile, GraphNerveError, MemoryError):
        raise
    except Exception as error:  # The parsers raise all kinds on a damaged file.
        cause = shorten(str(error), 200)
        raise UnreadableFile(f"it is damaged ({cause}): open it and save it again") from error
