"""Changing the state of a run that has stopped."""

import sys
from collections.abc import Mapping, Sequence

from graph_nerve.context.run import RunContext
from graph_nerve.core import changes, events
from graph_nerve.core.arguments import require_names, require_type
from graph_nerve.core.errors import UsageError
from graph_nerve.core.run import FINAL, RunSummary
from graph_nerve.core.text import as_text
from graph_nerve.runs.fork import last_finished_step
from graph_nerve.runs.result import Run
from graph_nerve.runs.unstored import find_unstored
from graph_nerve.spec.references import resolve_available
from graph_nerve.spec.tasklet import Tasklet
from graph_nerve.store.runs import open_store
from graph_nerve.store.stored_run import StoredRun
from graph_nerve.views.notebook import NotebookView

_PLAN_EXAMPLE = 'as in plan=["Pack", {"text": "Book", "done": True}]'


def edit(
    run: RunSummary | str,
    /,
    *,
    goal: str | None = None,
    plan: Sequence[str | changes.PlanStep] | None = None,
    memory: Mapping[str, object] | None = None,
    variables: Mapping[str, object] | None = None,
) -> Run:
    """Changes the state of a run that has stopped outside any action.

    Args:
        run: A `Run`, its id, or a unique prefix of its id.
        goal: The new goal.
        plan: The new plan. A step is a text, or a mapping with `text` and `done`.
        memory: Memories to set. One that is set to None is deleted.
        variables: Variables to set.
    """
    require_type("goal", goal, str | None, 'text, as in goal="Book a trip"')
    for keyword, given in [("memory", memory), ("variables", variables)]:
        if given is not None:
            require_names(keyword, given)
    if None in (variables or {}).values():
        raise UsageError('a variable can\'t be deleted: to empty it, give "" in place of None')
    values = {name: str(value) for name, value in (variables or {}).items()}
    edits = _list_changes(goal, plan, memory or {}, values)
    with open_store() as store:
        stored = store.find(run)
        with store.database.hold(stored.id):
            _store_changes(stored, edits, values)
            return Run.of(stored.summary())


def _list_changes(
    goal: str | None,
    plan: Sequence[str | changes.PlanStep] | None,
    memory: Mapping[str, object],
    variables: Mapping[str, str],
) -> list[changes.Change]:
    edits: list[changes.Change] = []
    for name, text in variables.items():
        edits.append(changes.SetVariable(name=name, value=text))
    for key, value in memory.items():
        edits.append(changes.SetMemory(key=key, text=None if value is None else as_text(value)))
    if goal is not None:
        edits.append(changes.SetGoal(text=goal))
    if plan is not None:
        require_type("plan", plan, Sequence, f"a list of steps, {_PLAN_EXAMPLE}")
        steps = [plan] if isinstance(plan, str) else plan
        edits.append(changes.SetPlan(steps=[_read_step(step) for step in steps]))
    return edits


def _read_step(step: object) -> changes.PlanStep:
    match step:
        case str():
            return {"text": step, "done": False}
        case {"text": str(text), **rest} if not rest:
            return {"text": text, "done": False}
        case {"text": str(text), "done": bool(done), **rest} if not rest:
            return {"text": text, "done": done}
    raise UsageError(f"plan takes no step such as {step!r}: write it {_PLAN_EXAMPLE}")


def _store_changes(
    stored: StoredRun, edits: list[changes.Change], variables: Mapping[str, str]
) -> None:
    config = stored.config()
    run = stored.summary()
    status, unstored = run.status, find_unstored(config, run.generator)
    if not isinstance(config.tasklet, Tasklet):
        raise UsageError("a workflow has no goal, plan or memory of its own to edit")
    if status in FINAL:
        last = last_finished_step(stored.events())
        code = f'graph_nerve.fork("{stored.id}", step={last}, pause_after=0{unstored.keywords})'
        raise UsageError(f"run {stored.id} is {status}: fork it, and edit the fork: {code}")
    if hidden := config.sort_variables(variables).secrets:
        raise UsageError(f"{min(hidden)} is a secret, and never stored: pass it to resume")
    secrets = resolve_available(config.secrets, {})
    view = None
    if "ipykernel" in sys.modules:
        view = NotebookView(stored.events, stored, unstored)
    context = RunContext(config, secrets, run_id=stored.id, log=stored, on_event=view)
    step = _current_step(stored)
    memory_store = context.memory_store_of(config.tasklet)
    context.emit(events.StateEdited(changes=edits, step=step, memory_store=memory_store))
    stored.save_final_summary()


def _current_step(stored: StoredRun) -> int:
    """Returns the last step that had calls. Raises `UsageError` if a call is under way."""
    step = 0
    under_way: set[str] = set()
    for event in stored.events():
        if event.scope:
            continue
        if isinstance(event, events.ModelReplied) and event.calls:
            step = event.step
        elif isinstance(event, events.ActionStarted):
            under_way.add(event.key)
        elif isinstance(event, events.ActionFinished):
            under_way.discard(event.key)
    if under_way:
        raise UsageError(f"run {stored.id} is not between steps: resume it until it is")
    return step
