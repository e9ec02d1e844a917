"""A batch's results: each input row, how its run ended, and each field of its `output`."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import date
from itertools import chain
from typing import Any

from graph_nerve.core.action_counts import ActionCounts
from graph_nerve.core.run import RunSummary
from graph_nerve.core.text import as_text

_FORMULA = re.compile(r"(?![-+]\d+([.,]\d+)?\Z)(\s*[-+=@\uff0b\uff0d\uff1d\uff20]|[\t\r])")


class Wrong(str):
    """The score of a row that missed a known answer. A workbook gives it a colour."""


class Results:
    """A table of results. Its rows can be read once."""

    def __init__(
        self,
        columns: Iterable[str],
        schema: Mapping[str, Any] | None,
        rows: Iterable[tuple[Mapping[str, object], RunSummary]],
        score: Callable[[Mapping[str, object], RunSummary], str | None] | None = None,
    ) -> None:
        """With `score`, a last column says how each row compares with its known answers."""
        self._score = score
        self._columns = list(columns)
        self._rows = rows
        self._fields: Mapping[str, Any] = (schema or {}).get("properties", {})
        self.header = list(self._columns)
        # A name that the input has taken gets a prefix, as often as it needs one.
        run_columns = ("status", "result", "reason", "run_id")
        groups: list[tuple[str, tuple[str, ...]]] = [
            ("run_", run_columns),
            ("output_", tuple(self._fields)),
            ("run_", ("actions_ran", "actions_failed", "actions_unknown")),
        ]
        if score:
            groups.append(("run_", ("check",)))
        for prefix, names in groups:
            for name in names:
                while name.casefold() in map(str.casefold, self.header):
                    name = prefix + name
                self.header.append(name)

    def __iter__(self) -> Iterator[list[object]]:
        for cells, run in self._rows:
            result = run.result if run.status == "complete" else None
            data = result if isinstance(result, dict) else {}
            reason = run.reason or None
            if not reason and run.failed_gate:
                reason = str(run.gate)
            row = [
                *map(cells.get, self._columns),
                *(run.status, result, reason, run.run_id or None),
                *(_to_type(data.get(name), schema) for name, schema in self._fields.items()),
                *_to_cells(run.actions),
            ]
            if self._score:
                row.append(self._score(cells, run))
            yield row


def format_json_lines(results: Results) -> Iterator[str]:
    for row in results:
        record = dict(zip(results.header, row, strict=True))
        yield json.dumps(record, ensure_ascii=False, default=str) + "\n"


def format_csv(results: Results) -> Iterator[str]:
    rows: Iterable[Iterable[object]] = chain([results.header], results)
    for row in rows:
        line = io.StringIO()
        csv.writer(line, quoting=csv.QUOTE_ALL).writerow(map(_to_cell, row))
        yield line.getvalue()


def _to_cells(counts: ActionCounts | None) -> list[int | None]:
    return [counts.ran, counts.failed, counts.unknown] if counts else [None, None, None]


def _to_type(value: object, schema: object) -> object:
    """Returns a date for a text that the schema calls one. JSON has the other types already."""
    if isinstance(value, str) and isinstance(schema, dict) and schema.get("format") == "date":
        with suppress(ValueError):
            day = date.fromisoformat(value)
            if str(day) == value:
                return day
    return value


def _to_cell(value: object) -> str:
    """Puts an apostrophe before any text that a spreadsheet would run as a formula."""
    if isinstance(value, int | float):
        return as_text(value)
    if value is None:
        return ""
    text = str(value) if isinstance(value, date) else as_text(value)
    return f"'{text}" if _FORMULA.match(text) else text
