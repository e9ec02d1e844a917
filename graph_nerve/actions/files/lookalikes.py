"""Naming the characters that a model can't tell from those that it typed."""

import unicodedata

_PLAIN = str.maketrans("\u2018\u2019\u201c\u201d\u2010\u2013\u2014\u2212", "''\"\"----")
_MAX_NAMED = 5


def fold(text: str) -> str:
    """Returns the text as it looks: with plain spaces, quotes and dashes, and nothing invisible."""
    if text.isascii():
        return text
    plain = unicodedata.normalize("NFKC", text).translate(_PLAIN)
    invisible = [character for character in set(plain) if unicodedata.category(character) == "Cf"]
    return plain.translate(dict.fromkeys(map(ord, invisible)))


def name_difference(actual: str, typed: str) -> str:
    """Says which special characters only one of two lookalike texts has. Empty if none."""
    if extra := _name_special(actual, typed):
        return f"has {extra}"
    if lacking := _name_special(typed, actual):
        return f"has no {lacking}"
    return ""


def _name_special(text: str, other: str) -> str:
    special = [
        character
        for character in dict.fromkeys(text)
        if fold(character) != character or unicodedata.combining(character)
    ]
    names = [
        f"U+{ord(character):04X} ({unicodedata.name(character, 'unnamed').lower()})"
        for character in special
        if text.count(character) > other.count(character)
    ]
    return ", ".join(names[:_MAX_NAMED])
