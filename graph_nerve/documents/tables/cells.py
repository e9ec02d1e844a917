"""The text that a spreadsheet shows for a stored value, and the names of its columns."""

import re
from contextlib import suppress
from functools import lru_cache

from graph_nerve.core.number import Number
from graph_nerve.documents.tables.number_format import (
    date_letters,
    format_number,
    is_other_calendar,
)

_DAYS_TO_1904 = 1462
_BUILT_IN = {  # Those that openpyxl's table lacks or has wrong. Most are Asian dates.
    **dict.fromkeys((*range(27, 37), *range(50, 59), 71, 72, 73, 74, 81), "yyyy-mm-dd"),
    32: "h:mm",
    33: "h:mm:ss",
    44: '_("$"* #,##0.00_);_("$"* \\(#,##0.00\\);_("$"* "-"??_);_(@_)',
    47: "mm:ss.0",
    75: "h:mm",
    76: "h:mm:ss",
    77: "yyyy-mm-dd hh:mm",
    78: "mm:ss",
    79: "[h]:mm:ss",
    80: "mm:ss.0",
}


class Unsaved(str):
    """What stands for a formula whose value was never saved."""


class Damaged(Unsaved):
    """What stands for a cell whose value is not in the file."""


def built_in_format(number: int) -> str:
    from openpyxl.styles.numbers import BUILTIN_FORMATS

    return _BUILT_IN.get(number) or str(BUILTIN_FORMATS.get(number, "General"))


def show_number(stored: str, code: str, from_1904: bool) -> Number:
    """Applies a number format. Where it shows nothing or can't apply, gives the plain value."""
    value = float(stored)
    letters = date_letters(code)
    if is_other_calendar(code):  # It is stored like any date, and is read as an ISO date.
        letters = letters - {"mmm"} | {"y", "d"}
    if from_1904 and letters & {"y", "d", "mmm"}:
        value += _DAYS_TO_1904
    if {"y", "d"} <= letters and "mmm" not in letters:  # 1/3/26 can be read in three ways.
        code = "yyyy-mm-dd"
        if "h" in letters:
            code += " hh:mm"
        if "s" in letters:
            code += ":ss"
    text = ""
    if code.lower() != "general":
        with suppress(ValueError, ArithmeticError, LookupError):
            text = format_number(value, code)
    if not text:
        text = stored if stored.isdigit() else show_plain(value)
    number = Number(text)
    number.value = value
    number.code = code
    return number


def show_plain(value: float) -> str:
    return f"{value:.15g}"  # The digits that a spreadsheet keeps: 0.1 + 0.2 is 0.3.


def unescape(text: str) -> str:
    """Decodes `_x000D_`, which is how a workbook stores what XML can't hold."""
    if "_x" not in text:
        return text
    text = re.sub("_x([0-9A-Fa-f]{4})_", lambda found: chr(int(found[1], 16)), text)
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def column_name(position: int) -> str:
    """Returns A for 0, and AA for 26."""
    before, last = divmod(position, 26)
    return (column_name(before - 1) if before else "") + chr(ord("A") + last)


@lru_cache(1024)
def column_position(letters: str) -> int:
    if not re.fullmatch("[A-Z]{1,3}", letters):
        raise ValueError(f"there is no column '{letters[:9]}'")
    number = 0
    for letter in letters:
        number = number * 26 + ord(letter) - ord("A") + 1
    return number - 1
