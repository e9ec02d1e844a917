"""A graph's place in its run: which stages, sub-agents and branches it is nested in."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from langgraph.errors import GraphBubbleUp
from langgraph.types import interrupt

from graph_nerve.context.branches import Branch, BranchGroup, note_branch
from graph_nerve.context.masking import E
from graph_nerve.context.run import RunContext
from graph_nerve.core.events import QuestionAnswered
from graph_nerve.core.secrets import Marks
from graph_nerve.core.state import State
from graph_nerve.core.text import as_text
from graph_nerve.core.usage import Usage
from graph_nerve.core.variables import Variables
from graph_nerve.machine.stop import StopSignal

T = TypeVar("T")


@dataclass(frozen=True)
class Scope:
    """A run, as one of its graphs sees it."""

    run: RunContext
    names: tuple[str, ...] = ()
    """The stages and sub-agents around this graph, outermost first."""
    key: str = ""
    """The prefix of its steps' and calls' keys in the journal."""
    spent: Usage = field(default_factory=Usage)
    """What the graphs around it had spent when it began."""
    inherited: Mapping[str, str] = field(default_factory=dict, repr=False)
    """The variables that it was handed. They stay out of its state, which would copy them."""
    branch: Branch | None = None
    """The innermost stage, item or call around this graph that runs beside others."""
    outer_jobs: tuple[str, ...] = ()
    """The handles of the jobs of the agents around it, whose ports its commands can reach."""

    @property
    def stop(self) -> StopSignal:
        return self.branch.stop if self.branch else self.run.stop

    def enter(self, name: str, key: str, spent: Usage) -> "Scope":
        """Returns the scope inside the call or stage `key`. This graph has spent `spent` so far."""
        return replace(self, names=(*self.names, name), key=f"{key}/", spent=self.spent + spent)

    def place(self, step: int) -> dict[str, Any]:
        """Returns the fields that place an event at a step of this graph."""
        branch = self.branch.key if self.branch else ""
        return {"scope": list(self.names), "step": step, "branch": branch}

    def emit(self, kind: Callable[..., E], step: int, /, flush: bool = False, **fields: Any) -> E:
        """Emits an event at a step of this graph, and returns its masked copy."""
        return self.run.emit(kind(**fields, **self.place(step)), self.branch, flush=flush)

    def variables(self, state: State) -> Variables:
        """Returns the variables as of `state`. A secret is put back only where we masked one."""
        run, marks = self.run, state.get("marks", {})
        # A configuration of version 1 has no marks, and trusts every placeholder.
        absent: Marks | None = {} if run.config.version > 1 else None
        stored = state.get("variables", {}).items()
        unmasked = {name: run.mask.unmask(text, marks.get(name, absent)) for name, text in stored}
        return replace(run.variables, state={**self.inherited, **unmasked})

    def spent_by_run(self, own: Usage, coming: Usage | None = None) -> Usage:
        """Returns what counts against the run's limits. Other branches will count `coming` too."""
        budget, known = self.run.budget, self.spent + own
        counted = budget.claim(self.branch, coming or Usage()) if self.branch else budget.spent
        # After an interrupt, a compiled graph's budget lacks what its sub-agents had spent.
        return known if known.steps > counted.steps else counted

    def ask_user(self, question: str, key: str, step: int) -> str:
        """Returns the answer from the journal, or else asks by a LangGraph interrupt."""
        if answered := self.run.log.find(QuestionAnswered, key):
            return answered.text
        return as_text(interrupt({"key": key, "question": question, **self.place(step)}))

    def make_group(self) -> BranchGroup:
        if not self.branch:
            self.run.budget.start_clock()
        return BranchGroup(StopSignal(self.stop))

    def run_branch(self, group: BranchGroup, key: str, work: Callable[["Scope"], T]) -> T:
        """Does `work` as one branch of the group. An error in it stops the others."""
        with group.turnstile.admit(group.stop) as stop:
            branch = Branch(key, group, stop)
            try:
                return work(replace(self, branch=branch))
            except GraphBubbleUp:  # It only waits for a person.
                raise
            except BaseException as error:
                note_branch(error, key)
                group.stop.fail(error)
                raise
            finally:
                branch.is_over = True
                self.run.budget.release(branch)
