"""The update_state node: a pure fold of outcomes into the state, with no clock and no I/O."""

from collections.abc import Iterable
from typing import NamedTuple, cast

from langchain_core.messages import AIMessage, AnyMessage

from graph_nerve.core import sightings
from graph_nerve.core.changes import Change, merge, to_state_update, with_latest
from graph_nerve.core.conversation import hear
from graph_nerve.core.outcome import Call, Outcome
from graph_nerve.core.state import NewMessages, State, Streaks, Window, apply_update, known_jobs
from graph_nerve.core.text import as_text
from graph_nerve.graph import loop_guard
from graph_nerve.graph.think.text_reply import track_failures
from graph_nerve.models.history import filler
from graph_nerve.prompt.known import known_after_telling
from graph_nerve.prompt.render import seconds_on_clock
from graph_nerve.prompt.results import public_result, result_for_model
from graph_nerve.prompt.window import last_step

_NOT_RUN = Outcome(content="Not run: the task had ended.", error="skipped")
_ENDED = "(That call gave my answer.)"


class Finished(NamedTuple):
    """A call that gets its result now."""

    call: Call
    outcome: Outcome


def update_state(state: State) -> State:
    """Folds `outcomes` into the state.

    It applies the changes that they ask for, adds their results to the window and to the public
    messages, and takes their calls off `pending`. If one ends the task, it adds the answer too.
    """
    outcomes = [Outcome(**fields) for fields in state["outcomes"]]
    changes = [change for outcome in outcomes for change in outcome.changes]
    ending = next((change for change in changes if change.kind == "finish"), None)
    if ending:
        changes.append(ending)  # Repeat the first ending, so that it overrides later ones.
    update = cast(State, to_state_update(changes))
    finished, pending = _pair_up(state.get("pending", []), outcomes, has_ended=bool(ending))

    # A turn can end at a limit before its first request, and then has no step of its own.
    step_messages = [] if state["window"]["unread"] else last_step(state["window"]["messages"])
    clock = "" if pending else _latest_clock(outcomes)
    results = _results(finished, clock)
    public = NewMessages(
        public_result(call, outcome, step_messages[0].id)
        for call, outcome in finished
        if call["name"] and not call.get("is_private")
    )
    streaks = state.get("streaks", {})
    if any(call.get("polls") for call, _ in finished):  # Waiting for a job is no loop.
        streaks = streaks | {"recent": [], "repeats": 0}
    if ending:
        answer = _public_answer(state, step_messages, update["status"], update["result"])
        public.append(answer)
        results += _closing_reply(step_messages + results, finished, answer)
    elif finished and not pending:
        streaks = _end_step(streaks, step_messages + results, finished)
        if warning := loop_guard.warning_for(streaks):
            results = _results(finished, f"\n\n{warning}{clock}")

    window = _add_results(state["window"], step_messages, results)
    window |= _note_outcomes(state, outcomes, finished)
    window["heard"] = hear(public, state["window"]["heard"])
    if update.keys() & {"goal", "plan", "memory"}:  # The results tell the model of these.
        window["known"] = known_after_telling(state, apply_update(state, update))
    return update | State(
        messages=public, window=window, pending=pending, outcomes=[], streaks=streaks
    )


def apply_changes(state: State, changes: Iterable[Change]) -> State:
    """Returns the state as it will be once the graph has applied the changes."""
    return apply_update(state, cast(State, to_state_update(changes)))


def _pair_up(
    calls: list[Call], outcomes: list[Outcome], *, has_ended: bool
) -> tuple[list[Finished], list[Call]]:
    """Returns the calls that get their results now, and those that are still to be made."""
    pairs = [Finished(call, outcome) for call, outcome in zip(calls, outcomes, strict=False)]
    later_calls = calls[len(outcomes) :]
    if has_ended:
        # Providers want a result for every call. A text that has ended the task needs none.
        pairs += [Finished(call, _NOT_RUN) for call in later_calls]
        return [pair for pair in pairs if pair.call["name"] or pair.outcome.content], []
    # The model reads only the result of a chain's last link.
    next_links = [outcome.then for outcome in outcomes if outcome.then]
    return [pair for pair in pairs if not pair.outcome.then], next_links + later_calls


