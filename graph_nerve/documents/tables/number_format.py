"""A spreadsheet's number formats, such as `#,##0.00` and `d mmm yyyy`, as English shows them."""

import operator
import re
from datetime import datetime, timedelta
from decimal import ROUND_HALF_UP, Context, Decimal
from fractions import Fraction
from functools import lru_cache
from itertools import pairwise, takewhile

Tokens = tuple[str, ...]
_TOKEN = re.compile(r'(?is)"[^"]*"|[\\_*].|\[[^]]*]|general|am/pm|a/p|e[+-]|y+|m+|d+|h+|s+|.')
_DATE_PART = re.compile(r"(?i)y+|m+|d+|h+|s+|\[(h+|m+|s+)]")
_ERA_OR_YEAR = ("g", "e", "e-", "b", "\N{THAI CHARACTER PO PLA}")
# The calendar's number is part of the locale, as in `[$-1070000]` and `[$-th-TH,107]`.
_CALENDAR = re.compile(r"(?i)\[\$-(?:([\da-f]{1,4})[\da-f]{4}|[\w-]+,([\da-f]{1,4}))]")
_CONDITION = re.compile(r"\[([<>=]+)(-?[\d.]+)]")
_COMPARE = {
    "<": operator.lt,
    "<=": operator.le,
    "=": operator.eq,
    ">": operator.gt,
    ">=": operator.ge,
    "<>": operator.ne,
}
_PLACES = ("0", "#", "?")
_MONTHS = "January February March April May June July August September October November December"
_DAYS = "Monday Tuesday Wednesday Thursday Friday Saturday Sunday"
_ROUNDING = Context(prec=400, rounding=ROUND_HALF_UP)


def format_number(value: float, code: str) -> str:
    """Raises `ValueError`, `ArithmeticError` or `LookupError` if the format can't show it."""
    tokens, has_minus = _choose_section(value, _split(code))
    if any(map(_DATE_PART.fullmatch, tokens)):
        text = _show_date(value, tokens)
    else:
        text = _show_digits(Decimal(f"{abs(value):.15g}"), tokens).strip()
        if has_minus and re.search("[1-9]", text):  # What rounds to zero has no sign.
            text = f"-{text}"
    return " ".join(text.split())


@lru_cache(256)
def date_letters(code: str) -> frozenset[str]:
    """Returns the first letter of each part of a date, with `mmm` for a month in words."""
    parts = filter(_DATE_PART.fullmatch, _split(code)[0])
    return frozenset("mmm" if part.lower().startswith("mmm") else part[0].lower() for part in parts)


@lru_cache(256)
def is_other_calendar(code: str) -> bool:
    """Tells a date with an era, or a year that is not the Gregorian one."""
    tokens = _split(code)[0]
    letters = date_letters(code)
    has_era = any(token.lower() in _ERA_OR_YEAR for token in tokens)
    if has_era and (letters or not _count_places(tokens)):
        return bool(letters) or "general" not in map(str.lower, tokens)
    found = next(filter(None, map(_CALENDAR.fullmatch, tokens)), None)
    if not found or not letters & {"y", "d", "mmm"}:
        return False
    return int((found[1] or found[2])[-2:], 16) > 2  # The first three are Gregorian.


@lru_cache(256)
def _split(code: str) -> tuple[Tokens, ...]:
    """Returns the sections for numbers. A fourth would be for text."""
    sections: list[list[str]] = [[]]
    for token in _TOKEN.findall(code[:255]):
        if token == ";":
            sections.append([])
        else:
            sections[-1].append(token)
    return tuple(tuple(section) for section in sections[:3] if "@" not in section) or (
        ("General",),
    )


def _choose_section(value: float, sections: tuple[Tokens, ...]) -> tuple[Tokens, bool]:
    """Returns the section for the value, and whether a minus sign must be added to it."""
    conditions = [
        next(filter(None, map(_CONDITION.fullmatch, section)), None) for section in sections
    ]
    if not any(conditions):
        if value < 0 and len(sections) > 1:
            return sections[1], False
        if value == 0 and len(sections) == 3:
            return sections[2], False
        return sections[0], value < 0
    for tokens, found in zip(sections, conditions, strict=True):
        if not found or _COMPARE[found[1]](value, float(found[2])):
            return tokens, value < 0 and not {"-", "\\-", "(", "\\("}.intersection(tokens)
    raise ValueError("no section applies")


