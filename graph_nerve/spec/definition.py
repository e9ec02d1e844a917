"""What tasklets and workflows have in common, including `sandbox:`."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, ClassVar

from pydantic import AfterValidator, BeforeValidator, TypeAdapter, ValidationError
from pydantic.json_schema import SkipJsonSchema

from graph_nerve.core.text import as_text
from graph_nerve.spec.action import ArgumentOrExample
from graph_nerve.spec.document import parse_scalars
from graph_nerve.spec.hooks import Hooks
from graph_nerve.spec.limits import Limits
from graph_nerve.spec.references import Reference, exclude, find_references
from graph_nerve.spec.section import Section, Texts
from graph_nerve.views.html import definition_html


def _reject_wildcards(paths: tuple[str, ...]) -> tuple[str, ...]:
    for path in paths:
        if "*" in path:
            raise ValueError(f"'{path}' would match nothing: name each file, or their folder")
    return paths


Paths = Annotated[Texts, AfterValidator(_reject_wildcards)]


class SandboxSpec(Section, frozen=True):
    """What sandboxed actions may write, see and reach."""

    network: bool = False
    """Allow the network."""
    write: Paths = ()
    """Files and folders that may be written, besides the working folder."""
    hide: Paths = ()
    """Files and folders that can't be read, besides the data folder and credentials."""

    def references(self) -> Iterator[Reference]:
        for text in (*self.write, *self.hide):
            yield from find_references(text)


def _switch(value: Any) -> Any:
    """Reads `true` as a sandbox with the defaults, and `false` as none."""
    if value is None or isinstance(value, dict | SandboxSpec):
        return value
    try:
        return {} if TypeAdapter(bool).validate_python(value) else None
    except ValidationError:
        raise ValueError("write true, or a mapping with 'network', 'write' or 'hide'") from None


SandboxOrSwitch = Annotated[
    SandboxSpec | None, BeforeValidator(_switch, json_schema_input_type=SandboxSpec | bool)
]


def _input_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]{0,63}", name):
        raise ValueError(f"'{name}' won't do for a variable: use letters, digits and _")
    return name


Inputs = dict[Annotated[str, AfterValidator(_input_name)], ArgumentOrExample]


class Definition(Section, frozen=True):
    """The keys that tasklets and workflows share."""

    derived: ClassVar[frozenset[str]] = frozenset(
        {"kind", "folder", "warnings", "children", "packages", "secrets_file"}
    )
    folder: SkipJsonSchema[Path] = Path()
    warnings: SkipJsonSchema[tuple[str, ...]] = ()
    secrets_file: SkipJsonSchema[Path | None] = None
    """Its file, if a secret is written out in it. A stored run reads the secret there again."""

    name: str = ""
    """The display name. Absent: the name of its file or folder."""
    description: str = ""
    """What it is for. Its own model doesn't read this, but the clients of `serve` do."""
    inputs: Inputs = {}
    """Its parameters: variables, typed as `args` are. A remote caller may set only these."""
    generator: str | None = None
    """The model. `-G` overrides it, except in a sub-agent or a stage."""
    fallback: Texts | None = None
    """Models to go on with in an outage, in order. `[]`: none. `--fallback` overrides it."""
    model_options: Annotated[dict[str, Any], BeforeValidator(parse_scalars)] = {}
    """More fields for each request to the model, passed to the provider as they are."""
    limits: Limits = Limits()
    """Limits on steps, tokens, cost and time. The `--max-*` flags override those of the run."""
    fail_if: str | None = None
    """An expression over `result`. If it holds, the exit code is 5. `--fail-if` overrides it."""
    hooks: Hooks | None = None
    """Commands that run around each call, in sub-agents and stages too, and when the run stops."""
    sandbox: SandboxOrSwitch = None
    """`true`, or a mapping. It confines every action, also in sub-agents and stages."""
    secrets: Texts = ()
    """Variables whose values are masked everywhere and never stored."""

    def is_secret(self, variable: str) -> bool:
        return variable.lower() in map(str.lower, self.secrets)

    def references(self, *, own_prompt: bool = True) -> Iterator[Reference]:
        """Yields the variables that a run reads. Those that it sets itself get an empty default."""
        for name, argument in self.inputs.items():
            yield Reference(name, None if argument.default is None else as_text(argument.default))
        yield from exclude(self._find_references(own_prompt), set(self.inputs))

    def _find_references(self, own_prompt: bool) -> Iterator[Reference]:
        raise NotImplementedError

    def outline(self) -> Iterator[tuple[str, str | None]]:
        """Yields its main parts for a notebook to show, each with a label."""
        yield from ()

    def _repr_html_(self) -> str:
        names = dict.fromkeys(name for name, default in self.references() if default != "")
        facts = [
            ("about", self.description),
            *self.outline(),
            ("fail if", self.fail_if),
            ("generator", self.generator),
            ("variables", ", ".join(names)),
            ("warnings", "\n".join(self.warnings)),
        ]
        return definition_html(type(self).__name__.lower(), self.name, facts)
