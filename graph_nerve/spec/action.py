"""The schema of an action, with its arguments, its `query` and its `allow` list."""

import re
import shlex
from collections.abc import Collection, Iterable, Iterator
from typing import Annotated, Any, ClassVar, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeInt,
    PositiveInt,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    field_validator,
)

from graph_nerve.core.allow import is_same_command, split_plain_command, starts_with
from graph_nerve.core.outcome import SHOWN_OUTPUT
from graph_nerve.core.text import as_text, did_you_mean
from graph_nerve.spec.document import parse_scalars
from graph_nerve.spec.http import HttpRequest
from graph_nerve.spec.limits import Seconds
from graph_nerve.spec.namespaces import BUILTINS, is_plugin
from graph_nerve.spec.references import Reference, find_references
from graph_nerve.spec.section import Example, Section, as_list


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
    if isinstance(entry, dict) and len(entry) == 1:
        [(key, command)] = entry.items()
        if isinstance(command, str) and key.lower() == "exact" and command.strip():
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
    return any(_matches(command, entry) for entry in allow)


def _matches(command: str, entry: str | ExactCommand) -> bool:
    if isinstance(entry, str):
        return starts_with(command, split_plain_command(entry) or ())
    return is_same_command(command, entry.exact)


_TYPES: dict[str, Any] = {
    "string": str,
    "integer": int,
    "number": int | float,
    "boolean": bool,
    "array": list,
    "object": dict,
}


def _as_type(written: Any, kind: str) -> Any:
    """Reads a YAML value as the JSON type `kind`, or raises `ValueError`."""
    if kind == "string" and isinstance(written, str):
        return str(written)
    value = parse_scalars(written)
    if not isinstance(value, _TYPES[kind]):
        raise ValueError(f"'{value}' is no {kind}: change it, or the 'type'")
    return value


class Argument(Section, frozen=True):
    """A named argument of an action, or an input of a tasklet."""

    type: Literal["string", "integer", "number", "boolean", "array", "object"] = "string"
    """The type that the model must send. A command gets any type but a string as JSON."""
    description: str = ""
    """What the model is told about it."""
    enum: tuple[Any, ...] = ()
    """The only values allowed."""
    format: str = ""
    """A JSON Schema format that a string must have, such as `date`."""
    default: Any = None
    """Makes the argument optional."""
    example: Example = ""
    """A value to show the model."""

    @field_validator("enum", "default")
    @classmethod
    def _check_type(cls, written: Any, info: ValidationInfo) -> Any:
        if written is None:
            return None
        kind = info.data.get("type", "string")
        if info.field_name == "enum":
            return tuple(_as_type(value, kind) for value in written)
        default = _as_type(written, kind)
        allowed = info.data.get("enum")
        if allowed and default not in allowed:
            raise ValueError(f"'{default}' is not in 'enum': add it there")
        return default

    @property
    def json_schema(self) -> dict[str, Any]:
        example = self.example and f"Example: {self.example}"
        facts = {
            "type": self.type,
            "description": f"{self.description} {example}".strip() or None,
            "enum": list(self.enum) or None,
            "format": self.format or None,
            "default": self.default,
            "items": {} if self.type == "array" else None,
        }
        return {key: value for key, value in facts.items() if value is not None}

    @property
    def has_type_as_example(self) -> bool:
        """Whether it was written as `name: integer`, which gives an example and no type."""
        words = {*_TYPES, "int", "float", "bool", "str"}
        return self.model_fields_set == {"example"} and self.example in words

    @property
    def sample(self) -> str:
        """An example value. One that starts with a dash wins, as it shows that dashes are fine."""
        values = map(as_text, (self.example, *self.enum, self.default or ""))
        return max(values, key=lambda value: value.startswith("-"))


def _expand_example(value: Any) -> Any:
    """Reads `name: VALUE` as an argument with that example, unless VALUE describes an argument."""
    if isinstance(value, Argument):
        return value
    if isinstance(value, dict) and any(key.lower() in Argument.model_fields for key in value):
        return value
    return {"example": value or ""}


ArgumentOrExample = Annotated[
    Argument, BeforeValidator(_expand_example, json_schema_input_type=Argument | str | float | bool)
]


