"""Validating YAML against a pydantic model, and reporting each problem's line and how to fix it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from typing import Annotated, Any, ClassVar, NamedTuple, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ModelWrapValidatorHandler,
    ValidationError,
    ValidationInfo,
    model_validator,
)
from pydantic_core import ErrorDetails

from graph_nerve.core.errors import TaskletError
from graph_nerve.core.text import as_text, did_you_mean
from graph_nerve.spec.document import Items, Mapping, Place, parse_scalars
from graph_nerve.spec.inert import explain_false_guard, is_metadata, names_a_command

SPELLINGS = {
    "tool_box": "functions",
    "toolbox": "functions",
    "tools": "actions",
    "mcpservers": "mcp",
    "mcp_servers": "mcp",
    "serverurl": "url",
    "httpurl": "url",
    "includetools": "tools",
    "disabledtools": "disabled_tools",
    "excludetools": "disabled_tools",
    "transport": "type",
    "transporttype": "type",
}
_REMARKS = {"name", "description", "example"}  # Misspelling one of these changes no behaviour.
_TEXT = "must be text: put it in quotes if it holds ': ' or starts with { or ["
_LIST = "must be a list: start each entry with '- '"
_KEYS = "must be a mapping: write 'key: value' lines"
_CURES = {
    "string_type": _TEXT,
    "tuple_type": _LIST,
    "list_type": _LIST,
    "dict_type": _KEYS,
    "model_type": _KEYS,
    "bool_parsing": "must be true or false",
    "int_parsing": "must be a whole number",
}

Example = Annotated[
    str,
    BeforeValidator(
        lambda value: value if isinstance(value, str) else as_text(parse_scalars(value)),
        json_schema_input_type=Any,
    ),
]
"""Text, even if it was written as JSON without quotes."""


def as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


Texts = Annotated[tuple[str, ...], BeforeValidator(as_list, json_schema_input_type=str | list[str])]


class Problem(NamedTuple):
    """Something wrong at a path of keys."""

    path: tuple[str | int, ...]
    text: str
    fatal: bool = True


@dataclass
class Findings:
    """The errors, warnings and notes about some files."""

    errors: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def raise_errors(self) -> None:
        if self.errors:
            raise TaskletError("\n".join(dict.fromkeys(self.errors + self.warnings)))


def plain_key(key: str) -> str:
    return re.sub(r"[- ]", "_", key.strip().lower())


class Section(BaseModel, frozen=True, use_attribute_docstrings=True, defer_build=True):
    """A mapping whose keys may be in any letter case. An empty value counts as absent."""

    derived: ClassVar[frozenset[str]] = frozenset()
    """Fields that the loader fills in, and that a file can't set."""
    work: ClassVar[tuple[str, ...]] = ()
    """The keys that give it something to do. With none of them, an unknown key is an error."""
    is_strict: ClassVar[bool] = False
    """Whether each of its keys changes what happens, so that an unknown one is an error."""

    @model_validator(mode="wrap")
    @classmethod
    def _read(cls, data: Any, build: ModelWrapValidatorHandler[Self], info: ValidationInfo) -> Self:
        """Reports a wrong value and goes on without it, so that every problem is found at once."""
        if not isinstance(data, Mapping) or not isinstance(info.context, Findings):
            return build(data)
        known = cls._known_keys(data, info.context)
        try:
            return build(known)
        except ValidationError as error:
            info.context.errors += [_describe(item, data) for item in error.errors()]
            wrong = {item["loc"][0] for item in error.errors() if item["loc"]}
        required = (name for name, field in cls.model_fields.items() if field.is_required())
        stand_ins = dict.fromkeys(required, f"line_{data.place.line}")
        return build(stand_ins | {key: known[key] for key in known.keys() - wrong})

    @classmethod
    def _known_keys(cls, data: Mapping, findings: Findings) -> dict[str, Any]:
        """Returns the values by field name, and reports repeated and unknown keys."""
        fields = [
            info.alias or name for name, info in cls.model_fields.items() if name not in cls.derived
        ]
        known: dict[str, Any] = {}
        unknown = []
        for key, value in data.items():
            place = data.places[key]
            name = plain_key(key)
            if name not in fields:
                name = SPELLINGS.get(name, name)
            if name not in fields:
                unknown.append(key)
            elif name in known:
                findings.errors.append(f"{place}: '{key}' repeats '{name}': keep one")
            elif value is not None:
                known[name] = value
            elif name == "tool":
                findings.errors.append(f"{place}: '{key}' is empty: name a program, or remove it")
        is_idle = bool(cls.work) and not any(name in known for name in cls.work)
        for key in unknown:
            problem = cls._judge_unknown(key, data[key], fields, is_idle=is_idle)
            listed = findings.errors if problem.fatal else findings.warnings
            listed.append(f"{data.places[key]}: unknown key '{key}'{problem.text}")
        return known

    @classmethod
    def _judge_unknown(cls, key: str, value: Any, fields: list[str], *, is_idle: bool) -> Problem:
        """Explains an unknown key. It is fatal if ignoring it changes what the author meant."""
        name = plain_key(key)
        if is_metadata(name, fields) and not is_idle:
            return Problem((), ", which is ignored: make it a comment", fatal=False)
        choices = fields + [spelling for spelling, meant in SPELLINGS.items() if meant in fields]
        hint = did_you_mean(key, choices)
        if meant := get_close_matches(name, choices, n=1, cutoff=0.8):
            return Problem((), f": {hint}", fatal=meant[0] not in _REMARKS)
        if cure := explain_false_guard(key, fields):
            return Problem((), f", which restricts nothing: {cure}")
        if "tool" in fields and names_a_command(name):
            return Problem((), ", which runs nothing: write the command under 'tool'")
        if "functions" in fields and _lists_actions(value) and not name.startswith("x_"):
            cure = "put them in a group of 'tool_box', under its 'tools'"
            return Problem((), f", so the model would get none of its actions: {cure}")
        if is_idle and not name.startswith("x_"):
            keys = " or ".join(f"'{name}'" for name in cls.work)
            return Problem((), f", which leaves nothing to do here: use {keys}, or remove the key")
        return Problem((), f": {hint}", fatal=cls.is_strict)


def _lists_actions(value: Any) -> bool:
    """Checks for a list of actions, or of groups of them."""
    entries = value if isinstance(value, list) else []
    keys = {plain_key(key) for entry in entries if isinstance(entry, Mapping) for key in entry}
    return bool(keys & {"tool", "tools", "actions", "python", "http", "tasklet"})


def _describe(error: ErrorDetails, data: Mapping) -> str:
    path = [part for part in error["loc"] if part != "[key]"]
    name = next((part for part in reversed(path) if isinstance(part, str)), "")
    subject = f"an entry of '{name}'" if path and isinstance(path[-1], int) else f"'{name}'"
    if error["type"] == "missing":
        problem = f"{subject} is missing: add '{name}: ...'"
    elif error["type"] in _CURES:
        problem = f"{subject} {_CURES[error['type']]}"
    else:
        problem = f"{subject}: {error['msg'].removeprefix('Value error, ')}"
    return f"{place_of(data, path)}: {problem}"


def place_of(data: Any, path: Sequence[str | int]) -> Place:
    """Returns the file and line of the deepest part of `path` that the document has."""
    place: Place = data.place
    for part in path:
        if isinstance(data, Items) and isinstance(part, int) and part < len(data):
            place, data = data.places[part], data[part]
        elif isinstance(data, Mapping):
            for key in data:
                if part in (key, plain_key(key), SPELLINGS.get(plain_key(key))):
                    place, data = data.places[key], data[key]
                    break
    return place
