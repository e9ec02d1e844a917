"""The schema of hooks: commands that get an event of the run as JSON on stdin."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, ClassVar, get_args

from pydantic import BeforeValidator
from pydantic.json_schema import SkipJsonSchema

from graph_nerve.core.events import HookKind
from graph_nerve.spec.action import Command, Timeout
from graph_nerve.spec.section import Section, Texts


class Hook(Section, frozen=True, extra="forbid"):
    """One command, with the calls that it is for."""

    command: Command
    """The program and its arguments. `$NAME` comes only from `-D` and the environment."""
    actions: Texts = ()
    """The actions and `tool` stages whose calls it is for. Absent: all."""
    timeout: Timeout = 30
    """Its time limit."""
    read_only: bool = False
    """It changes nothing, so `--read-only` may run it."""


def _to_list(value: Any) -> Any:
    """Reads a single hook as a list, and a text as a hook with that `command`."""
    listed = value if isinstance(value, list | tuple) else [value]
    if not any(isinstance(hook, str) for hook in listed):
        return listed  # The list from the file knows its lines, and a copy wouldn't.
    return [{"command": hook} if isinstance(hook, str) else hook for hook in listed]


HookList = Annotated[
    tuple[Hook, ...],
    BeforeValidator(_to_list, json_schema_input_type=str | Hook | list[str | Hook]),
]


class Hooks(Section, frozen=True, extra="forbid"):
    """The hooks of a tasklet, a workflow or the operator."""

    derived: ClassVar[frozenset[str]] = frozenset({"folder"})
    folder: SkipJsonSchema[Path | None] = None
    """Where the operator's hooks run. A tasklet's run in its own folder."""

    before_call: HookList = ()
    """Runs before a call and its approval. Any ending but exit code 0 denies the call."""
    after_call: HookList = ()
    """Runs after a call. What it prints is added to the result."""
    on_pause: HookList = ()
    """Runs when the run has paused."""
    on_finish: HookList = ()
    """Runs when the run has ended, well or badly."""

    @property
    def notifies(self) -> bool:
        return bool(self.on_pause or self.on_finish)

    def each(self) -> Iterator[tuple[HookKind, Hook]]:
        return ((kind, hook) for kind in get_args(HookKind) for hook in getattr(self, kind))
