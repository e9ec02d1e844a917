"""Which column of a table a name means, as `$AMOUNT` means `Amount (EUR)`."""

import re
import unicodedata
from collections.abc import Collection, Iterable
from difflib import SequenceMatcher

from graph_nerve.core.errors import UnreadableFile

_MAX_NAME = 500
_BRACKETED = re.compile(r"\([^()]*\)|\[[^][]*]")
# A shell sets these to describe the operator, and a sheet would mean someone else by them.
_PERSONAL = ("USER", "USERNAME", "LOGNAME", "NAME", "MAIL", "EMAIL", "LANG", "LANGUAGE")


def normalise_name(name: str) -> str:
    """Letter case and the kind of space between words don't count."""
    return re.sub(r"[\s_-]+", " ", name[:_MAX_NAME]).strip().casefold()


def letters_of(name: str) -> str:
    """Leaves only a name's letters and digits, without accents."""
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKD", name[:_MAX_NAME]))).casefold()


def loose_names(column: str) -> tuple[str, str]:
    """Returns a header's letters, and its letters without a unit in brackets."""
    return letters_of(column), letters_of(_BRACKETED.sub("", column[:_MAX_NAME]))


def match_columns(columns: Collection[str], wanted: Collection[str]) -> dict[str, str]:
    """Returns the `wanted` name of each column that has one. The closest spelling takes a name."""
    exact = {normalise_name(name): name for name in wanted}
    matched = {}
    for column in columns:
        name = exact.get(normalise_name(column.removeprefix("$")))
        if name:
            matched[column] = name
    loose = {letters_of(name): name for name in exact.values() if letters_of(name)}
    for closeness in (0, 1):
        found: dict[str, str] = {}
        for column in columns:
            name = loose.get(loose_names(column)[closeness])
            if not name or column in matched or name in matched.values():
                continue
            if name in found:
                both = f"the columns '{found[name]}' and '{column}'"
                raise UnreadableFile(f"{both} could each be ${name}: rename one")
            found[name] = column
        matched.update({column: name for name, column in found.items()})
    return matched


def find_column(name: str, columns: Collection[str]) -> str | None:
    if name in columns:
        return name
    return next(iter(match_columns(columns, [name])), None)


def columns_meant_for(name: str, unread: Iterable[str]) -> list[str]:
    """Returns the unread columns that may have been meant to set a variable that has none."""
    letters = letters_of(name)
    alike = [
        column
        for column in unread
        if (len(letters) > 2 and letters in letters_of(column))
        or SequenceMatcher(None, letters, letters_of(column)).ratio() >= 0.8
    ]
    if not alike and name in _PERSONAL:
        return list(unread)
    return alike
