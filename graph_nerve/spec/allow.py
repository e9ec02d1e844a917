"""The schema of a tasklet's `allow` list: the commands that need no approval."""

from collections.abc import Collection, Iterable
from typing import Annotated, Any

from pydantic import BeforeValidator, ValidatorFunctionWrapHandler, WrapValidator

from graph_nerve.core.allow import is_same_command, split_plain_command, starts_with
from graph_nerve.spec.section import Section, as_list


class ExactCommand(Section, frozen=True):
    """One command that needs no approval."""

    exact: str
    """The whole command. It may have operators and wildcards, and is then compared as text."""


def _read_entry(entry: Any, build: ValidatorFunctionWrapHandler) -> Any:
    """Checks both forms here, as pydantic would report a mistake once for each."""
    if isinstance(entry, str) and not split_plain_command(entry):
        cure = "give a command's first words, such as git status, or all of it as 'exact: COMMAND'"
        raise ValueError(f"'{entry}' won't do: {cure}")
    if isinstance(entry, str | ExactCommand):
        return build(entry)
    match [*entry.items()] if isinstance(entry, dict) else []:
        case [(key, str(command))] if key.lower() == "exact" and command.strip():
            return ExactCommand(exact=command)
    raise ValueError("write a command's first words, or 'exact: COMMAND'")


Allow = Annotated[
    tuple[Annotated[str | ExactCommand, WrapValidator(_read_entry)], ...],
    BeforeValidator(as_list, json_schema_input_type=str | list[str | ExactCommand]),
]


def is_allowed_pipeline(line: str, allow: Collection[str | ExactCommand]) -> bool:
    """Checks for allowed commands joined by pipes. A quoted pipe leaves a part that isn't plain."""
    return is_allowed(line, allow) or all(is_allowed(part, allow) for part in line.split("|"))


def is_allowed(command: str, allow: Iterable[str | ExactCommand]) -> bool:
    return any(
        starts_with(command, split_plain_command(entry) or ())
        if isinstance(entry, str)
        else is_same_command(command, entry.exact)
        for entry in allow
    )
