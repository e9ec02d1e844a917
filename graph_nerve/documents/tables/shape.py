"""Which rows of a table are no data, such as a total or a note."""

import re
from collections import Counter, defaultdict, deque
from collections.abc import Collection, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from graph_nerve.core.number import Number
from graph_nerve.documents.tables.sheet import TOTAL, Malformed, NotData, Record, Records, Sheet
from graph_nerve.documents.tables.total_words import has_total_word, is_total_word

RULE = "a line of dashes or a fence"
_RULE = re.compile(r"[-=_*~:+|\s\u2010-\u2015\u2500-\u257f]*|\s*(```+|~~~+)\w*\s*")
_AMOUNT = re.compile(
    r"(?:[A-Z]{3} )?(?P<before>[^\w.,]{0,4})(?P<whole>\d[\d.,'\s]{0,24}?)"
    r"(?:[.,](?P<decimals>\d{1,2}|\d{4,15}))?[^\w.,]{0,3}(?: [^\W\d]{1,3})?"
)
_BRACKETED = re.compile(r"\(.*\)|\[.*]")
_MAX_UNIT = 12
_MAX_NOTES = 50  # More rows than this below a table are data.
_LOOK_AHEAD = 3
_SIGNS_OF_A_TOTAL = 3


class _Line(NamedTuple):
    """A row, with its filled cells and its numbers by position."""

    record: Record
    texts: dict[int, str]
    numbers: dict[int, float]
    follows_gap: bool


class _Sums:
    """Each column's sum over some rows, and how many numbers other than zero went into it."""

    def __init__(self) -> None:
        self.sums: dict[int, float] = defaultdict(float)
        self.terms: dict[int, int] = defaultdict(int)

    def add(self, numbers: dict[int, float]) -> None:
        for position, number in numbers.items():
            if number:
                self.sums[position] += number
                self.terms[position] += 1

    def count_terms(self, numbers: dict[int, float]) -> int:
        """Returns the length of the longest sum, or 0 unless each number is its column's sum."""
        for position, number in numbers.items():
            if abs(self.sums[position] - number) > 0.005:
                return 0
        return max((self.terms[position] for position in numbers if numbers[position]), default=0)


def is_rule(cells: Sequence[str]) -> bool:
    """Tells a drawn line or a code fence. A lone `-` or `+` may be a value."""
    return all(map(_RULE.fullmatch, cells)) and len("".join(cells).strip()) > 2


def judge_rows(
    table: Sheet, used: Collection[int], notes: list[str]
) -> Iterator[tuple[Record, str | None]]:
    """Yields each row in order, with what it is if it is no data.

    `used` has the positions of the columns that are read. `notes` gets a total that is in doubt.
    """
    shape = _Shape(table.header, used)
    lines = _read_lines(table.rows, table.header_row)
    ahead = deque(islice(lines, _LOOK_AHEAD))
    # What looks like a note is one only if no data follows, so it waits, with the rows after it.
    waiting: list[tuple[Record, str | None]] = []
    while ahead:
        line = ahead.popleft()
        ahead.extend(islice(lines, 1))
        reason = shape.find_reason(line, ahead)
        may_be_note = not reason and len(waiting) < _MAX_NOTES and shape.is_like_note(line)
        if may_be_note or (reason and 0 < len(waiting) < _MAX_NOTES):
            waiting.append((line.record, reason))
        else:
            yield from waiting
            waiting.clear()
            yield line.record, reason
        if not reason and not may_be_note:
            shape.add_data(line)
        elif may_be_note or reason in (TOTAL, RULE):
            shape.has_ended = True
    for record, reason in waiting:
        yield record, reason or "a note below the table"
    for number in shape.doubtful_totals:
        notes.append(f"row {number} may be a total, and is read as a row")


def _read_lines(records: Records, last_number: int) -> Iterator[_Line]:
    for record in records:
        texts = {}
        numbers = {}
        for position, cell in enumerate(record.cells):
            text = cell.strip()
            if text:
                texts[position] = text
                number = cell.value if isinstance(cell, Number) else _parse_amount(text)
                if number is not None:
                    numbers[position] = number
        yield _Line(record, texts, numbers, record.number > last_number + 1)
        last_number = record.number


def _parse_amount(text: str) -> float | None:
    """Reads `$1,234.50` or `1.234,50 €`, only to compare sums. Three digits are no decimals."""
    found = _AMOUNT.fullmatch(text)
    if not found:
        return None
    whole = "".join(filter(str.isdecimal, found["whole"]))
    amount = float(f"{whole}.{found['decimals'] or 0}")
    if any(sign in found["before"] for sign in "-(\N{MINUS SIGN}"):
        return -amount
    return amount