_QUERY_TEMPLATE = (
    "Passages:\n\n{context_str}\n\n"
    "Answer from these passages alone, and name your source. If they don't say, say so.\n"
    "Question: {query_str}"
)
_REFINE_TEMPLATE = (
    "Question: {query_str}\nAnswer so far: {existing_answer}\n\nMore passages:\n\n{context_msg}\n\n"
    "Write the answer again, improved if these passages add to it."
)


def _require_passages(template: str) -> str:
    if "{context_str}" not in template and "{context_msg}" not in template:
        raise ValueError("it has no place for the passages: add {context_str}")
    return template


Template = Annotated[str, AfterValidator(_require_passages)]


class Query(Section, frozen=True):
    """An action that searches the tasklet's documents."""

    top_k: PositiveInt | None = None
    """How many passages to use. Absent: the `top_k` of `rag`."""
    template: Template = _QUERY_TEMPLATE
    """The prompt for the first batch of passages. It has `{context_str}` and `{query_str}`."""
    refine_template: Template = _REFINE_TEMPLATE
    """The prompt for each further batch. It also has `{existing_answer}` and `{context_msg}`."""
    sources: bool = True
    """Put each passage's source before it."""


KINDS = ("tool", "python", "http", "alias", "tasklet", "judge", "query")
_PYTHON_SOURCE = r".+\.py|\w+(\.\w+)*"
_SHELL_OPERATOR = re.compile(r"\|\|?|&&?|<|[12&]?>>?(&[12]|/dev/null)?")


def _name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
        raise ValueError(f"'{name}' won't do as a name: use up to 64 letters, digits, _ and -")
    return name


def _argument_name(name: str) -> str:
    if name != name.strip("-"):
        raise ValueError(f"write '{name}' without its dashes: the command gets --{name.strip('-')}")
    return _name(name)


def _python_target(target: str) -> str:
    if not re.fullmatch(rf"({_PYTHON_SOURCE}):\w+", target):
        raise ValueError("write it as file.py:function, or package.module:function")
    return target


def _python_source(source: str) -> str:
    if not re.fullmatch(_PYTHON_SOURCE, source):
        cure = "for one function, put an action under 'tools'"
        raise ValueError(f"write it as file.py, or package.module: {cure}")
    return source


def _builtin(alias: str, info: ValidationInfo) -> str:
    if alias not in BUILTINS and not is_plugin(alias.partition(".")[0], info):
        raise ValueError(f"there is no built-in '{alias}': {did_you_mean(alias, BUILTINS)}")
    return alias


def _mime_type(text: str) -> str:
    if not re.fullmatch(r"[\w.+-]+/[\w.+*-]+", text):
        raise ValueError("write it like image/png")
    return text.lower()


def _words(command: Any) -> Any:
    if isinstance(command, str):  # As in a shell, a backslash joins two lines, except in quotes.
        command = re.sub(r"""('[^']*'|"(?:\\.|[^"\\])*"|\\.)|\\\n""", r"\1", command)
    try:
        words = shlex.split(command) if isinstance(command, str) else command
    except ValueError as error:
        raise ValueError(f"{str(error).lower()}: quote it as you would in a shell") from None
    if not words:
        raise ValueError("the command is empty: name a program, or remove the key")
    if isinstance(command, str):
        _refuse_operators(command)
    return words


