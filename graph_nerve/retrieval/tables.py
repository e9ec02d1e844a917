"""One column of a CSV, JSON Lines or Parquet file, as people save them."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from graph_nerve.core.errors import UnreadableFile
from graph_nerve.core.text import as_text, did_you_mean, shorten
from graph_nerve.spec.rag import Rag
from graph_nerve.spec.rows import JSON_LINES, SHEETS, json_lines
from graph_nerve.spec.sheet import normalise_name, read_sheet
from graph_nerve.system.stop import StopSignal

Rows = Iterator[tuple[int, Sequence[Any]]]
"""Each row's number, and its cells: the text, then those that `below` names."""

_NO_NUMBER = {"", "-", "na", "n/a", "null", "none"}


def rows(path: Path, rag: Rag, stop: StopSignal) -> Iterator[tuple[int, str]]:
    """Yields the number and text of each row that has text and passes `below`."""
    passed = False
    for number, (cell, *scores) in TABLES[path.suffix.lower()](path, rag):
        stop.check()
        text = "" if cell is None else as_text(cell).strip()
        bounds = zip(scores, rag.below.items(), strict=True)
        if text and all(_number(score, name, number) < most for score, (name, most) in bounds):
            passed = True
            yield number, text
    if not passed:
        raise UnreadableFile("no row has text" + (" and passes 'below'" if rag.below else ""))


def _number(cell: Any, column: str, row: int) -> float:
    """Parses a cell as a number. An empty cell gives NaN, which is below no bound."""
    if isinstance(cell, int | float):
        return cell
    text = str(cell).strip().replace("\N{MINUS SIGN}", "-")
    if text.lower() in _NO_NUMBER or re.fullmatch(r"#N/A|#[A-Z/0]+[!?]", text):  # Or #DIV/0!
        return math.nan
    if not re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", text):  # 1,234 is ambiguous.
        with suppress(ValueError):
            return float(text.replace(",", "."))
    raise UnreadableFile(f"row {row} has '{shorten(text, 40)}' in '{column}': write it like 1234.5")


def _positions(header: Sequence[str], rag: Rag) -> list[int]:
    names = [name for name in header if name.strip()]
    if not rag.column and len(names) != 1:
        raise UnreadableFile(f"set 'column' to the one to index: {shorten(', '.join(names), 200)}")
    positions = []
    for wanted in (rag.column or names[0], *rag.below):
        found = [n for n, name in enumerate(header) if name == wanted]
        found = found or [
            n for n, name in enumerate(header) if normalise_name(name) == normalise_name(wanted)
        ]
        if not found:
            hint = shorten(did_you_mean(wanted, names), 200)
            raise UnreadableFile(f"it has no column '{wanted}': {hint}")
        if len(found) > 1:
            raise UnreadableFile(f"it has {len(found)} columns '{wanted}': rename the others")
        positions += found
    return positions


def _csv(path: Path, rag: Rag) -> Rows:
    header, records = read_sheet(path, [rag.column] if rag.column else [])
    positions = _positions(header, rag)
    for number, cells in records:
        yield number, [cells[n] if n < len(cells) else None for n in positions]


def _json_lines(path: Path, rag: Rag) -> Rows:
    lacking: UnreadableFile | None = None
    found = False
    for number, record in json_lines(path):
        values = list(record.values())
        try:
            cells = [values[n] for n in _positions(list(record), rag)]
        except UnreadableFile as problem:  # Writers leave out the keys of empty cells.
            lacking = lacking or problem
        else:
            found = True
            yield number, cells
    if lacking and not found:
        raise lacking


def _parquet(path: Path, rag: Rag) -> Rows:
    from pyarrow.parquet import ParquetFile

    with ParquetFile(path) as file:
        header = file.schema_arrow.names
        names = [header[n] for n in _positions(header, rag)]
        first = 1
        for batch in file.iter_batches(4096, columns=list(dict.fromkeys(names))):
            yield from enumerate(zip(*(batch[n].to_pylist() for n in names), strict=True), first)
            first += len(batch)


TABLES: dict[str, Callable[[Path, Rag], Rows]] = {
    **dict.fromkeys(SHEETS, _csv),
    **dict.fromkeys(JSON_LINES, _json_lines),
    ".parquet": _parquet,
}
