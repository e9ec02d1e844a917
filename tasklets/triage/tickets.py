"""Prints the tickets of a table as JSON: tickets.py FOLDER FILE. With no file, the sample."""

import json
import re
import sys
from pathlib import Path

from graph_nerve.core.errors import TaskletError
from graph_nerve.documents.tables.rows import Row, leave_out_skipped, read_rows, unsaved_problem


def read_ticket(row: Row) -> dict[str, object]:
    ticket = {column.lower(): cell for column, cell in row.cells.items()}
    if row.problem:
        sys.exit(f"{file}: {row.problem}")
    if "text" not in ticket:
        sys.exit(f"{file}: its header must name a column 'text'")
    if not ticket["text"]:
        sys.exit(f"{file}: row {row.number} has no text: fill it in, or delete the row")
    problem = unsaved_problem("text", ticket["text"])
    if problem:
        sys.exit(f"{file}: row {row.number}: {problem}")
    return ticket


_, folder, name = sys.argv
file = Path(folder, Path(name).expanduser()) if name else Path("tickets.csv")
warnings: list[str] = []
try:
    rows = leave_out_skipped(file, read_rows(file, ["text"], warnings), warnings)
    tickets = [read_ticket(row) for row in rows]
except TaskletError as error:
    sys.exit(re.sub(r", or [\w ,]+ --(encoding|sheet).*", "", str(error)))  # Flags of --each.
if not tickets:
    sys.exit(f"{file}: it has no tickets: write one a row, below a header that names 'text'")
for warning in warnings:
    print(warning, file=sys.stderr)
sys.stdout.buffer.write(json.dumps(tickets, ensure_ascii=False).encode())
