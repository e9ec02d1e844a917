"""Reading a step from the journal. Nothing is rendered, so no clock or file can change it."""

from graph_nerve.agent import Agent
from graph_nerve.core.errors import JournalMismatch
from graph_nerve.core.events import ModelAsked, ModelReplied
from graph_nerve.core.state import State, Window, update_window
from graph_nerve.graph.migrations import old_steps
from graph_nerve.graph.think.asking import choose_profile
from graph_nerve.graph.think.step import Step
from graph_nerve.prompt.draft import Draft
from graph_nerve.prompt.edits import apply_edit


def replay_step(agent: Agent, state: State, replied: ModelReplied) -> Step:
    """Raises `JournalMismatch` if the steps before it have not led to the request that it had."""
    record = replied.record
    if not record:
        return _replay_old_step(agent, state, replied)
    update = Window()
    if "edit" in record:
        asked = agent.run.log.find(ModelAsked, record["edit"])
        if asked is None:
            raise JournalMismatch(f"the request of step {replied.key} is missing")
        update = apply_edit(state["window"], asked.edit)
    window = update_window(state["window"], [update])
    if window["unread"] or len(window["messages"]) != record["messages"]:
        raise JournalMismatch(f"the request of step {replied.key} held other messages")
    return Step(update, record.get("profile") or state["model"], replied, record)


def _replay_old_step(agent: Agent, state: State, replied: ModelReplied) -> Step:
    record = old_steps.record_of(replied)
    profile = record.get("profile") or state.get("model") or choose_profile(agent, state)
    window = old_steps.rebuild_window(Draft(agent, state, profile), replied.memo)
    return Step(window, profile, replied, record)
