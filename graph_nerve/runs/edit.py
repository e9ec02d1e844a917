"""Changing the state of a run that has stopped."""

from collections.abc import Mapping, Sequence
from typing import Any

from graph_nerve.context.run import RunContext
from graph_nerve.core import changes, events
from graph_nerve.core.errors import UsageError
from graph_nerve.core.run import FINAL, RunSummary
from graph_nerve.core.text import as_text
from graph_nerve.runs.fork import last_finished_step
from graph_nerve.runs.result import Run
from graph_nerve.spec.references import resolve_available
from graph_nerve.spec.tasklet import Tasklet
from graph_nerve.store.runs import open_store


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
    values = {name: str(value) for name, value in (variables or {}).items()}
    made: list[changes.Change] = [changes.SetVariable(name=n, value=v) for n, v in values.items()]
    for key, value in (memory or {}).items():
        made.append(changes.SetMemory(key=key, text=None if value is None else as_text(value)))
    if goal is not None:
        made.append(changes.SetGoal(text=goal))
    if plan is not None:
        plan = [plan] if isinstance(plan, str) else plan
        steps: list[Any] = [{"text": s, "done": False} if isinstance(s, str) else s for s in plan]
        made.append(changes.SetPlan(steps=steps))
    with open_store() as store, store.database.hold((stored := store.find(run)).id):
        config, status = stored.config(), stored.summary().status
        if not isinstance(config.tasklet, Tasklet):
            raise UsageError("a workflow has no goal, plan or memory of its own to edit")
        if status in FINAL:
            last = last_finished_step(stored.events())
            code = f'graph_nerve.fork("{stored.id}", step={last}, pause_after=0)'
            raise UsageError(f"run {stored.id} is {status}: fork it, and edit the fork: {code}")
        if hidden := config.sort_variables(values).secrets:
            raise UsageError(f"{min(hidden)} is a secret, and never stored: pass it to resume")
        secrets = resolve_available(config.secrets, {})
        context = RunContext(config, secrets, run_id=stored.id, log=stored)
        step, under_way = 0, set()
        for event in (one for one in stored.events() if not one.scope):
            step = event.step if event.type == "model_replied" and event.calls else step
            under_way |= {event.key} if event.type == "action_started" else set()
            under_way -= {event.key} if event.type == "action_finished" else set()
        if under_way:
            raise UsageError(f"run {stored.id} is not between steps: resume it until it is")
        memory_store = context.memory_store_of(config.tasklet)
        context.emit(events.StateEdited(changes=made, step=step, memory_store=memory_store))
        stored.save_final_summary()
        return Run.of(stored.summary())
