"""A spreadsheet's number formats, such as `#,##0.00` and `d mmm yyyy`, as English shows them."""

import operator
import re
from datetime import datetime, timedelta
from decimal import ROUND_HALF_UP, Context, Decimal
from fractions import Fraction
from functools import lru_cache

Tokens = tuple[str, ...]
_TOKEN = re.compile(r'(?is)"[^"]*"|[\\_*].|\[[^]]*]|general|am/pm|a/p|e[+-]|y+|m+|d+|h+|s+|.')
_DATE_PART = re.compile(r"(?i)y+|m+|d+|h+|s+|\[(h+|m+|s+)]")
_CONDITION = re.compile(r"\[([<>=]+)(-?[\d.]+)]")
_COMPARE = {
    **{"<": operator.lt, "<=": operator.le, "=": operator.eq},
    **{">": operator.gt, ">=": operator.ge, "<>": operator.ne},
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
        text = "-" * (has_minus and bool(re.search("[1-9]", text))) + text
    return " ".join(text.split())


@lru_cache(256)
def date_letters(code: str) -> frozenset[str]:
    """Returns the first letter of each part of a date, with `mmm` for a month in words."""
    parts = filter(_DATE_PART.fullmatch, _split(code)[0])
    return frozenset("mmm" if one.lower().startswith("mmm") else one[0].lower() for one in parts)


@lru_cache(256)
def _split(code: str) -> tuple[Tokens, ...]:
    """Returns the sections for numbers. A fourth would be for text."""
    sections: list[list[str]] = [[]]
    for token in _TOKEN.findall(code[:255]):
        if token == ";":
            sections.append([])
        else:
            sections[-1].append(token)
    return tuple(tuple(one) for one in sections[:3] if "@" not in one) or (("General",),)


def _choose_section(value: float, sections: tuple[Tokens, ...]) -> tuple[Tokens, bool]:
    """Returns the section for the value, and whether a minus sign must be added to it."""
    conditions = [next(filter(None, map(_CONDITION.fullmatch, one)), None) for one in sections]
    if not any(conditions):
        if value < 0 and len(sections) > 1:
            return sections[1], False
        return sections[2 if value == 0 and len(sections) == 3 else 0], value < 0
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
    if not any(token in _PLACES for token in tokens):
        plain = f"{float(number):.15g}"
        return "".join(plain if one.lower() == "general" else _literal(one) for one in tokens)
    if "/" in tokens and "." not in tokens and tokens[tokens.index("/") - 1] in ("?", "#"):
        return _show_fraction(number, tokens)
    split = next((n for n, one in enumerate(tokens) if one.lower() in ("e+", "e-")), len(tokens))
    point = tokens.index(".") if "." in tokens[:split] else split
    whole, decimals = tokens[:point], tokens[point + 1 : split]
    width, count = (sum(one in _PLACES for one in part) for part in (whole, decimals))
    shape = "".join("0" if one in _PLACES else one[0] for one in tokens[:split])
    number /= 1000 ** sum(map(len, re.findall(r"(?<=0),+(?![,0])", shape)))
    exponent = ""
    if split < len(tokens):
        step = width if "#" in whole else 1
        power = number.adjusted() // step * step if number else 0
        if _round(number.scaleb(-power), count) >= 10**step:
            power += step
        number = number.scaleb(-power)
        sign = "-" if power < 0 else tokens[split][1].strip("-")
        exponent = tokens[split][0] + sign + _fill(str(abs(power)), tokens[split + 1 :])
    before, _, after = f"{_round(number, count):f}".partition(".")
    before = before.lstrip("0")
    if "0,0" in shape:
        digits = before.zfill(whole.count("0"))
        before, whole = f"{int('1' + digits):,}"[1:].lstrip(","), _one_place(whole)
    text = _fill(before, whole if width else (*whole, "#"))
    return text + _fill_decimals(after, decimals) + exponent


def _round(number: Decimal, places: int) -> Decimal:
    return number.quantize(Decimal(1).scaleb(-places), context=_ROUNDING)


def _one_place(tokens: Tokens) -> Tokens:
    """Leaves only the first place for a digit, which then takes them all."""
    first = next((n for n, one in enumerate(tokens) if one in _PLACES), 0)
    return *tokens[:first], "#", *(one for one in tokens[first:] if one not in _PLACES)


def _fill(digits: str, tokens: Tokens) -> str:
    """Puts digits in their places from the right. The first place takes all that are left."""
    left, shown = sum(one in _PLACES for one in tokens), []
    for token in reversed(tokens):
        if token in _PLACES:
            left -= 1
            digits, own = (digits[:-1], digits[-1:]) if left else ("", digits)
            shown.append(own or "0" * (token == "0"))
        elif token != ",":
            shown.append(_literal(token))
    return "".join(reversed(shown))


def _fill_decimals(digits: str, tokens: Tokens) -> str:
    left, shown = iter(digits.rstrip("0")), []
    for token in (one for one in tokens if one != ","):
        shown.append(next(left, "0" * (token == "0")) if token in _PLACES else _literal(token))
    return "." * bool(digits.rstrip("0") or "0" in tokens) + "".join(shown)


def _show_fraction(number: Decimal, tokens: Tokens) -> str:
    code = "".join(one if one in _PLACES else _literal(one) for one in tokens)
    if not (found := re.fullmatch(r"([^#?0]*)([#0,]+ )?[#?]+/([#?]+|[1-9]\d*)(.*)", code)):
        raise ValueError("it is no fraction")
    start, has_whole, below, end = found.groups()
    part = Fraction(number).limit_denominator(10 ** len(below) - 1)
    bottom = int(below) if below.isdigit() else part.denominator
    top = int(_round(number * bottom, 0))
    whole, top = divmod(top, bottom) if has_whole else (0, top)
    text = f"{whole or ''} {top}/{bottom}".strip() if top else str(whole)
    return start + text + end


def _show_date(serial: float, tokens: Tokens) -> str:
    """Shows a number of days since 1900, or a duration."""
    if serial < 0 and any(one[0] == "[" for one in filter(_DATE_PART.fullmatch, tokens)):
        return "-" + _show_date(-serial, tokens).removeprefix("-")
    places = tokens.count("0")
    seconds, rest = divmod(round(serial * 86400 * 10**places), 10**places)
    # Spreadsheets count a 29 February 1900, which never was.
    when = datetime(1899, 12, 31 if 0 <= serial < 60 else 30) + timedelta(seconds=seconds)
    names = [one.lower() for one in tokens]
    hour = (when.hour % 12 or 12) if {"am/pm", "a/p"}.intersection(names) else when.hour
    parts = [n for n, name in enumerate(names) if _DATE_PART.fullmatch(name)]
    letters = ["", *(names[n].lstrip("[")[0] for n in parts), ""]
    minutes = {n for k, n in enumerate(parts) if letters[k] == "h" or letters[k + 2] == "s"}
    decimals, shown = iter(f"{rest:0{places}}"), []
    for n, name in enumerate(names):
        if name in ("am/pm", "a/p"):
            shown.append(name.upper().split("/")[when.hour >= 12])
        elif n not in parts:
            shown.append(next(decimals) if name == "0" else _literal(tokens[n]))
        elif name[0] == "[":
            shown.append(f"{seconds // {'h': 3600, 'm': 60, 's': 1}[name[1]]:0{len(name) - 2}}")
        elif name[0] == "y":
            shown.append(str(when.year)[-2 if len(name) < 3 else 0 :])
        elif name[0] in "md" and len(name) > 2:
            month, day = _MONTHS.split()[when.month - 1], _DAYS.split()[when.weekday()]
            shown.append((month if name[0] == "m" else day)[: {3: 3, 5: 1}.get(len(name))])
        else:
            month_or_minute = when.minute if n in minutes else when.month
            values = {"m": month_or_minute, "d": when.day, "h": hour, "s": when.second}
            shown.append(f"{values[name[0]]:0{min(len(name), 2)}}")
    return "".join(shown)
