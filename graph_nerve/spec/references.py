"""Finding and filling in `$NAME` and `$NAME||default`. A `$` inside a value is never expanded."""

import os
import re
import sys
from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from graph_nerve.core.errors import UsageError
from graph_nerve.machine.paths import expand_user, suggest_env_file

_REFERENCE = re.compile(
    r"""\$\$ | \$((?i:attributes)\.\w(?:[\w-]*\w)? | [A-Za-z_]\w*) (?:\|\|([^\s"']*))?""",
    re.VERBOSE | re.ASCII,
)
# As other MCP clients write it: ${NAME}, ${env:NAME}, ${input:NAME} and ${NAME:-default}.
_OR_BRACED = re.compile(
    _REFERENCE.pattern + r"| \$\{(?:env:|input:)?([A-Za-z_][\w-]*)(?::-([^}]*))?\}",
    _REFERENCE.flags,
)


class MissingVariables(UsageError):
    """Variables are needed, and have no value."""

    def __init__(self, names: list[str]) -> None:
        flags = " ".join(f"-D {name}=..." for name in names)
        pipe = "nothing was piped in, or it was empty, so there is " if "STDIN" in names else ""
        super().__init__(
            f"{pipe}no value for {', '.join(f'${name}' for name in names)}: "
            f"pass {flags} or set it in the environment (write $$ for a plain dollar sign)"
            f"{suggest_env_file()}"
        )
        self.names = names


class Reference(NamedTuple):
    """A use of `$NAME`, with its default if it has one."""

    name: str
    default: str | None = None

    @property
    def argument(self) -> str | None:
        """The call's argument that this stands for, if it is not a variable."""
        head, _, attribute = self.name.partition(".")
        return "payload" if head.upper() == "PAYLOAD" else attribute or None


def find_references(text: str, *, braces: bool = False) -> Iterator[Reference]:
    matches = (_OR_BRACED if braces else _REFERENCE).finditer(text)
    return (_reference(match) for match in matches if match[0] != "$$")


def whole_reference(text: str) -> Reference | None:
    """Returns the reference that is all of `text`, if there is one."""
    found = _REFERENCE.fullmatch(text)
    return _reference(found) if found and text != "$$" else None


def _reference(found: re.Match[str]) -> Reference:
    return Reference(found[1], found[2]) if found[1] else Reference(found[3], found[4])


def make_optional(found: Iterator[Reference], provided: set[str]) -> Iterator[Reference]:
    names = {name.lower() for name in provided}
    return (
        Reference(reference.name, "") if reference.name.lower() in names else reference
        for reference in found
    )


def exclude(found: Iterator[Reference], passed: set[str]) -> Iterator[Reference]:
    names = {name.lower() for name in passed}
    return (reference for reference in found if reference.name.lower() not in names)


def look_up(name: str, values: Mapping[str, str]) -> str | None:
    """Returns the value of `name`, preferring an exact match to one in another letter case."""
    if name in values:
        return values[name]
    return next((value for key, value in values.items() if key.lower() == name.lower()), None)


def fill(
    text: str,
    values: Mapping[str, str],
    arguments: Mapping[str, str] | None = None,
    *,
    braces: bool = False,
) -> str:
    def value_of(found: re.Match[str]) -> str:
        if found[0] == "$$":
            return "$"
        reference = _reference(found)
        if arguments is not None and reference.argument:
            return look_up(reference.argument, arguments) or reference.default or ""
        value = look_up(reference.name, values)
        if value is not None:
            return value
        if reference.default is None:
            raise MissingVariables([reference.name])
        return reference.default

    return (_OR_BRACED if braces else _REFERENCE).sub(value_of, text)


def fill_all(templates: Mapping[str, str], values: Mapping[str, str]) -> dict[str, str]:
    return {name: fill(text, values) for name, text in templates.items()}


def fill_paths(templates: Iterable[str], folder: Path, values: Mapping[str, str]) -> list[Path]:
    """Fills in path templates. Relative paths start at `folder`, and empty ones are left out."""
    names = (fill(text, values) for text in templates)
    return [folder / expand_user(name) for name in names if name]


def fillable(templates: Iterable[str], values: Mapping[str, str]) -> Iterator[str]:
    """Yields the templates that have a value or a default for each of their variables."""
    for text in templates:
        with suppress(MissingVariables):
            fill(text, values)
            yield text


def machine_variables(folder: Path) -> dict[str, str]:
    return {"PWD": str(folder.absolute()), "GRAPH_NERVE_PYTHON": sys.executable}


def resolve_available(names: Iterable[str], given: Mapping[str, str]) -> dict[str, str]:
    """Works like `resolve`, but skips the variables that are not set."""
    return resolve((Reference(name, "") for name in names), given)


def resolve(
    wanted: Iterable[Reference],
    given: Mapping[str, str],
    folder: Path = Path(),
    blank: Iterable[str] = (),
) -> dict[str, str]:
    """Returns `given` plus the `wanted` environment variables. One error names all missing ones.

    The names in `blank` are never read from the environment.
    """
    closed = {name.lower() for name in blank}
    values = dict(given)
    missing: dict[str, None] = {}
    environment = ChainMap(machine_variables(folder), os.environ)
    for name, default in wanted:
        if look_up(name, given) is not None:
            continue
        if name in environment and name.lower() not in closed:
            values[name] = environment[name]
        elif default is None:
            missing[name] = None
    if missing:
        raise MissingVariables(list(missing))
    return values