def _refuse_operators(command: str) -> None:
    """Raises for an unquoted `|`, `>` or the like, which the program would get as an argument."""
    unquoted = re.sub(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*\"""", "_", command, flags=re.DOTALL)
    if re.search(r"\n[^\s-]", unquoted.strip()):  # An indented line, or an option, only goes on.
        raise ValueError(
            "commands run with no shell, so the later lines would be words of the first: "
            "use sh -c '...' with set -e, or indent them if they belong to one command"
        )
    for word in unquoted.split():
        if word.rpartition("/")[2] == "ssh":  # The rest goes to the other machine's shell.
            return
        if word == ";" and "-exec" in unquoted:  # It ends the command that find runs.
            continue
        if _SHELL_OPERATOR.fullmatch(word) or re.search(r";|&&|\$\(|`", word):
            raise ValueError(
                f"commands run with no shell, so {word} would be a plain word: "
                f"use sh -c '...', or write '{word}' in quotes if you mean that"
            )


Name = Annotated[str, AfterValidator(_name)]
ArgumentName = Annotated[str, AfterValidator(_argument_name)]
Command = Annotated[
    tuple[str, ...], BeforeValidator(_words, json_schema_input_type=str | list[str])
]
Environment = dict[Annotated[str, AfterValidator(_name)], str]
Timeout = Annotated[Seconds, Field(gt=0)]


class ActionSpec(Section, frozen=True):
    """An action, as a tasklet defines it."""

    work: ClassVar[tuple[str, ...]] = KINDS

    name: Name
    """The name by which the model calls it."""
    description: str = ""
    """What the model is told about it."""
    example_payload: Example | None = None
    """If present, the action takes one main text argument, `payload`."""
    args: dict[ArgumentName, ArgumentOrExample] = {}
    """Named arguments, each with an example value or a description of its type."""
    tool: Command | None = None
    """A command, run with no shell in the tasklet's folder."""
    python: Annotated[str, AfterValidator(_python_target)] | None = None
    """`file.py:name` or `module:name`: a function, class or LangChain tool, with its arguments."""
    http: HttpRequest | None = None
    """A request to an API. The body of the response is the output."""
    alias: Annotated[str, AfterValidator(_builtin)] | None = None
    """`namespace.action`: a built-in under another name."""
    tasklet: str | None = None
    """Another tasklet, run as a sub-agent with the payload in `$STDIN`."""
    judge: str | None = None
    """Like `tasklet`, but run on the `-J` model."""
    query: Query | None = None
    """Searches `rag` for the payload, and has the model answer from the passages found."""
    then: str | None = None
    """Hand the output to this action, whose output the model then sees."""
    replaces: str | None = None
    """Take the name of this built-in or imported action. `then` can still name the original."""
    hidden: bool = False
    """Don't offer it to the model: only `then` reaches it."""
    define: dict[str, str] = {}
    """Variables to set for each call, with their values. They are kept if the call succeeds."""
    mime_type: Annotated[str, AfterValidator(_mime_type)] | None = None
    """With `image/*` the output is base64, and is given to the model as a picture."""
    env: Environment = {}
    """Environment variables for the command, added to the tasklet's."""
    cwd: str = ""
    """The folder in which `tool` or `python` runs, such as `$PWD`. Absent: the tasklet's."""
    timeout: Timeout | None = None
    """Overrides the tasklet's `timeout`."""
    max_shown_output: NonNegativeInt = SHOWN_OUTPUT
    """Characters shown in the terminal. It does not limit what the model sees."""
    ignore_stderr: bool = False
    """Drop the command's stderr."""
    complete_task: bool = False
    """The task is complete once this action has succeeded; its output is the result."""
    complete_on_exit: Annotated[int, Field(ge=1, le=255)] | None = None
    """With `tool`: this exit code completes the task, with stdout as the result."""
    store_to: str | None = None
    """Keep the output in this variable."""
    confirm: bool = False
    """Ask a person before each call."""
    allow: Allow = ()
    """With `confirm`, if the payload is a shell command: the commands that need no approval."""
    read_only: bool = False
    """It changes nothing, so it may run under `--read-only`, beside others, and after a crash."""
    parallel: bool = False
    """It may run beside the other `parallel` and `read_only` calls of a reply."""
    idempotent: bool = False
    """Running it twice does no harm, so it is run again if a crash cut it short."""

    def references(self) -> Iterator[Reference]:
        for text in (*(self.tool or ()), self.cwd, *self.env.values(), *self.define.values()):
            yield from find_references(text)
        if self.http:
            for _, text in self.http.templates():
                yield from find_references(text)

    @property
    def examples(self) -> dict[str, str]:
        named = {name: argument.sample for name, argument in self.args.items()}
        return {"payload": self.example_payload or "", **named}

    @property
    def returns_picture(self) -> bool:
        return (self.mime_type or "").startswith("image/")

    @property
    def takes_payload(self) -> bool:
        if self.example_payload is not None:
            return True
        if "payload" in self.args:
            return False
        if self.query is not None:
            return True
        if (self.tasklet or self.judge or self.replaces) and not self.args:
            return True
        return any(reference.argument == "payload" for reference in self.references())


class Group(Section, frozen=True):
    """Actions under one name and description."""

    work: ClassVar[tuple[str, ...]] = ("actions", "python")

    name: str = ""
    """A heading for its actions."""
    description: str = ""
    """What the model is told about the group."""
    actions: tuple[ActionSpec, ...] = ()
    """Also spelt `tools`."""
    python: Annotated[str, AfterValidator(_python_source)] | None = None
    """A Python file or module. Each of its public functions becomes an action."""
