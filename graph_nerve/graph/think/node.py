"""The think node: get the step's reply, from the journal or the model, and note its calls."""

from typing import Any

from langchain_core.messages import HumanMessage

from graph_nerve.core.changes import Finish, Status
from graph_nerve.core.errors import Halt
from graph_nerve.core.events import ModelReplied
from graph_nerve.core.outcome import Call, Outcome
from graph_nerve.core.state import NewMessages, State, Window, update_window, usage_of
from graph_nerve.core.usage import Usage
from graph_nerve.graph import loop_guard
from graph_nerve.graph.agent import Agent
from graph_nerve.graph.conversation import hear, new_id
from graph_nerve.graph.think.asking import ask_model, choose_profile
from graph_nerve.graph.think.first_action import quote_in_task, run_first_action
from graph_nerve.graph.think.meter import AgentLimitReached
from graph_nerve.graph.think.prompt import refresh_window
from graph_nerve.graph.think.replies import to_message
from graph_nerve.graph.think.text_reply import track_text
from graph_nerve.graph.think.turns import begin_turn
from graph_nerve.graph.think.undos import tell_of_undos
from graph_nerve.tools.action import Catalog


def think(agent: Agent, state: State) -> dict[str, Any]:
    opening, state = begin_turn(agent, state)
    first_action, is_new_task = agent.tasklet.start_with, opening.get("step") == 0
    if first_action and is_new_task:
        outcome = run_first_action(agent, state, first_action)
        if outcome.error:
            return {**opening, **end_with("impossible", outcome.content)}
        opening["window"] = quote_in_task(opening["window"], first_action, outcome.content)
        state = state | {"window": update_window(state["window"], [opening["window"]])}
    key = f"{agent.scope.key}{state['step'] + 1}"
    if state["pending"]:
        return {**opening}
    if not loop_guard.why_stuck(state["streaks"]):
        agent.backlog.listen_before(key, agent.run.budget.spent.steps)
    if due := agent.backlog.due_before(key):
        # Being stuck is in no event of a step, so a replay must find it again before the next turn.
        reason = due.type == "user_message" and loop_guard.why_stuck(state["streaks"])
        return {**opening, **(end_with("stuck", reason) if reason else {})}
    window = opening.get("window", Window())
    if state["window"]["messages"][-1].type == "ai":  # A request can't end with a reply.
        window = _combine(window, going_on := Window(added=[HumanMessage("Go on.")]))
        state = state | {"window": update_window(state["window"], [going_on])}
    replied = agent.run.log.find(ModelReplied, key)
    if news := tell_of_undos(agent, state, replied):
        window = _combine(window, news)
        state = state | {"window": update_window(state["window"], [news])}
    if replied:
        profile = replied.memo.get("profile") or state.get("model") or choose_profile(agent, state)
        identity, fitted = None, refresh_window(agent, state, profile, replied.memo)
    elif reason := loop_guard.why_stuck(state["streaks"]):
        return {**opening, **end_with("stuck", reason)}
    else:
        try:
            _check_limits(agent, state)
            replied, identity, fitted, profile = ask_model(agent, state, key)
        except AgentLimitReached as limit:
            if agent.role == "stage":
                raise Halt("limit", f"stage {agent.tasklet.name} {limit}") from None
            return {**opening, **end_with("limit", "it used up its own budget")}
        except Halt as halt:
            if agent.is_chat is not None:
                raise
            return {**opening, **end_with(halt.status, str(halt))}
    if not identity or any(one.id == identity for one in state["messages"]):
        identity = new_id()
    update = _take_reply(agent, state, replied, identity)
    if "messages" in opening:
        update["messages"] = [*opening["messages"], *update["messages"]]
    update["window"] = _combine(_combine(window, fitted), update["window"])
    return {**opening, **update, "model": profile}


def end_with(status: Status, reason: str) -> dict[str, Any]:
    """Returns the update with which a node ends the task on its own account."""
    finish = Finish(status=status, result=reason)
    return {"outcomes": [Outcome(content=reason, error="skipped", changes=[finish]).to_state()]}


def _check_limits(agent: Agent, state: State) -> None:
    run, own = agent.run, usage_of(state)
    spent = agent.scope.spent_by_run(own, Usage(steps=1))
    in_turn = spent.model_copy(update={"steps": spent.steps - run.backlog.steps_before_turn})
    if reason := agent.limits.check(own):
        raise AgentLimitReached(reason)
    if reason := run.limits.check(in_turn):
        raise Halt("limit", reason)
    if run.pause_at is not None and spent.steps >= run.pause_at:
        raise Halt("paused", f"waiting after step {spent.steps}")


def _take_reply(agent: Agent, state: State, replied: ModelReplied, identity: str) -> State:
    actions = agent.actions(state) | agent.endings(state)
    calls, streaks = replied.calls, state["streaks"]
    stands_alone = agent.ends_on_text(state) or bool(agent.tasklet.evaluator)
    streaks = track_text(streaks, replied.text, calls, actions, stands_alone=stands_alone)
    streaks["invalid"] = streaks.get("invalid", 0) + 1 if replied.usage.invalid_replies else 0
    streaks["cut_off"] = replied.memo.get("is_cut_off", False)
    pending = [_add_traits(call, actions) for call in calls]
    shown = [call for call in pending if call["name"] and not call.get("is_private")]
    message = to_message(replied, calls, identity)
    public = [message if len(shown) == len(calls) else to_message(replied, shown, identity)]
    public = public if shown else []
    side_usage = Usage(**replied.memo.get("summary_usage", {}))
    return State(
        messages=NewMessages(public),
        window=Window(added=[message], heard=hear(public, state["window"]["heard"])),
        pending=pending,
        step=state["step"] + 1,
        usage=(usage_of(state) + replied.usage + side_usage).model_dump(),
        streaks=streaks,
    )


def _add_traits(call: Call, actions: Catalog) -> Call:
    """Adds what update_state, which has no catalog, must know of the call's action."""
    if not (action := actions.get(call["name"])):
        return call
    call = call | {"is_private": bool(action.ends), "polls": action.polls}
    return call | {"runs_command": True} if action.runs_command else call


def _combine(first: Window, second: Window) -> Window:
    """Returns the one update that does what the two do in turn."""
    earlier = [] if "messages" in second else first.get("added", [])
    return first | second | {"added": [*earlier, *second.get("added", [])]}
