"""Questions such as "which is the largest". A small model can't compare, so that is done here."""

import re
from typing import NamedTuple

from graph_nerve.prompting.formats import steps

_HIGHEST = r"most(?: expensive)?|(?:high|larg|bigg|great|long|full|hott|warm|heavi|busi|tall)est"
_LOWEST = r"least(?: expensive)?|(?:few|low|small|cheap|short|cold|light)est"
_ONE_WINNER = r"(?is)\s*(?:\w+ ){0,2}(which|what|who|find|name)\b"
_UNSURE = (
    r"(?i)\d|\b(second|third|next|top|two|three|four|five|ten|are|at (most|least)|not|except"
    r"|besides|other|only|without|than|per|total|average|difference|or|that|whose|among"
    r"|recent\w*|common|frequent\w*|often|important|likely|priority|rank\w*)\b"
)
_SPARE = r"(?i)free|avail|idle|left|remain"  # The fullest disk has the least of these.
_NUMBER = re.compile(
    r"(?<![\w.:/-])(?P<sign>[$€£]?)(?P<value>-?\d+(?:,\d{3})*(?:\.\d+)?)(?![\d:/-]|\.\d)"
    r" ?(?P<unit>%|°?[A-Za-z]*)"
)
_BYTES = re.compile(r"(?i)([kmgt])(?:i?b)?|b|bytes")
_MEASURE = re.compile(r"%|°?[CF]|[$€£]|EUR|USD|GBP|kg|km|ms|bytes")


class _Cell(NamedTuple):
    value: float
    unit: str
    label: str


def winners(output: str, task: str) -> str:
    """`output` with only the rows that the task asks for; all of it, if there is any doubt."""
    asked = re.findall(rf"(?i)\b(?:({_HIGHEST})|{_LOWEST})\b", task)
    if len(asked) != 1 or not re.match(_ONE_WINNER, task) or re.search(_UNSURE, task):
        return output
    rows = [line for line in output.splitlines() if line.strip()]
    header = rows.pop(0) if rows and not re.search(r"\d", rows[0]) else ""
    table = [_cells(row, header) for row in rows]
    if len(rows) < 2 or len({len(cells) for cells in table}) > 1:
        return output
    columns = [c for c in zip(*table, strict=True) if len({cell.unit for cell in c}) == 1]
    wanted = steps.stems(task + " price cost" * bool(re.search("(?i)cheap|expensive", task)))
    named = [column for column in columns if steps.stems(column[0].label) & wanted]
    measures = [c for c in columns if _MEASURE.fullmatch(c[0].unit) or not c[0].label]
    if len(fitting := named or measures) != 1:
        return output
    [column] = fitting
    if bool(re.search(_SPARE, column[0].label)) != bool(re.search(_SPARE, task)):
        return output
    best = (max if asked[0] else min)(cell.value for cell in column)
    kept = [row for row, cell in zip(rows, column, strict=True) if cell.value == best]
    if wanted & steps.stems(" ".join(rows)) - steps.stems(" ".join(kept)):
        return output  # The task may be about some rows only.
    return "\n".join([header, *kept]).strip()


def _cells(row: str, header: str) -> list[_Cell]:
    """The row's numbers, each labelled by its column's heading or by the words beside it."""
    separator = next((mark for mark in ",;|\t" if mark in header), None)
    headings, fields = header.split(separator), row.split(separator)
    if len(headings) == len(fields) > 1:
        found = zip(map(_NUMBER.search, fields), headings, strict=True)
        return [_cell(number, heading) for number, heading in found if number]
    cells = []
    for number in _NUMBER.finditer(row):
        before = re.findall(r"\W(\w+)\W{1,3}$", row[: number.start()])  # Not the row's name.
        after = re.findall(r"^ (\w+)", row[number.end() :])
        cells.append(_cell(number, " ".join([*before, number["unit"], *after]).strip()))
    return cells


def _cell(number: re.Match[str], label: str) -> _Cell:
    value = float(number["value"].replace(",", ""))
    if size := _BYTES.fullmatch(number["unit"]):
        return _Cell(value * 1024 ** " kmgt".index((size[1] or " ").lower()), "bytes", label)
    return _Cell(value, number["sign"] or number["unit"], label)
