"""The think node: get the step's reply, from the journal or from the model, and note its calls."""

from graph_nerve.actions.action import Catalog
from graph_nerve.agent import Agent
from graph_nerve.core.conversation import hear, new_id
from graph_nerve.core.errors import Halt
from graph_nerve.core.events import ModelReplied
from graph_nerve.core.outcome import Call
from graph_nerve.core.state import (
    NewMessages,
    State,
    Streaks,
    Window,
    apply_update,
    end_with,
    join_updates,
    usage_of,
)
from graph_nerve.core.usage import Usage
from graph_nerve.graph import loop_guard
from graph_nerve.graph.think.asking import ask_model
from graph_nerve.graph.think.meter import AgentLimitReached
from graph_nerve.graph.think.replay import replay_step
from graph_nerve.graph.think.replies import to_message
from graph_nerve.graph.think.step import Step
from graph_nerve.graph.think.text_reply import track_text


def think(agent: Agent, state: State) -> State:
    """Takes the agent's next step.

    It reads the window and the journal. A step that the journal has is replayed, and any other
    is asked of the model. It writes the request's edit and the reply into the window, and the
    reply's calls into `pending`. It writes nothing while calls are pending, or if the driver has
    a person's message or edit to apply first.
    """
    if state["pending"]:
        return State()
    key = agent.step_key(state["step"] + 1)
    why_stuck = loop_guard.why_stuck(state["streaks"])
    if not why_stuck:
        agent.listen_before(key)
    interlude = agent.interlude_before(key)  # What a person did before this step, if anything.
    if interlude:
        if why_stuck and interlude.type == "user_message":
            return end_with("stuck", why_stuck)  # The turn ends first, in a replay as it did live.
        return State()
    if replied := agent.run.log.find(ModelReplied, key):
        return _take_step(agent, state, replay_step(agent, state, replied))
    if why_stuck:
        return end_with("stuck", why_stuck)

    agent.run.journal.require_no_step_after(agent.scope.key, state["step"])
    try:
        _check_limits(agent, state)
        step = ask_model(agent, state, key)
    except AgentLimitReached as limit:
        if agent.role == "stage":
            raise Halt("limit", f"stage {agent.tasklet.name} {limit}") from None
        return end_with("limit", "it used up its own budget")
    return _take_step(agent, state, step)


def _check_limits(agent: Agent, state: State) -> None:
    run = agent.run
    own = usage_of(state)
    spent = agent.scope.spent_by_run(own, Usage(steps=1))
    in_turn = spent.model_copy(update={"steps": spent.steps - run.journal.steps_before_turn})
    if reason := agent.limits.check(own):
        raise AgentLimitReached(reason)
    if reason := run.limits.check(in_turn):
        raise Halt("limit", reason)
    if run.pause_at is not None and spent.steps >= run.pause_at:
        raise Halt("paused", f"waiting after step {spent.steps}")


def _take_step(agent: Agent, state: State, step: Step) -> State:
    """Returns the update that a step makes, which is the same live and in a replay."""
    edited = State(window=step.window_update, model=step.profile)
    state = apply_update(state, edited)
    actions = agent.actions(state) | agent.endings(state)
    calls = step.replied.calls
    pending = [_add_traits(call, actions) for call in calls]

    message_id = step.streamed_id
    if not message_id or any(message.id == message_id for message in state["messages"]):
        message_id = new_id()
    reply = to_message(step, calls, message_id)
    public_calls = [call for call in pending if call["name"] and not call.get("is_private")]
    public = NewMessages()
    if len(public_calls) == len(calls):
        public.append(reply)
    elif public_calls:
        public.append(to_message(step, public_calls, message_id))

    usage = usage_of(state) + step.replied.usage + Usage(**step.record.get("side_usage", {}))
    replied = State(
        messages=public,
        window=Window(added=[reply], heard=hear(public, state["window"]["heard"])),
        pending=pending,
        step=state["step"] + 1,
        usage=usage.model_dump(),
        streaks=_count_streaks(agent, state, step, actions),
    )
    return join_updates(edited, replied)


def _count_streaks(agent: Agent, state: State, step: Step, actions: Catalog) -> Streaks:
    replied = step.replied
    stands_alone = agent.ends_on_text(state) or bool(agent.tasklet.evaluator)
    streaks = track_text(
        state["streaks"], replied.text, replied.calls, actions, stands_alone=stands_alone
    )
    streaks["invalid"] = streaks.get("invalid", 0) + 1 if replied.usage.invalid_replies else 0
    streaks["cut_off"] = step.record.get("is_cut_off", False)
    return streaks


def _add_traits(call: Call, actions: Catalog) -> Call:
    """Adds what update_state, which has no catalog, must know of the call's action."""
    action = actions.get(call["name"])
    if action is None:
        return call
    call = call | {"is_private": bool(action.ends), "polls": action.polls}
    if action.runs_command:
        call["runs_command"] = True
    return call
