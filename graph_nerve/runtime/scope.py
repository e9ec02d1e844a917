"""A graph's position in its run: which stages and sub-agents it is nested in."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from langchain_core.runnables.config import ensure_config, patch_config, set_config_context
from langgraph.config import get_config
from langgraph.errors import GraphBubbleUp

from graph_nerve.core.secrets import Marks
from graph_nerve.core.usage import Usage
from graph_nerve.runtime.branches import Branch, BranchGroup

T = TypeVar("T")
SCOPE = "graph_nerve_scope"
"""The key under which a parent hands a scope down, in LangGraph's config."""


@dataclass(frozen=True)
class Scope:
    names: tuple[str, ...] = ()
    """The stages and sub-agents around this graph, outermost first."""
    key: str = ""
    """The prefix of its steps' and calls' keys in the journal."""
    spent: Usage = field(default_factory=Usage)
    """What the run had spent when this graph began."""
    marks: Mapping[str, Marks] = field(default_factory=dict)
    """Where its first variables hold masked secrets. Not graph input, which callers could forge."""
    branch: Branch | None = None
    """The innermost stage, item or call around this graph that runs beside others."""

    @staticmethod
    def current() -> "Scope":
        scope: Scope = get_config()["configurable"].get(SCOPE) or Scope()
        return scope

    def enter(self, name: str, key: str, spent: Usage) -> "Scope":
        """Returns the scope inside the call or stage `key`. This graph has spent `spent` so far."""
        return Scope((*self.names, name), f"{key}/", self.spent + spent, branch=self.branch)

    def stamp(self, step: int) -> dict[str, Any]:
        """Returns the fields that place an event at a step of this graph."""
        branch = self.branch.key if self.branch else ""
        return {"scope": list(self.names), "step": step, "branch": branch}

    def spent_by_run(self, own: Usage, coming: Usage | None = None) -> Usage:
        """Returns what counts against the run's limits. Other branches will count `coming` too."""
        if self.branch:
            return self.branch.group.budget.claim(self.branch, coming or Usage())
        return self.spent + own

    def run_branch(self, group: BranchGroup, key: str, work: Callable[[], T]) -> T:
        """Does `work` as one branch of the group. An error in it stops the others."""
        with group.turnstile.admit(group.stop) as stop:
            scope = replace(self, branch=(branch := Branch(key, group, stop)))
            config = patch_config(ensure_config(), configurable={SCOPE: scope})
            try:
                with set_config_context(config) as context:
                    return context.run(work)
            except GraphBubbleUp:  # It only waits for a person.
                raise
            except BaseException as error:
                group.stop.fail(error)
                raise
            finally:
                branch.is_over = True
                group.budget.release(branch)