def _results(finished: list[Finished], footer: str) -> list[AnyMessage]:
    """Returns the results for the model. Only the last one has the `footer`."""
    return [result_for_model(*pair, footer if pair is finished[-1] else "") for pair in finished]


def _latest_clock(outcomes: list[Outcome]) -> str:
    """Calls that run together may end in any order."""
    return max((outcome.clock for outcome in outcomes), key=seconds_on_clock, default="")


def _end_step(streaks: Streaks, step: list[AnyMessage], finished: list[Finished]) -> Streaks:
    """Returns the streaks once every call of the step has its result."""
    streaks = track_failures(loop_guard.after_step(streaks, step), step)
    was_text = any(not call["name"] and not outcome.error for call, outcome in finished)
    if streaks["failed"] and was_text:  # Its result has asked whether the task is done.
        return streaks | {"failed": [], "was_questioned": True}
    return streaks


def _public_answer(state: State, step: list[AnyMessage], status: str, result: object) -> AIMessage:
    """Returns the answer. If it is the model's own text, it has the id that was streamed."""
    text = as_text(result) or "Done."
    if status != "complete":
        text = f"The task ended as '{status}': {text}"
    reply = step[0] if step and isinstance(step[0], AIMessage) else AIMessage("")
    is_public = any(message.id == reply.id for message in state["messages"][-len(step) - 1 :])
    if is_public or reply.text.strip() != text:
        last_id = reply.id if reply.id and not is_public else state["messages"][-1].id
        return AIMessage(text, id=f"{last_id}-answer", response_metadata={"status": status})
    if reply.tool_calls:
        return AIMessage(reply.text, id=reply.id, response_metadata={"status": status})
    metadata = reply.response_metadata | {"status": status}
    return reply.model_copy(update={"response_metadata": metadata})


def _closing_reply(
    step: list[AnyMessage], finished: list[Finished], answer: AIMessage
) -> list[AnyMessage]:
    """Returns the reply that the window needs before another turn, unless it ends with one."""
    if not step or step[-1].type == "ai":
        return []
    if any(call.get("is_private") and outcome.changes for call, outcome in finished):
        return [filler(_ENDED)]  # The call's arguments hold the answer already.
    return [AIMessage(answer.text)]


def _add_results(window: Window, step: list[AnyMessage], results: list[AnyMessage]) -> Window:
    """A chain may end after the calls beside it, and some providers pair results by order."""
    messages = step + results
    if len(messages) < 3 or not isinstance(messages[0], AIMessage):
        return Window(added=results)
    places = {call["id"]: place for place, call in enumerate(messages[0].tool_calls)}

    def place_of_call(result: AnyMessage) -> int:
        return places.get(getattr(result, "tool_call_id", ""), len(places))

    ordered = [messages[0], *sorted(messages[1:], key=place_of_call)]
    if ordered == messages:
        return Window(added=results)
    return Window(messages=window["messages"][: -len(step)] + ordered)


def _note_outcomes(state: State, outcomes: list[Outcome], finished: list[Finished]) -> Window:
    """Returns what the window keeps of the outcomes beside their results."""
    window, update = state["window"], Window()
    if any(outcome.cut for outcome in outcomes):
        update["has_cut_output"] = True
    pinned = {outcome.pinned_as: outcome.content for _, outcome in finished if outcome.pinned_as}
    if pinned:
        update["pinned"] = merge(window.get("pinned", {}), [pinned])
    if seen := sightings.combine(outcome.seen for outcome in outcomes):
        update["seen"] = window.get("seen", {}) | seen
    jobs = [
        change.job for outcome in outcomes for change in outcome.changes if change.kind == "job"
    ]
    if jobs:
        by_number = {job["number"]: job for job in [*known_jobs(state), *jobs]}
        update["jobs"] = list(by_number.values())
    for change in (change for outcome in outcomes for change in outcome.changes):
        if change.kind == "tools":
            loaded = (window | update).get("loaded_tools", [])
            update["loaded_tools"] = with_latest(loaded, change.names)
    return update
