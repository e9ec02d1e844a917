"""The schema of a tasklet."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, ClassVar

from pydantic import AfterValidator, BeforeValidator, NonNegativeInt

from graph_nerve.core.settings import Seconds
from graph_nerve.core.text import did_you_mean
from graph_nerve.spec.action import ActionSpec, Group, Timeout
from graph_nerve.spec.section import Section
from graph_nerve.spec.variables import Reference, references

DEFAULT_NAMESPACES = ("memory", "goal", "planning", "task", "time")
NAMESPACES = DEFAULT_NAMESPACES


def _namespace(name: str) -> str:
    if name.lower() not in (*NAMESPACES, "*"):
        raise ValueError(f"there is no namespace '{name}': {did_you_mean(name, NAMESPACES)}")
    return name.lower()


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


Texts = Annotated[tuple[str, ...], BeforeValidator(_listed)]
Namespace = Annotated[str, AfterValidator(_namespace)]


class Limits(Section, frozen=True):
    steps: NonNegativeInt = 100
    """Model replies. 0: no limit."""
    tokens: NonNegativeInt = 0
    """Input plus output tokens. 0: no limit."""
    time: Seconds = 0
    """Wall time, not counting pauses. 0: no limit."""


class Tasklet(Section, frozen=True):
    """An agent, as `load` returns it."""

    derived: ClassVar[frozenset[str]] = frozenset({"name", "folder", "warnings"})
    name: str = "tasklet"
    folder: Path = Path()
    warnings: tuple[str, ...] = ()

    system_prompt: str
    """The agent's background."""
    prompt: str | None = None
    """The task, and the first goal. `-P` overrides it."""
    guidance: Texts = ()
    """Rules, added to the built-in ones."""
    using: Annotated[tuple[Namespace, ...], BeforeValidator(_listed)] = ("*",)
    """Built-in namespaces. `'*'` stands for memory, goal, planning, task and time."""
    generator: str | None = None
    """The model. `-G` overrides it."""
    timeout: Timeout = 300
    """The time limit of one action."""
    limits: Limits = Limits()
    """The run's budget. Flags override it."""
    secrets: Texts = ()
    """Variables whose values are masked everywhere and never stored."""
    env: dict[str, str] = {}
    """Environment variables for every command. Provider keys reach a command only this way."""
    functions: tuple[Group, ...] = ()
    """Groups of actions. Also spelt `tool_box`."""

    @property
    def namespaces(self) -> list[str]:
        names = (DEFAULT_NAMESPACES if name == "*" else (name,) for name in self.using)
        return list(dict.fromkeys(name for group in names for name in group))

    @property
    def actions(self) -> list[ActionSpec]:
        return [action for group in self.functions for action in group.actions]

    @property
    def can_finish(self) -> bool:
        return "task" in self.namespaces or any(action.complete_task for action in self.actions)

    def references(self, *, own_prompt: bool = True) -> Iterator[Reference]:
        """The variables that a run reads. One that an action stores need not exist at the start."""
        if own_prompt:
            yield from references(self.prompt or "")
        for value in self.env.values():
            yield from references(value)
        stored = {action.store_to for action in self.actions}
        for action in self.actions:
            for found in action.references():
                if not found.argument:
                    yield Reference(found.name, "") if found.name in stored else found
        yield from (Reference(name, "") for name in self.secrets)
