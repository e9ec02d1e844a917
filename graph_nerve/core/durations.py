"""Durations as people write them."""

import re

_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_PART = r"(\d+(?:\.\d+)?)\s*(ms|s(?:ec(?:ond)?s?)?|m(?:in(?:ute)?s?)?|h(?:ours?)?|d(?:ays?)?)\s*"


def parse_duration(value: object) -> float:
    """Returns the seconds in a duration such as `30s`, `1h30m`, `500ms` or a bare number."""
    text = str(value).strip().lower()
    if re.fullmatch(r"\d+(\.\d+)?", text):
        return float(text)
    if not re.fullmatch(f"(?:{_PART})+", text):
        raise ValueError(f"'{value}' is not a duration: write it like 30s, 2m, 1h30m or 500ms")
    parts = re.findall(_PART, text)
    return sum(float(number) * _UNITS.get(unit, _UNITS[unit[0]]) for number, unit in parts)
