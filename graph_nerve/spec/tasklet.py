"""The schema of a tasklet."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator
from pydantic.json_schema import SkipJsonSchema

from graph_nerve.core.text import did_you_mean
from graph_nerve.spec.action import ActionSpec, Group, Name, Timeout
from graph_nerve.spec.definition import Definition, optional
from graph_nerve.spec.document import typed
from graph_nerve.spec.integrations import Evaluator, McpServer
from graph_nerve.spec.namespaces import DEFAULT_NAMESPACES, HTTP_TARGET, NAMESPACES
from graph_nerve.spec.section import Texts, listed
from graph_nerve.spec.variables import Reference, references

STDIN = "STDIN"


def _namespace(name: str) -> str:
    if name.lower() not in (*NAMESPACES, "*"):
        raise ValueError(f"there is no namespace '{name}': {did_you_mean(name, NAMESPACES)}")
    return name.lower()


Namespace = Annotated[str, AfterValidator(_namespace)]


class Tasklet(Definition, frozen=True):
    """An agent, as `load` returns it."""

    kind: SkipJsonSchema[Literal["tasklet"]] = "tasklet"
    children: SkipJsonSchema[dict[str, "Tasklet"]] = {}
    """The sub-agents and judges, by the name of their action."""

    system_prompt: str
    """The agent's background."""
    prompt: str | None = None
    """The task, and the first goal. `-P` overrides it."""
    guidance: Texts = ()
    """Rules, added to the built-in ones."""
    using: Annotated[tuple[Namespace, ...], BeforeValidator(listed)] = ("*",)
    """Built-in namespaces. `'*'` stands for memory, goal, planning, task and time."""
    timeout: Timeout = 300
    """The time limit of one action."""
    env: dict[str, str] = {}
    """Environment variables for every command. Provider keys reach a command only this way."""
    allow_paths: Texts = ()
    """More files and folders that the `filesystem` namespace may use."""
    functions: tuple[Group, ...] = ()
    """Groups of actions. Also spelt `tool_box`."""
    mcp: dict[Name, McpServer] = {}
    """MCP servers, by name."""
    evaluator: Evaluator | None = None
    """A program that watches the run."""
    output: Annotated[dict[str, Any], BeforeValidator(typed)] | None = None
    """A JSON Schema that the result must fit."""

    @property
    def namespaces(self) -> list[str]:
        names = (DEFAULT_NAMESPACES if name == "*" else (name,) for name in self.using)
        return list(dict.fromkeys(name for group in names for name in group))

    @property
    def actions(self) -> list[ActionSpec]:
        return [action for group in self.functions for action in group.actions]

    def placed_actions(self) -> Iterator[tuple[tuple[str | int, ...], ActionSpec]]:
        """Each action, with its path in the document."""
        for g, group in enumerate(self.functions):
            for a, action in enumerate(group.actions):
                yield ("functions", g, "actions", a), action

    @property
    def can_finish(self) -> bool:
        ends = (a.complete_task or a.alias == "task.task_complete" for a in self.actions)
        return "task" in self.namespaces or bool(self.evaluator) or any(ends)

    @property
    def provides(self) -> set[str]:
        """The variables that its actions set."""
        return {name for a in self.actions for name in (a.store_to, *a.define) if name}

    @property
    def constants(self) -> dict[str, str]:
        """What `define` sets without a variable, which holds before its action has run too."""
        defined = (pair for action in self.actions for pair in action.define.items())
        return {name: text for name, text in defined if "$" not in text}

    def references(self, *, own_prompt: bool = True) -> Iterator[Reference]:
        if own_prompt:
            yield from references(self.prompt or "")
        for text in (*self.env.values(), *self.allow_paths):
            yield from references(text)
        for server in self.mcp.values():
            yield from server.references()
        yield from optional(self._read_by_actions(), self.provides)
        yield from (Reference(name, "") for name in self.secrets)

    def _read_by_actions(self) -> Iterator[Reference]:
        if "http" in self.namespaces or any(a.alias == "http.http_request" for a in self.actions):
            yield Reference(HTTP_TARGET)
        for word in self.evaluator.command if self.evaluator else ():
            yield from references(word)
        for action in self.actions:
            yield from (found for found in action.references() if not found.argument)
            if child := self.children.get(action.name):
                passed = {name.lower() for name in (STDIN, *action.args)}
                yield from (one for one in child.references() if one.name.lower() not in passed)
