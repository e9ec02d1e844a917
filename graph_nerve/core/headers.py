"""Following a text line by line, to know which page, file of a diff, or table a place is in."""

import re

_PLACE = re.compile(r"\[(page|slide|sheet) .*\]$")
_FILE = re.compile(r"diff --git |\+\+\+ \S|=== .* \(.*\)$")
_TABLE_RULE = re.compile(r"\|?( *:?-{3,}:? *\|)+( *:?-{3,}:? *)?$")
_QUOTED = re.compile(r'"[^"]*"')
_DIGIT = re.compile(r"\d")
_SEPARATORS = "\t;,|"


class Headers:
    """The headers that hold at the end of the text that it has followed."""

    def __init__(self) -> None:
        self._place = ""
        self._file = ""
        self._table = ""
        self._separator = ""
        self._block: list[str] = []
        """The last three lines since an empty one."""
        self._is_in_table = False

    def follow(self, text: str) -> None:
        for line in text.splitlines():
            if _FILE.match(line):
                self._file = line
            elif _PLACE.match(line):
                self._place, self._block, self._is_in_table = line, [], False
            elif not line.strip():
                self._block, self._is_in_table = [], False
            elif not self._file:
                self._block = [*self._block[-2:], line]
                self._look_for_table()

    def needed_by(self, text: str) -> str:
        """Returns the headers for a part that goes on with `text`."""
        lines = text.lstrip("\n").split("\n", 5)[:5]
        headers = []
        if not (_PLACE.match(lines[0]) or _FILE.match(lines[0])):
            headers += [self._place, self._file]
        starts_a_table = len(lines) > 1 and _TABLE_RULE.match(lines[1])
        if self._table and not starts_a_table and any(map(self._is_row, lines)):
            headers.append(self._table)
        return "\n".join(filter(None, headers))

    def _is_row(self, line: str) -> bool:
        header = self._table.partition("\n")[0]
        return len(_cells(line, self._separator)) == len(_cells(header, self._separator))

    def _look_for_table(self) -> None:
        if len(self._block) > 1 and _TABLE_RULE.match(self._block[-1]):
            self._table, self._separator = "\n".join(self._block[-2:]), "|"
            self._is_in_table = True
        if self._is_in_table or len(self._block) < 3:
            return
        for separator in _SEPARATORS:
            header, *rows = (_cells(line, separator) for line in self._block)
            if len(header) > 1 and all(len(row) == len(header) for row in rows):
                self._is_in_table = True
                if _is_header(header, rows[0]) and not self._goes_on_with(self._block[0]):
                    self._table, self._separator = self._block[0], separator
                return

    def _goes_on_with(self, line: str) -> bool:
        """Checks for a row of the known table, after an empty line or on a new page."""
        is_new_sheet = self._place.startswith("[sheet")
        return bool(self._table) and self._is_row(line) and not is_new_sheet


def _cells(line: str, separator: str) -> list[str]:
    return _QUOTED.sub("text", line).split(separator)


def _is_header(cells: list[str], row: list[str]) -> bool:
    """Tells a header from a sentence, and from a row with numbers where the next row has them."""
    if cells[-1].endswith("."):
        return False
    numbers = [bool(_DIGIT.search(cell)) for cell in cells]
    return not any(numbers) or numbers != [bool(_DIGIT.search(cell)) for cell in row]
