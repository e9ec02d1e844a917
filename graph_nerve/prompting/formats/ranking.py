"""Questions such as "which is the largest". A small model can't compare, so that is done here."""

import re
from typing import NamedTuple

from graph_nerve.prompting.formats import quantities, steps

_HIGHEST = r"most(?: expensive)?|(?:high|larg|bigg|great|long|full|hott|warm|heavi|busi|tall)est"
_LOWEST = r"least(?: expensive)?|(?:few|low|small|cheap|short|cold|light)est"
_ONE_WINNER = r"(?is)\s*(?:\w+ ){0,2}(which|what|who|find|name)\b"
_UNSURE = (
    r"(?i)\d|\b(second|third|next|top|two|three|four|five|ten|are|at (most|least)|not|except"
    r"|besides|other|only|without|than|per|total|average|difference|or|that|whose|among"
    r"|recent\w*|common|frequent\w*|often|important|likely|in stock|priority|rank\w*"
    r"|(most|least) (?!expensive)\w+([ai]ble|ive|[ae]nt|ful|ous|ular)|has the \w+ (space|room))\b"
)
_SPARE = r"(?i)free|avail|idle|left|remain"  # The fullest disk has the least of these.
# In "which process is", the noun is what every row is, even if only one of them has that word.
_KIND = r"(?i)\b(which|what) \w+ (?=(is|was|has|had|does|did|uses|used|takes|costs)\b)"
_TOTAL = r"(?im)^\W*(grand )?(total|sum|all|overall)\b|\s(total|\./?)$"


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
    is_unclear = "," not in header and quantities.UNCLEAR.search(output)
    if is_unclear or re.search(_TOTAL, "\n".join(rows)):
        return output
    table = [_cells(row, header) for row in rows]
    if len(rows) < 2 or len({len(cells) for cells in table}) > 1:
        return output
    columns = list(zip(*table, strict=True))
    wanted = steps.stems(task + " price cost" * bool(re.search("(?i)cheap|expensive", task)))
    named = [column for column in columns if steps.stems(column[0].label) & wanted]
    measures = [c for c in columns if any(cell.unit or not cell.label for cell in c)]
    if len(fitting := named or measures) != 1:
        return output
    [column] = fitting
    if len({cell.unit for cell in column}) > 1:
        return output
    if bool(re.search(_SPARE, column[0].label)) != bool(re.search(_SPARE, task)):
        return output
    best = (max if asked[0] else min)(cell.value for cell in column)
    kept = [row for row, cell in zip(rows, column, strict=True) if cell.value == best]
    if _terms(re.sub(_KIND, "", task)) & _terms(" ".join(rows)) - _terms(" ".join(kept)):
        return output  # The task may be about some rows only.
    return "\n".join([header, *kept]).strip()


def _terms(text: str) -> set[str]:
    short = re.findall(r"\b(?:[A-Z]{2}|[A-Za-z]{3})\b", text)
    return steps.stems(text) | {word.lower() for word in short if not steps.FILLER.fullmatch(word)}


def _cells(row: str, header: str) -> list[_Cell]:
    """The row's numbers, each labelled by its column's heading or by the words beside it."""
    separator = next((mark for mark in ",;|\t" if mark in header), None)
    headings, fields = header.split(separator), row.split(separator)
    if len(headings) == len(fields) > 1:
        found = zip(map(quantities.PATTERN.search, fields), headings, strict=True)
        return [_Cell(*quantities.read(number), heading) for number, heading in found if number]
    cells = []
    for number in quantities.PATTERN.finditer(row):
        before = re.findall(r"\W(\w+)\W{1,3}$", row[: number.start()])  # Not the row's name.
        after = re.findall(r"^ (\w+)", row[number.end() :])
        label = " ".join([*before, number["word"], *after]).strip()
        cells.append(_Cell(*quantities.read(number), label))
    return cells
