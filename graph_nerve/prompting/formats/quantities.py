"""Numbers with their units, as results and tasks write them."""

import re
from typing import NamedTuple

PATTERN = re.compile(
    r"(?<![\w./\u2212-])(?<!\d:)(?P<minus>[\u2212-]?)(?P<currency>[$€£]?)"
    r"(?P<value>-?\d+(?:,\d{3})*(?:\.\d+)?)(?![\d:/-]|\.\d) ?(?P<word>%|°?[A-Za-z]*)"
)
# "1 299" and "3,10" are one number in some countries, and two in others.
UNCLEAR = re.compile(r"\d[ \xa0\u202f']\d{3}\b|\d,\d{1,2}\b")
_SCALES = (
    ("bytes", "bytes", 1),
    *((f"{size}(i?b)?", "bytes", 1024**power) for power, size in enumerate("kmgt", 1)),
    ("ms", "seconds", 0.001),
    ("s|secs?|seconds?", "seconds", 1),
    ("mins?|minutes?", "seconds", 60),
    ("h|hrs?|hours?", "seconds", 3600),
    ("days?", "seconds", 86400),
    ("weeks?", "seconds", 604800),
    ("%|percent", "%", 1),
    ("°?c|celsius", "C", 1),
    ("°?f|fahrenheit", "F", 1),
)
# A lone "B" may be bytes or billions.
_UNSCALED = r"(?i)b|eur|usd|gbp|kg|km|cm|mm|lbs?|miles?|months?|years?|thousand|[mb]illion|bn"


class Quantity(NamedTuple):
    value: float
    unit: str
    """Empty unless it is a known one. Only quantities of one unit can be compared."""


def as_written(found: re.Match[str]) -> Quantity:
    value = float(found["value"].replace(",", ""))
    return Quantity(-value if found["minus"] else value, "")


def read(found: re.Match[str]) -> Quantity:
    value, word = as_written(found).value, found["word"]
    if found["currency"]:  # Here "2M" is no size.
        is_multiple = re.fullmatch(rf"{_UNSCALED}|[kmt]", word)
        return Quantity(value, found["currency"] + (word if is_multiple else ""))
    for words, unit, scale in _SCALES:
        if re.fullmatch(words, word, re.IGNORECASE):
            return Quantity(value * scale, unit)
    return Quantity(value, word.lower() if re.fullmatch(_UNSCALED, word) else "")