class _Shape:
    """What the rows of data so far have in common."""

    def __init__(self, header: list[str], used: Collection[int]) -> None:
        self._header = {
            position: name.strip() for position, name in enumerate(header) if name.strip()
        }
        self._used = set(used)
        self._last: _Line | None = None
        self._always_filled: set[int] = set()
        self._has_text: set[int] = set()
        self._longest: Counter[int] = Counter()
        self._has_gaps = False
        self._whole = _Sums()
        self._sure = _Sums()  # Without the rows that may be subtotals.
        self._group = _Sums()  # Since the last total.
        self._total_layout: set[int] = set()  # The cells that the last total filled.
        self.has_ended = False
        """Whether a total, a line or a note has come since the last row of data."""
        self.doubtful_totals: list[int] = []

    def add_data(self, line: _Line) -> None:
        if self._last:
            self._always_filled.intersection_update(line.texts)
            self._has_gaps |= line.follows_gap
        else:
            self._always_filled = set(line.texts)
        for position, text in line.texts.items():
            if position not in line.numbers:
                self._has_text.add(position)
            if len(text) > self._longest[position]:
                self._longest[position] = len(text)
        self._whole.add(line.numbers)
        self._group.add(line.numbers)
        if line.record.number not in self.doubtful_totals[-1:]:
            self._sure.add(line.numbers)
        self._last = line
        self.has_ended = False

    def find_reason(self, line: _Line, ahead: Sequence[_Line]) -> str | None:
        cells = line.record.cells
        if isinstance(cells, NotData):
            return cells.reason
        if is_rule(cells):
            return RULE
        if isinstance(cells, Malformed):
            return None
        if line.texts == self._header:
            return "a repeated header"
        if not self._last:
            return "a row of units" if self._is_units(line, ahead) else None
        if self._is_labelled_total(line) or self._has_shape_of_total(line, ahead):
            self._group = _Sums()
            self._total_layout = set(line.texts)
            return TOTAL
        return None

    def is_like_note(self, line: _Line) -> bool:
        """Tells text that stands apart from the table, and fills fewer cells than its rows do."""
        first = min(line.texts)
        if not self._last or first in line.numbers or self._always_filled.issubset(line.texts):
            return False
        is_apart = self._is_apart(line)
        is_long = len(line.texts[first]) > max(2 * self._longest[first], 20)
        is_out_of_place = is_long or self._holds_numbers(first)
        is_lone = list(line.texts) == [min(self._header, default=0)]
        if self._used and self._used.isdisjoint(line.texts):
            return is_apart or (is_lone and is_out_of_place)
        return is_lone and is_apart and (is_out_of_place or self.has_ended)

    def _is_apart(self, line: _Line) -> bool:
        return self.has_ended or (line.follows_gap and not self._has_gaps)

    def _holds_numbers(self, position: int) -> bool:
        return position in self._longest and position not in self._has_text

    def _is_units(self, line: _Line, ahead: Sequence[_Line]) -> bool:
        """Tells short texts that stand above columns of numbers, or else are in brackets."""
        below = [other for other in ahead if not is_rule(other.record.cells)]
        if line.numbers or not below or list(line.texts) == [0]:
            return False
        above_numbers = set(line.texts).intersection(*(other.numbers for other in below))
        return bool(above_numbers) and all(
            _BRACKETED.fullmatch(text)
            or _RULE.fullmatch(text)
            or (position in above_numbers and len(text) <= _MAX_UNIT)
            for position, text in line.texts.items()
        )

    def _count_terms(self, numbers: dict[int, float]) -> int:
        return max(sums.count_terms(numbers) for sums in (self._group, self._whole, self._sure))

    def _is_labelled_total(self, line: _Line) -> bool:
        """Tells a row with a word for a total and a column's sum, whatever else it holds."""
        assert self._last
        for position, number in line.numbers.items():
            terms = self._count_terms({position: number})
            if not terms:
                continue
            counts_on = self._last.numbers.get(position) == number - 1
            for label, text in line.texts.items():
                is_row_number = counts_on and position < label
                # Two equal amounts are common, and `total` may be a kind of refund.
                is_sum = terms > 1 or label == min(line.texts)
                if is_sum and not is_row_number and is_total_word(text):
                    return True
        return False

    def _has_name(self, line: _Line, labels: list[int]) -> bool:
        """Whether the row is called something, as rows of data are, and not a total."""
        if self._is_apart(line) or any(map(has_total_word, line.texts.values())):
            return False
        return bool(self._has_text.intersection(labels)) or (
            min(self._has_text, default=None) in line.texts.keys() - line.numbers.keys()
        )

    def _has_shape_of_total(self, line: _Line, ahead: Sequence[_Line]) -> bool:
        """Tells a row of sums. As 10, 20, 30 is common, it takes more signs than the sum."""
        assert self._last
        terms = self._count_terms(line.numbers)
        if terms < 2:
            return False
        labels = [
            position
            for position, text in line.texts.items()
            if position not in line.numbers and text != self._last.texts.get(position)
        ]
        counts_on = any(
            self._last.numbers.get(position) == number - 1
            for position, number in line.numbers.items()
        )
        if len(labels) > 1 or (counts_on and terms < 4):  # Rows are numbered 1, 2, 3.
            return False
        breaks = len(self._always_filled.difference(line.texts))
        breaks += sum(map(self._holds_numbers, labels))
        if self._is_apart(line):
            breaks += 1
        is_last = not ahead or ahead[0].follows_gap or not ahead[0].numbers
        if not breaks and not is_last:
            return False
        digits = max(
            len(f"{abs(n):.2f}".replace(".", "").strip("0")) for n in line.numbers.values()
        )
        other_signs = [is_last, terms > 2, terms > 3, digits > 2, len(line.numbers) > 1]
        other_signs.append(bool(breaks) and self._total_layout == set(line.texts))
        signs = min(breaks, 2) + sum(other_signs)
        if signs >= _SIGNS_OF_A_TOTAL and not self._has_name(line, labels):
            return True
        self.doubtful_totals.append(line.record.number)
        return False
