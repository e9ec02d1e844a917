"""The schema of a workflow: stages, and the graph that their `needs` make."""

import json
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field
from pydantic.json_schema import SkipJsonSchema

from graph_nerve.spec.action import ActionSpec, Command, Group, Name, Timeout
from graph_nerve.spec.definition import Definition
from graph_nerve.spec.document import Bare, parse_scalars
from graph_nerve.spec.references import Reference, exclude, find_references, make_optional
from graph_nerve.spec.section import Section, Texts
from graph_nerve.spec.tasklet import MaxParallel, Tasklet, Toolbox

ITEM = "ITEM"
COMMAND = "command"
"""The name of a tool stage's one action."""
TOOL_KEYS = ("confirm", "read_only", "idempotent", "timeout", "cwd")


def _to_source(value: Any) -> Any:
    """Turns a YAML list, mapping or date into a literal, so 2025-01-02 is no subtraction."""
    is_literal = isinstance(value, Bare) and re.fullmatch(r"\d[\d.:/-]*", value)
    if isinstance(value, str) and not is_literal:
        return value
    return json.dumps(parse_scalars(value, exact=True), ensure_ascii=False)


Expression = Annotated[str, BeforeValidator(_to_source, json_schema_input_type=Any)]


class Stage(Section, frozen=True, serialize_by_alias=True):
    """One stage of a workflow."""

    tasklet: str | None = None
    """The tasklet to run. Absent: the one that has the stage's name."""
    tool: Command | None = None
    """A command to run in place of a tasklet, with no model. JSON output becomes data."""
    generator: str | None = None
    """The model of this stage."""
    needs: Texts | None = None
    """The stages to wait for. Absent: the one above. `[]`: none."""
    condition: Expression | None = Field(None, alias="if")
    """An expression. The stage is skipped if it is false."""
    passed: dict[Name, Expression] = Field({}, alias="with")
    """Variables for this stage alone, each with its expression."""
    for_each: Expression | None = None
    """An expression that gives a list. The stage runs once for each `item`."""
    max_parallel: MaxParallel = 1
    """How many items run at once."""
    until: Expression | None = None
    """An expression. The stage runs again while it is false."""
    max_rounds: Annotated[int, Field(gt=0)] | None = None
    """Required with `until`. The stage fails if `until` is still false after this many rounds."""
    store_to: str | None = None
    """Keep the stage's result in this variable."""
    confirm: bool = False
    """With `tool`: ask a person first."""
    read_only: bool = False
    """With `tool`: it changes nothing, so it may run under `--read-only`, and after a crash."""
    idempotent: bool = False
    """With `tool`: running it twice does no harm, so it is run again if a crash cut it short."""
    timeout: Timeout | None = None
    """With `tool`: its time limit. Absent: 300 s."""
    cwd: str = ""
    """With `tool`: the folder to run in. Absent: the workflow's."""

    @property
    def variables(self) -> set[str]:
        return {*self.passed, ITEM} if self.for_each else set(self.passed)

    def expressions(self) -> Iterator[tuple[tuple[str, ...], str]]:
        """Yields each expression with its path in the stage."""
        own = {"if": self.condition, "for_each": self.for_each, "until": self.until}
        yield from (((key,), source) for key, source in own.items() if source is not None)
        yield from ((("with", name), source) for name, source in self.passed.items())

    def wrap_tool(self, name: str, folder: Path) -> Tasklet:
        """Returns a tasklet that holds the command, so that it is run as any action is."""
        action = ActionSpec(
            name=COMMAND,
            tool=self.tool,
            complete_task=True,
            store_to=None if self.for_each else self.store_to,
            **{key: getattr(self, key) for key in TOOL_KEYS},
        )
        return Tasklet(
            name=name,
            folder=folder,
            system_prompt="",
            prompt=shlex.join(self.tool or ()),
            using=(),
            functions=(Group(actions=(action,)),),
        )


def _default_to_empty(stage: Any) -> Any:
    return {} if stage is None else stage


