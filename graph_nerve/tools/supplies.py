"""What a run hands down for making actions."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from graph_nerve.core.clock import Stop
from graph_nerve.core.secrets import Mask
from graph_nerve.core.usage import Usage
from graph_nerve.spec.action import ActionSpec
from graph_nerve.spec.tasklet import Tasklet
from graph_nerve.tools.action import Context, Handler
from graph_nerve.tools.sandbox import Sandbox


class Consultation(Protocol):
    """Plain questions to the run's model, during one action."""

    usage: Usage

    def __call__(self, prompt: str) -> str: ...


@dataclass(frozen=True)
class Supplies:
    spawn: Callable[[ActionSpec, Tasklet], Handler]
    """Gives the handler that runs a sub-agent."""
    consult: Callable[[Context], Consultation]
    notify: Callable[[str], Any]
    processes: ExitStack
    """Closed when the run stops."""
    stop: Stop
    variables: Mapping[str, str]
    user_set: Mapping[str, str]
    """The variables that came from `-D`."""
    working_folder: Path
    embedder: str | None
    sandbox: Sandbox | None
    mask: Mask
