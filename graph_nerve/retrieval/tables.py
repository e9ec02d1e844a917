"""One column of a CSV, JSON Lines or Parquet file, as people save them."""

import csv
import io
import json
import math
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from graph_nerve.core.clock import Stop
from graph_nerve.core.text import as_text, did_you_mean, shorten
from graph_nerve.retrieval.passage import Unreadable
from graph_nerve.spec.rag import Rag

Rows = Iterator[tuple[int, Sequence[Any]]]
"""Each row's number, and its cells: the text, then those that `below` names."""

_HEADER_WITHIN = 30
_NO_NUMBER = {"", "-", "na", "n/a", "null", "none"}


def rows(path: Path, rag: Rag, stop: Stop) -> Iterator[tuple[int, str]]:
    """The number and text of each row that passes `below`."""
    passed = False
    for number, (cell, *scores) in TABLES[path.suffix.lower()](path, rag):
        stop.check()
        text = "" if cell is None else as_text(cell).strip()
        bounds = zip(scores, rag.below.items(), strict=True)
        if text and all(_number(score, name, number) < most for score, (name, most) in bounds):
            passed = True
            yield number, text
    if not passed:
        raise Unreadable("no row has text" + (" and passes 'below'" if rag.below else ""))


def _number(cell: Any, column: str, row: int) -> float:
    """NaN, which is below nothing, if the cell is empty."""
    if isinstance(cell, int | float):
        return cell
    text = str(cell).strip().replace("\N{MINUS SIGN}", "-")
    if text.lower() in _NO_NUMBER or re.fullmatch(r"#N/A|#[A-Z/0]+[!?]", text):  # Or #DIV/0!
        return math.nan
    if not re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", text):  # 1,234 has two readings.
        with suppress(ValueError):
            return float(text.replace(",", "."))
    raise Unreadable(f"row {row} has '{shorten(text, 40)}' in '{column}': write it like 1234.5")


def _plain(name: str) -> str:
    return re.sub(r"[\s_-]+", " ", name).strip().casefold()


def _positions(header: Sequence[str], rag: Rag) -> list[int]:
    names = [name for name in header if name.strip()]
    if not rag.column and len(names) != 1:
        raise Unreadable(f"set 'column' to the one to index: {shorten(', '.join(names), 200)}")
    positions = []
    for wanted in (rag.column or names[0], *rag.below):
        found = [n for n, name in enumerate(header) if name == wanted]
        found = found or [n for n, name in enumerate(header) if _plain(name) == _plain(wanted)]
        if not found:
            hint = shorten(did_you_mean(wanted, names), 200)
            raise Unreadable(f"it has no column '{wanted}': {hint}")
        if len(found) > 1:
            raise Unreadable(f"it has {len(found)} columns '{wanted}': rename the others")
        positions += found
    return positions


def _header(text: str, rag: Rag) -> tuple[str, int, list[str]]:
    """The delimiter, number and cells of the widest early row that names the column."""
    candidates: list[tuple[str, int, list[str]]] = []
    for delimiter in ",;\t|":
        early = islice(_records(text, delimiter), _HEADER_WITHIN if rag.column else 1)
        with suppress(Unreadable):  # Quotes make no sense under the wrong delimiter.
            for number, cells in early:
                candidates.append((delimiter, number, cells))

    def merit(candidate: tuple[str, int, list[str]]) -> tuple[bool, int]:
        names = [_plain(cell) for cell in candidate[2] if cell.strip()]
        return _plain(rag.column or "") in names, len(names)

    return max(candidates, key=merit, default=(",", 0, []))


def _records(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Numbered as a spreadsheet shows them."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    number = 0
    try:
        for number, cells in enumerate(reader, 1):
            if any(map(str.strip, cells)):
                yield number, cells
    except csv.Error as error:
        raise Unreadable(f"row {number + 1} is not CSV ({error}): check its quotes") from None


def _csv(path: Path, rag: Rag) -> Rows:
    text = path.read_text(encoding="utf-8-sig")
    if "\0" in text:
        raise Unreadable("it holds NUL bytes: save it as UTF-8 text")
    delimiter, start, header = _header(text, rag)
    if not header:
        raise Unreadable("it has no header row: name the columns in the first row")
    positions = _positions(header, rag)
    for number, cells in _records(text, delimiter):
        if number <= start or cells == header:
            continue
        if any(map(str.strip, cells[len(header) :])):
            if len(header) > 1:
                cure = f"put text that holds {delimiter!r} in quotes"
                raise Unreadable(f"row {number} has more cells than the header: {cure}")
            cells = [f"{delimiter} ".join(cells)]  # A plain list, whose commas are text.
        yield number, [cells[n] if n < len(cells) else None for n in positions]


def _json_lines(path: Path, rag: Rag) -> Rows:
    lacking: Unreadable | None = None
    found = False
    with path.open(encoding="utf-8-sig") as lines:
        for number, line in enumerate(lines, 1):
            if not line.strip():
                continue
            try:
                record = json.loads(line)
                keys, values = list(record.keys()), list(record.values())
                cells = [values[n] for n in _positions(keys, rag)]
            except (ValueError, AttributeError):
                raise Unreadable(f"line {number} is not a JSON object: write one a line") from None
            except Unreadable as problem:  # Writers leave out the keys of empty cells.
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
    ".csv": _csv,
    ".tsv": _csv,
    ".jsonl": _json_lines,
    ".ndjson": _json_lines,
    ".parquet": _parquet,
}
