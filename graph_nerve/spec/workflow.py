"""The schema of a workflow: tasklets in sequence."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator
from pydantic.json_schema import SkipJsonSchema

from graph_nerve.spec.definition import Definition
from graph_nerve.spec.references import Reference, find_references, make_optional
from graph_nerve.spec.section import Section
from graph_nerve.spec.tasklet import Tasklet, Toolbox


class Stage(Section, frozen=True):
    generator: str | None = None
    """The model of this stage."""
    store_to: str | None = None
    """Keep the stage's result in this variable."""


def _default_to_empty(stage: Any) -> Any:
    return {} if stage is None else stage


class Workflow(Definition, frozen=True):
    """Tasklets in sequence, as `load` returns them."""

    kind: SkipJsonSchema[Literal["workflow"]] = "workflow"
    children: SkipJsonSchema[dict[str, Tasklet]] = {}

    tasks: dict[
        str,
        Annotated[Stage, BeforeValidator(_default_to_empty, json_schema_input_type=Stage | None)],
    ] = {}
    """The stages in order, each named after a tasklet beside this file."""
    report: str | None = None
    """The result: a text with variables. Absent: the last stage's result."""

    def references(self, *, own_prompt: bool = True) -> Iterator[Reference]:
        provided: set[str] = set()
        for name, tasklet in self.children.items():
            yield from make_optional(tasklet.references(), provided)
            provided |= tasklet.provides | {self.tasks[name].store_to or ""}
        yield from make_optional(find_references(self.report or ""), provided)
        yield from self.sandbox.references() if self.sandbox else ()
        yield from (Reference(name, "") for name in self.secrets)

    def outline(self) -> Iterator[tuple[str, str | None]]:
        for number, (name, stage) in enumerate(self.children.items(), 1):
            yield f"{number}. {name}", (stage.prompt or "").strip()
        yield "report", self.report


Runnable = Tasklet | Workflow


def parts_of(definition: Workflow | Toolbox) -> Iterator[Workflow | Toolbox]:
    """Yields the definition and all that it imports or runs, at any depth."""
    for part in definition.toolboxes if isinstance(definition, Tasklet) else (definition,):
        yield part
        for child in part.children.values():
            yield from parts_of(child)
