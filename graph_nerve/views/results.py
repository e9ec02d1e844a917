"""A batch's results as CSV or JSON Lines: each input row, followed by how its run ended."""

import csv
import io
import json
import re
from collections.abc import Mapping, Sequence

from graph_nerve.core.run import RunSummary
from graph_nerve.core.text import as_text

Rows = Sequence[tuple[Mapping[str, object], RunSummary]]
_FORMULA = re.compile(r"(?![-+]\d+([.,]\d+)?\Z)(\s*[-+=@\uff0b\uff0d\uff1d\uff20]|[\t\r])")


def format_json_lines(rows: Rows) -> str:
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in _records(rows))


def format_csv(rows: Rows) -> str:
    records = _records(rows)
    writer = csv.writer(text := io.StringIO(), quoting=csv.QUOTE_ALL)
    writer.writerows(map(_to_cell, row) for row in (records[0], *map(dict.values, records)))
    return text.getvalue()


def _records(rows: Rows) -> list[dict[str, object]]:
    columns = dict.fromkeys(name for cells, _ in rows for name in cells)
    taken, names = {name.casefold() for name in columns}, {}
    for field in ("status", "result", "reason", "run_id"):
        names[field] = field
        while names[field] in taken:
            names[field] = f"run_{names[field]}"
    records = []
    for cells, run in rows:
        ours = {name: getattr(run, field) for field, name in names.items()}
        no_result = {} if run.status == "complete" else {names["result"]: None}
        records.append({**columns, **cells, **ours, **no_result})
    return records


def _to_cell(value: object) -> str:
    """Puts an apostrophe before any text that a spreadsheet would run as a formula."""
    text = "" if value is None else as_text(value)
    return f"'{text}" if _FORMULA.match(text) else text