def _literal(token: str) -> str:
    if token.startswith("["):  # A colour or a condition shows nothing, and `[$€-407]` shows €.
        return token[2:-1].partition("-")[0] if token.startswith("[$") else ""
    if token[0] in "_*":  # Padding.
        return ""
    return token[1:-1] if token[0] == '"' else token.removeprefix("\\")


def _show_digits(number: Decimal, tokens: Tokens) -> str:
    number *= 100 ** tokens.count("%")
    if not _count_places(tokens):
        plain = f"{float(number):.15g}"
        return "".join(plain if token.lower() == "general" else _literal(token) for token in tokens)
    if "/" in tokens and "." not in tokens and tokens[tokens.index("/") - 1] in ("?", "#"):
        return _show_fraction(number, tokens)

    mantissa = tuple(takewhile(lambda token: token.lower() not in ("e+", "e-"), tokens))
    whole = tuple(takewhile(lambda token: token != ".", mantissa))
    decimals = mantissa[len(whole) + 1 :]
    decimal_places = _count_places(decimals)
    shape = "".join("0" if token in _PLACES else token[0] for token in mantissa)
    # Each comma after the last digit divides by a thousand.
    number /= 1000 ** sum(map(len, re.findall(r"(?<=0),+(?![,0])", shape)))

    exponent = ""
    if mantissa != tokens:
        step = _count_places(whole) if "#" in whole else 1
        power = _choose_power(number, step, decimal_places)
        number = number.scaleb(-power)
        exponent = _show_exponent(power, tokens[len(mantissa) :])
    before, _, after = f"{_round(number, decimal_places):f}".partition(".")
    text = _fill_whole(before.lstrip("0"), whole, has_separators="0,0" in shape)
    return text + _fill_decimals(after, decimals) + exponent


def _count_places(tokens: Tokens) -> int:
    return sum(token in _PLACES for token in tokens)


def _choose_power(number: Decimal, step: int, decimal_places: int) -> int:
    """Returns the power of ten for scientific notation, as a multiple of `step`."""
    power = number.adjusted() // step * step if number else 0
    if _round(number.scaleb(-power), decimal_places) >= 10**step:
        power += step
    return power


def _show_exponent(power: int, tokens: Tokens) -> str:
    marker = tokens[0]  # `E+` shows both signs, and `E-` only a minus.
    sign = "-" if power < 0 else marker[1].strip("-")
    return marker[0] + sign + _fill(str(abs(power)), tokens[1:])


def _fill_whole(digits: str, tokens: Tokens, *, has_separators: bool) -> str:
    """Shows the digits before the decimal point."""
    if has_separators:
        padded = digits.zfill(tokens.count("0"))
        grouped = f"{int('1' + padded):,}"[1:].lstrip(",")  # The 1 preserves leading zeros.
        return _fill(grouped, _one_place(tokens))
    return _fill(digits, tokens if _count_places(tokens) else (*tokens, "#"))


def _round(number: Decimal, places: int) -> Decimal:
    return number.quantize(Decimal(1).scaleb(-places), context=_ROUNDING)


def _one_place(tokens: Tokens) -> Tokens:
    """Leaves only the first place for a digit, which then takes them all."""
    first = next((index for index, token in enumerate(tokens) if token in _PLACES), 0)
    return *tokens[:first], "#", *(token for token in tokens[first:] if token not in _PLACES)


def _fill(digits: str, tokens: Tokens) -> str:
    """Puts digits in their places from the right. The first place takes all that are left."""
    left = _count_places(tokens)
    shown = []
    for token in reversed(tokens):
        if token in _PLACES:
            left -= 1
            digits, own = (digits[:-1], digits[-1:]) if left else ("", digits)
            shown.append(own or _padding(token))
        elif token != ",":
            shown.append(_literal(token))
    return "".join(reversed(shown))


