"""Handling a reply that has text and no call.

Where text ends the task, it is the result, unless a call has failed. Otherwise the model is asked
once to choose, and the text is kept for the action that ends the task.
"""

from langchain_core.messages import AnyMessage, ToolMessage

from graph_nerve.actions.action import Catalog, find_ending
from graph_nerve.core.changes import Finish
from graph_nerve.core.outcome import Call, Outcome
from graph_nerve.core.state import Streaks

_BOOKKEEPING = ("memory", "goal", "planning", "reasoning")
ASK_TO_NAME = (
    "If work remains, call the next action. If the task is done, call task_complete. "
    "If you could not do it, call task_impossible."
)
"""The question for a model whose ending is only a name. It reads slowly, so this is short."""


def track_text(
    streaks: Streaks, text: str, calls: list[Call], actions: Catalog, *, stands_alone: bool
) -> Streaks:
    """Counts the text replies in a row, and keeps their text until the model goes back to work.

    With `stands_alone`, each text is a whole answer, so it is not joined to the one before.
    """
    named = [actions.get(call["name"]) for call in calls if call["name"]]
    kept, in_a_row = streaks.get("text", ""), streaks.get("texts", 0)
    text = text.strip()
    if text and not named:
        if not in_a_row or stands_alone:
            return streaks | {"texts": 1, "text": text}
        return streaks | {"texts": in_a_row + 1, "text": _join_texts(kept, text)}
    if any(action and action.namespace not in _BOOKKEEPING and not action.ends for action in named):
        return streaks | {"texts": 0, "text": ""}
    if any(action and action.ends for action in named):
        return streaks | {"texts": 0, "text": _join_texts(kept, text)}
    return streaks | {"texts": 0, "text": kept or text}


def track_failures(streaks: Streaks, step: list[AnyMessage]) -> Streaks:
    """Notes the actions whose latest call failed. A later call that succeeds takes one off."""
    results = [message for message in step if isinstance(message, ToolMessage)]
    called = {result.name for result in results}
    failed = {name for name in streaks.get("failed", []) if name not in called}
    failed |= {result.name or "" for result in results if result.status == "error"}
    failed.discard("task_complete")  # A misshapen answer is not work that failed.
    return streaks | {"failed": sorted(failed)}


def ask_after_failure(streaks: Streaks, *, is_typed: bool) -> str:
    how = "your answer" if is_typed else "empty arguments to send that reply"
    return (
        f"A call of {' and '.join(streaks['failed'])} failed. Is the task done all the same? "
        f"If it is, call task_complete with {how}. "
        "If you could not do the task, call task_impossible."
    )


def _join_texts(kept: str, text: str) -> str:
    """Joins two texts, unless the new one is a repeat. Either of them may be the answer."""
    return kept if text in kept else f"{kept}\n\n{text}".strip()


def is_accepted(streaks: Streaks, actions: Catalog, *, is_final: bool) -> bool:
    """Checks for a valid text reply. A second in a row is invalid if an action can give up."""
    may_repeat = is_final or not find_ending(actions, "impossible")
    return streaks["texts"] == 1 or (streaks["texts"] > 1 and may_repeat)


def outcome_of_text(streaks: Streaks, actions: Catalog, *, is_evaluated: bool) -> Outcome:
    can_give_up = find_ending(actions, "impossible")
    if is_evaluated and not can_give_up:
        return Outcome()  # The evaluator alone decides.
    if streaks.get("texts", 0) > 1 and not can_give_up:
        return Outcome(changes=[Finish(status="impossible", result=streaks["text"])])
    return Outcome(content=ask_to_choose(actions))


def ask_to_choose(actions: Catalog) -> str:
    complete, give_up = find_ending(actions, "complete"), find_ending(actions, "impossible")
    done = f"If the task is done, call {complete} with empty arguments to send that reply. "
    cannot = f"call {give_up}" if give_up else "say why in plain text, which ends the task"
    return (
        "Your reply used no action. If work remains, call the next action. "
        f"{done if complete else ''}If you could not do the task, {cannot}."
    )
