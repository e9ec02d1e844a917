"""A graph's position in its run: which stages and sub-agents it is nested in."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from langgraph.config import get_config

from graph_nerve.core.secrets import Marks
from graph_nerve.core.usage import Usage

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

    @staticmethod
    def current() -> "Scope":
        scope: Scope = get_config()["configurable"].get(SCOPE) or Scope()
        return scope

    def enter(self, name: str, key: str, spent: Usage) -> "Scope":
        """Returns the scope inside the call or stage `key`. This graph has spent `spent` so far."""
        return Scope((*self.names, name), f"{key}/", self.spent + spent)

    def stamp(self, step: int) -> dict[str, Any]:
        """Returns the fields that place an event at a step of this graph."""
        return {"scope": list(self.names), "step": step}