def _fill_decimals(digits: str, tokens: Tokens) -> str:
    significant = digits.rstrip("0")
    text = "." if significant or "0" in tokens else ""
    left = iter(significant)
    for token in tokens:
        if token in _PLACES:
            text += next(left, _padding(token))
        elif token != ",":
            text += _literal(token)
    return text


def _padding(place: str) -> str:
    """Returns what a place shows when there is no digit for it."""
    return "0" if place == "0" else ""


def _show_fraction(number: Decimal, tokens: Tokens) -> str:
    code = "".join(token if token in _PLACES else _literal(token) for token in tokens)
    found = re.fullmatch(r"([^#?0]*)([#0,]+ )?[#?]+/([#?]+|[1-9]\d*)(.*)", code)
    if not found:
        raise ValueError("it is no fraction")
    start, has_whole, below, end = found.groups()
    part = Fraction(number).limit_denominator(10 ** len(below) - 1)
    denominator = int(below) if below.isdigit() else part.denominator
    numerator = int(_round(number * denominator, 0))
    whole, numerator = divmod(numerator, denominator) if has_whole else (0, numerator)
    text = f"{whole or ''} {numerator}/{denominator}".strip() if numerator else str(whole)
    return start + text + end


def _show_date(serial: float, tokens: Tokens) -> str:
    """Shows a number of days since 1900, or a duration."""
    is_duration = any(part[0] == "[" for part in filter(_DATE_PART.fullmatch, tokens))
    if serial < 0 and is_duration:
        return "-" + _show_date(-serial, tokens).removeprefix("-")
    places = tokens.count("0")
    seconds, fraction = divmod(round(serial * 86400 * 10**places), 10**places)
    decimals = iter(f"{fraction:0{places}}")
    # Spreadsheets count a 29 February 1900, which never was.
    when = datetime(1899, 12, 31 if 0 <= serial < 60 else 30) + timedelta(seconds=seconds)
    names = [token.lower() for token in tokens]
    hour = when.hour
    if "am/pm" in names or "a/p" in names:
        hour = hour % 12 or 12
    minutes = _find_minutes(names)

    shown = []
    for index, name in enumerate(names):
        if name in ("am/pm", "a/p"):
            morning, afternoon = name.upper().split("/")
            shown.append(morning if when.hour < 12 else afternoon)
        elif name == "0":
            shown.append(next(decimals))
        elif not _DATE_PART.fullmatch(name):
            shown.append(_literal(tokens[index]))
        elif name[0] == "[":  # Elapsed time, such as `[hh]`.
            unit = {"h": 3600, "m": 60, "s": 1}[name[1]]
            shown.append(f"{seconds // unit:0{len(name) - 2}}")
        elif name[0] == "y":
            shown.append(str(when.year)[-2:] if len(name) < 3 else str(when.year))
        elif name[0] in "md" and len(name) > 2:
            shown.append(_name_month_or_day(when, name))
        else:
            month_or_minute = when.minute if index in minutes else when.month
            values = {"m": month_or_minute, "d": when.day, "h": hour, "s": when.second}
            shown.append(f"{values[name[0]]:0{min(len(name), 2)}}")
    return "".join(shown)


def _find_minutes(names: list[str]) -> set[int]:
    """Returns the positions where `m` means minutes: after the hours, or before the seconds."""
    parts = [index for index, name in enumerate(names) if _DATE_PART.fullmatch(name)]
    minutes = set()
    for earlier, later in pairwise(parts):
        if names[earlier].lstrip("[").startswith("h"):
            minutes.add(later)
        if names[later].lstrip("[").startswith("s"):
            minutes.add(earlier)
    return minutes


def _name_month_or_day(when: datetime, code: str) -> str:
    """`mmm` gives Jan, `mmmm` January and `mmmmm` J. Days go the same way."""
    word = _MONTHS.split()[when.month - 1] if code[0] == "m" else _DAYS.split()[when.weekday()]
    length = {3: 3, 5: 1}.get(len(code))
    return word[:length]
