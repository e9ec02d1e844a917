"""A tasklet with its actions and its generator: what the three nodes work from."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from graph_nerve.core.errors import UsageError
from graph_nerve.core.state import State
from graph_nerve.core.usage import Usage
from graph_nerve.graph.session import Session
from graph_nerve.models.connect import GeneratorLike
from graph_nerve.spec.tasklet import Tasklet
from graph_nerve.spec.variables import fill, resolve
from graph_nerve.tools.builtin.output import read_output
from graph_nerve.tools.catalog import Catalog


class MissingPrompt(UsageError):
    def __init__(self, tasklet: Tasklet) -> None:
        super().__init__(f"{tasklet.name} has no prompt: pass one with -P, or add 'prompt:' to it")


@dataclass(frozen=True)
class Agent:
    tasklet: Tasklet
    catalog: Catalog
    generator: GeneratorLike
    session: Session
    prompt: str | None = None
    variables: Mapping[str, str] = field(default_factory=dict)
    """Defaults, under those of the graph's input."""

    def actions(self, state: State) -> Catalog:
        if state.get("progress", {}).get("cut_output"):
            return {**self.catalog, read_output.name: read_output}
        return self.catalog

    def values(self, state: State) -> dict[str, str]:
        return {**self.variables, **state.get("variables", {}), **self.session.secrets}

    def task(self, state: State) -> str:
        prompt = state.get("prompt") or self.prompt
        return str(self.session.mask(task_of(self.tasklet, prompt, self.values(state))))


def task_of(tasklet: Tasklet, prompt: str | None, variables: Mapping[str, str]) -> str:
    """The first goal. Raises if it, or a variable that the run will need, is missing."""
    values = resolve(tasklet.references(own_prompt=not prompt), variables)
    task = prompt or fill(tasklet.prompt or "", values).strip()
    if not task:
        raise MissingPrompt(tasklet)
    return task


def usage_of(state: State) -> Usage:
    return Usage(**state.get("usage", {}))
