"""Prints the tickets of a CSV file as JSON. With no file named, it prints the sample."""

import csv
import json
import sys
from pathlib import Path

_, folder, name = sys.argv
file = Path(folder, name) if name else Path("tickets.csv")
with file.open(encoding="utf-8-sig", newline="") as lines:
    rows = [{key.strip().lower(): row[key] for key in row if key} for row in csv.DictReader(lines)]
if not all("text" in row for row in rows):
    sys.exit(f"{file}: its first row must name a column 'text', with commas between columns")
print(json.dumps([row for row in rows if row["text"]]))
