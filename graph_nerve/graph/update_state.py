"""The update_state node: a pure fold of outcomes into the state, with no clock and no I/O."""

from collections.abc import Iterable
from typing import Any, cast

from langchain_core.messages import AIMessage, AnyMessage, HumanMessage, ToolMessage

from graph_nerve.core import sightings
from graph_nerve.core.changes import Change, merge, to_state_update
from graph_nerve.core.outcome import Call, Outcome
from graph_nerve.core.state import NewMessages, State, Window, known_jobs
from graph_nerve.core.text import as_text
from graph_nerve.graph import loop_guard
from graph_nerve.graph.conversation import hear
from graph_nerve.graph.think.text_reply import track_failures
from graph_nerve.models.history import filler
from graph_nerve.prompting.pins import PINNED_AS
from graph_nerve.prompting.window import last_step

_NOT_RUN = Outcome(content="Not run: the task had ended.", error="skipped")
_ENDED = "(That call gave my answer.)"


def update_state(state: State) -> dict[str, Any]:
    outcomes, calls = [Outcome(**one) for one in state["outcomes"]], state.get("pending", [])
    changes = [change for one in outcomes for change in one.changes]
    endings = [change for change in changes if change.kind == "finish"]
    update = to_state_update([*changes, *endings[:1]])  # The first ending holds.
    window, step = Window(), last_step(state["window"].get("messages", []))
    is_news = update.keys() & {"goal", "plan", "memory"}
    if is_news and state["window"].get("told") == loop_guard.checksum(state):
        window["told"] = loop_guard.checksum(apply_changes(state, changes))  # Its results say so.

    outcomes += [_NOT_RUN] * (len(calls) - len(outcomes)) * bool(endings)
    pending = [] if endings else [*(o.then for o in outcomes if o.then), *calls[len(outcomes) :]]
    done = [
        (call, outcome)
        for call, outcome in zip(calls, outcomes, strict=False)
        # A text that ends the task is the last word.
        if (call["name"] or outcome.content or not endings) and (endings or not outcome.then)
    ]
    added = [_result(call, outcome) for call, outcome in done]
    public = [
        _publish(call, outcome, step[0].id)
        for call, outcome in done
        if call["name"] and not call.get("is_private")
    ]
    streaks = state.get("streaks", {})
    if any(call.get("polls") for call, _ in done):
        streaks = streaks | {"recent": [], "repeats": 0}
    if endings:
        public.append(answer := _answer(state, step, update["status"], update["result"]))
        if (added or step or [answer])[-1].type != "ai":
            is_in_call = any(call.get("is_private") and one.changes for call, one in done)
            added.append(filler(_ENDED) if is_in_call else AIMessage(answer.text))
    elif not pending:
        streaks = track_failures(loop_guard.after_step(streaks, step + added), step + added)
        if streaks["failed"] and any(
            not call["name"] and not outcome.error for call, outcome in done
        ):
            streaks = streaks | {"failed": [], "was_questioned": True}
        if warning := loop_guard.warning_for(streaks):
            added[0] = _result(*done[0], f"\n\n{warning}")
    if (ordered := _in_order_of_calls(step + added)) != step + added:
        window["messages"] = state["window"]["messages"][: -len(step)] + ordered
    else:
        window["added"] = added
    if heard := state["window"].get("heard"):
        window["heard"] = hear(public, heard)
    if any(outcome.cut for outcome in outcomes):
        window["has_cut_output"] = True
    if pinned := {one.pinned_as: one.content for _, one in done if one.pinned_as}:
        window["pinned"] = merge(state["window"].get("pinned", {}), [pinned])
    if seen := sightings.combine(outcome.seen for outcome in outcomes):
        window["seen"] = state["window"].get("seen", {}) | seen
    if jobs := [change.job for change in changes if change.kind == "job"]:
        window["jobs"] = [*{job["number"]: job for job in [*known_jobs(state), *jobs]}.values()]
    rest = {"pending": pending, "outcomes": [], "streaks": streaks}
    return update | rest | {"messages": NewMessages(public), "window": window}


def apply_changes(state: State, changes: Iterable[Change]) -> State:
    """Returns the state as it will be once the graph has applied the changes."""
    update = to_state_update(changes)
    for name in update.keys() & {"memory", "variables", "marks"}:
        update[name] = merge(cast(dict[str, Any], state)[name], [update[name]])
    return state | cast(State, update)


def _result(call: Call, outcome: Outcome, warning: str = "") -> AnyMessage:
    content = f"{outcome.content or '(no output)'}{warning}{outcome.clock}"
    if not call["name"]:
        return HumanMessage(content)
    if outcome.error == "failed" and call.get("runs_command"):
        content = f"the command failed.\n{content}"  # What follows is its output, not the cause.
    return ToolMessage(
        f"Error: {content}" if outcome.error else content,  # Most providers have no error flag.
        additional_kwargs={"pictures": outcome.pictures} if outcome.show_pictures else {},
        response_metadata={PINNED_AS: outcome.pinned_as} if outcome.pinned_as else {},
        **_pair_with(call, outcome),
    )


def _publish(call: Call, outcome: Outcome, reply_id: str | None) -> AnyMessage:
    identity = f"{reply_id}-{call['key'].rstrip('+')}"
    fields = _pair_with(call, outcome)
    return ToolMessage(outcome.content, id=identity, artifact=outcome.artifact, **fields)


def _pair_with(call: Call, outcome: Outcome) -> dict[str, Any]:
    status = "error" if outcome.error else "success"
    return {"tool_call_id": call["id"], "name": call.get("head", call["name"]), "status": status}


def _answer(state: State, step: list[AnyMessage], status: str, result: Any) -> AIMessage:
    """Returns the public answer. If it is the model's own text, it has the id that was streamed."""
    text = as_text(result) or "Done."
    text = text if status == "complete" else f"The task ended as '{status}': {text}"
    reply = step[0] if step and isinstance(step[0], AIMessage) else AIMessage("")
    is_public = any(one.id == reply.id for one in state["messages"][-len(step) - 1 :])
    if reply.text.strip() != text or is_public:
        last = reply.id if not is_public and reply.id else state["messages"][-1].id
        return AIMessage(text, id=f"{last}-answer", response_metadata={"status": status})
    if reply.tool_calls:
        return AIMessage(reply.text, id=reply.id, response_metadata={"status": status})
    facts = reply.response_metadata | {"status": status}
    return reply.model_copy(update={"response_metadata": facts})


def _in_order_of_calls(step: list[AnyMessage]) -> list[AnyMessage]:
    """A chain may end after the calls beside it, and some providers pair results by order."""
    if len(step) < 3 or not isinstance(step[0], AIMessage):
        return step
    order = {call["id"]: n for n, call in enumerate(step[0].tool_calls)}
    results = sorted(step[1:], key=lambda one: order.get(getattr(one, "tool_call_id", ""), 10**9))
    return [step[0], *results]
