"""Changing the state of a run that has stopped."""

from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.runnables import RunnableConfig

from graph_nerve.core import changes
from graph_nerve.core.errors import UsageError
from graph_nerve.core.events import StateEdited
from graph_nerve.core.run import FINAL, Run
from graph_nerve.core.text import as_text
from graph_nerve.graph.agent import Agent
from graph_nerve.graph.build import build
from graph_nerve.graph.masking import masked_event
from graph_nerve.graph.session import Inputs, Session
from graph_nerve.models.keys import split_secrets
from graph_nerve.spec.tasklet import Tasklet
from graph_nerve.spec.variables import available
from graph_nerve.store.runs import open_store


def edit(
    run: Run | str,
    /,
    *,
    goal: str | None = None,
    plan: Sequence[str | changes.PlanStep] | None = None,
    memory: Mapping[str, object] | None = None,
    variables: Mapping[str, object] | None = None,
) -> Run:
    """Replaces the goal or plan, and sets memories (None deletes one) or variables."""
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
        recipe, status = stored.recipe(), stored.summary().status
        if status in FINAL:
            raise UsageError(
                f"run {stored.id} is {status}: fork it with pause_after=0, and edit that"
            )
        if not isinstance(recipe.tasklet, Tasklet):
            raise UsageError("a workflow has no goal, plan or memory of its own to edit")
        if hidden := split_secrets(values, [*recipe.secrets, *recipe.tasklet.secrets])[1]:
            raise UsageError(f"{min(hidden)} is a secret, and never stored: pass it to resume")
        inputs = Inputs(secrets=available(recipe.secrets, {}))
        session = Session(
            recipe.settings, recipe.tasklet.limits, inputs, run_id=stored.id, record=stored
        )
        # No node will run, so it needs no actions and no model.
        agent = Agent(recipe.tasklet, lambda values: {}, "", session)
        graph = build(agent, stored.database.checkpointer())
        config: RunnableConfig = {"configurable": {"thread_id": stored.id}}
        state = graph.get_state(config).values
        in_action = any(stored.journal(call["key"]) for call in state.get("pending", []))
        if state.get("status") != "running" or state["outcome"] or in_action:
            raise UsageError(f"run {stored.id} is not between steps: resume it until it is")
        edited = StateEdited(changes=made, step=state["step"])
        patch = changes.patch_of(masked_event(edited, session.mask).changes)
        graph.update_state(config, patch, as_node="update_state")
        session.emit(edited)
        stored.settle()
        return stored.summary()
