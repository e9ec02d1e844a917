"""Prints the tickets of a CSV file as JSON. With no file named, it prints the sample."""

import csv
import json
import sys
from pathlib import Path

_, folder, name = sys.argv
file = Path(folder, name) if name else Path("tickets.csv")
with file.open(encoding="utf-8-sig", newline="") as lines:
    first = lines.readline().lower()
    delimiter = max(",;\t", key=first.count)
    names = [column.strip() for column in next(csv.reader([first], delimiter=delimiter))]
    rows = list(csv.DictReader(lines, names, delimiter=delimiter))
if "text" not in names:
    sys.exit(f"{file}: its first row must name a column 'text'")
if any(None in row for row in rows):
    sys.exit(f"{file}: a row has more cells than the first: put its text in double quotes")
print(json.dumps([row for row in rows if row["text"]]))