def identifier_of(stage: str) -> str:
    """Returns the name by which an expression reads a stage's result."""
    return re.sub(r"\W", "_", stage)


class Workflow(Definition, frozen=True):
    """Stages that form a graph, as `load` returns them."""

    kind: SkipJsonSchema[Literal["workflow"]] = "workflow"
    children: SkipJsonSchema[dict[str, Tasklet]] = {}

    tasks: dict[
        str,
        Annotated[Stage, BeforeValidator(_default_to_empty, json_schema_input_type=Stage | None)],
    ] = {}
    """The stages, by name."""
    report: str | None = None
    """The result: a text with variables. Absent: the result of the last stage that ran."""

    @cached_property
    def needs(self) -> dict[str, tuple[str, ...]]:
        """The stages that each one waits for."""
        needs = {}
        above: tuple[str, ...] = ()
        for name, stage in self.tasks.items():
            needs[name] = above if stage.needs is None else tuple(dict.fromkeys(stage.needs))
            above = (name,)
        return needs

    @cached_property
    def is_list(self) -> bool:
        """Whether each stage follows the one above, so that no two run at once."""
        names = list(self.tasks)
        return all(self.ancestors(name) == set(names[:index]) for index, name in enumerate(names))

    def ancestors(self, name: str) -> set[str]:
        """Returns the stages that have ended before `name` begins."""
        found: set[str] = set()
        waiting = [name]
        while waiting:
            needs = self.needs[waiting.pop()]
            new = {need for need in needs if need in self.tasks} - found
            found |= new
            waiting += new
        return found

    def set_by(self, stages: set[str]) -> set[str]:
        """Returns the variables that these stages pass on. An item passes on only its result."""
        names = {self.tasks[name].store_to or "" for name in stages}
        whole = (name for name in stages & self.children.keys() if not self.tasks[name].for_each)
        return names.union(*(self.children[name].provides for name in whole))

    def _find_references(self, own_prompt: bool) -> Iterator[Reference]:
        for name, tasklet in self.children.items():
            stage = self.tasks[name]
            provided = self.set_by(self.ancestors(name))
            yield from make_optional(exclude(tasklet.references(), stage.variables), provided)
            if stage.until:  # A loop's expressions can read what its last round has set.
                provided |= self.set_by({name})
            yield from make_optional(self._expression_references(stage), provided)
        yield from make_optional(find_references(self.report or ""), self.set_by({*self.tasks}))
        if self.sandbox:
            yield from self.sandbox.references()
        yield from (Reference(name, "") for name in self.secrets)

    @property
    def passed(self) -> set[str]:
        """The variables that `with` and `for_each` set."""
        return {name for stage in self.tasks.values() for name in stage.variables}

    def _expression_references(self, stage: Stage) -> Iterator[Reference]:
        for _, source in stage.expressions():
            from graph_nerve.spec.expressions import ExpressionError, names_in

            with suppress(ExpressionError):  # The loader reports it.
                names = names_in(source) - {*map(identifier_of, self.tasks)}
                default = "" if re.search(r"\bdefault\b|\bdefined\b", source) else None
                yield from (Reference(name, default) for name in sorted(names) if name.isupper())

    def outline(self) -> Iterator[tuple[str, str | None]]:
        for number, (name, tasklet) in enumerate(self.children.items(), 1):
            stage = self.tasks[name]
            lines = [f"needs: {', '.join(stage.needs)}"] if stage.needs else []
            lines += [f"{' '.join(path)}: {source}" for path, source in stage.expressions()]
            prompt = (tasklet.prompt or "").strip()
            lines.append(f"$ {prompt}" if stage.tool else prompt)
            yield f"{number}. {name}", "\n".join(lines)
        yield "report", self.report


Runnable = Tasklet | Workflow


def parts_of(definition: Workflow | Toolbox) -> Iterator[Workflow | Toolbox]:
    """Yields the definition and all that it imports or runs, at any depth."""
    for part in definition.toolboxes if isinstance(definition, Tasklet) else (definition,):
        yield part
        for child in part.children.values():
            yield from parts_of(child)
