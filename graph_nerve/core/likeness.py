"""Whether an answer is the same as a known one, as a person who checks a sheet would say."""

import json
import re
import unicodedata
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from typing import Any, Literal

from graph_nerve.core.number import Number
from graph_nerve.core.text import as_text

DateOrder = Literal["day first", "month first"]

_BOOLEANS = {"true": True, "yes": True, "false": False, "no": False}
_MARKS = {"y": True, "1": True, "x": True, "n": False, "0": False}
_NOTHING = ("", "-", "n/a", "none", "null")
# Full-width forms of ASCII. NFKC would fold these too, but would also make 102 of 10².
_NARROW = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}
_AMOUNT = re.compile(r"(-?)([$€£¥₹]?) ?(-?)(\d[\d.,' ]*?|\.\d+) ?([$€£¥₹%]?)")
_WITH_POINT = re.compile(r"([1-9]\d{0,2}([,' ]\d{3})+|\d*)(\.\d+)?")
_WITH_COMMA = re.compile(r"([1-9]\d{0,2}([.' ]\d{3})+|\d+)(,\d+)?")
_NUMERIC_DATE = re.compile(r"(\d\d?)[/-](\d\d?)[/-](\d\d|\d{4})")
_CLEAR_DATES = ("%Y/%m/%d", "%d.%m.%Y", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y")


def is_same(answer: Any, known: Any, order: DateOrder | None = None) -> bool:
    """Compares the two. `order` says how to read a date such as 3/1/2026."""
    if isinstance(answer, list | dict):
        return _is_same_structure(answer, known, order)
    answer_text, known_text = simplify(answer), simplify(known)
    if answer_text == known_text or (answer_text in _NOTHING and known_text in _NOTHING):
        return True
    if answer_text in _BOOLEANS:
        return _BOOLEANS[answer_text] == (_BOOLEANS | _MARKS).get(known_text)
    moment = _read_date(answer_text, order)
    if moment:
        return moment == _read_date(known_text, order)
    return _is_same_amount(answer, known)


def simplify(value: Any) -> str:
    """Returns the text without its letter case and width, extra spaces and final full stop."""
    text = f"{value:.15g}" if isinstance(value, float) else as_text(value)
    text = unicodedata.normalize("NFC", text.translate(_NARROW))
    return " ".join(text.casefold().split()).removesuffix(".")


def order_of_date(value: Any) -> DateOrder | None:
    """Returns the order of a date such as 25/3/2026, if it can be read in only one way."""
    found = _NUMERIC_DATE.fullmatch(simplify(value))
    if found and int(found[1]) > 12:
        return "day first"
    if found and int(found[2]) > 12:
        return "month first"
    return None


def _is_same_structure(answer: Any, known: Any, order: DateOrder | None) -> bool:
    """A cell holds JSON, or a list's items between commas, semicolons or lines, in any order."""
    if isinstance(known, str) and known.startswith(("[", "{")):
        with suppress(ValueError, RecursionError):
            known = json.loads(known)
    if isinstance(answer, dict):
        if not isinstance(known, dict) or known.keys() != answer.keys():
            return False
        return all(is_same(answer[key], known[key], order) for key in known)
    if not isinstance(known, list):
        if len(answer) <= 1 and is_same(next(iter(answer), None), known, order):
            return True
        text = as_text(known)
        known = re.split("[;\n]" if re.search("[;\n]", text) else ",", text)
    left = list(answer)
    for wanted in known:
        places = [place for place, item in enumerate(left) if is_same(item, wanted, order)]
        if not places:
            return False
        del left[places[0]]
    return not left


def _read_date(text: str, order: DateOrder | None) -> datetime | None:
    if re.match(r"\d{4}-\d\d-\d\d", text):
        with suppress(ValueError):
            return datetime.fromisoformat(text.upper())
    formats: tuple[str, ...] = _CLEAR_DATES
    found = _NUMERIC_DATE.fullmatch(text)
    if found:
        order = order_of_date(text) or order
        if not order and int(found[1]) != int(found[2]):
            return None  # To accept both readings would count a swapped day and month as right.
        start = "%d %m" if order == "day first" else "%m %d"
        formats = (f"{start} %Y", f"{start} %y")
        text = text.replace("/", " ")
    text = re.sub(r"(?<=\d)(st|nd|rd|th)\b|[,-]", " ", text)
    for form in formats:
        with suppress(ValueError):
            return datetime.strptime(text.strip(), form)
    return None


def _is_same_amount(answer: Any, known: Any) -> bool:
    if isinstance(answer, str) and any(re.fullmatch(r"0\d+", simplify(x)) for x in (answer, known)):
        return False  # A code, such as 00501, whose zeros count.
    answered, answered_unit = _read_amount(answer)
    wanted, wanted_unit = _read_amount(known)
    if answered_unit and wanted_unit and answered_unit != wanted_unit:
        return False
    return bool(answered & wanted)


def _read_amount(value: Any) -> tuple[set[Decimal], str]:
    """Returns the numbers that the value may stand for, and its currency or percent sign."""
    numbers = set()
    if isinstance(value, Number | float):
        numbers.add(Decimal(simplify(value.value if isinstance(value, Number) else value)))
    text = re.sub(r"\A\((.*)\)\Z", r"-\1", simplify(value)).replace("\u2212", "-")
    found = _AMOUNT.fullmatch(text.removeprefix("+")) if len(text) < 100 else None
    if not found:
        return numbers, ""
    minus, currency, inner_minus, digits, suffix = found.groups()
    if _WITH_POINT.fullmatch(digits):
        digits = re.sub("[,' ]", "", digits)
    elif _WITH_COMMA.fullmatch(digits):
        digits = re.sub("[.' ]", "", digits).replace(",", ".")
    else:
        return numbers, ""
    number = Decimal((minus or inner_minus) + digits)
    numbers.add(number)
    if suffix == "%":
        numbers.add(number / 100)
    return numbers, currency or suffix
