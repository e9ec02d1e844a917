"""Which actions a small model is offered. Each guard answers a failure that was measured."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from langchain_core.messages import AIMessage, ToolMessage

from graph_nerve.core.outcome import Call
from graph_nerve.prompting.formats.contract import Turn
from graph_nerve.prompting.window import steps_of
from graph_nerve.tools.action import Action, Args

_POLLING = r"wait|until|poll|again|retry|twice|times|sleep|pause"
# Offered these unasked, a small model keeps notes when it should finish.
_ASKED_FOR_BY = {
    "memory": r"memor(?:y|ies)\b(?<!most memory)|remember|memori[sz]e|recall|forget",
    "goal": r"goal",
    "planning": r"plan(?:s|ning)?\b|set_step_",
    "time": _POLLING,
}


class Tried(NamedTuple):
    name: str
    args: Args
    succeeded: bool


def _mentions(turn: Turn, pattern: str) -> bool:
    return bool(re.search(rf"(?<![a-z])(?:{pattern})", turn.briefing, re.IGNORECASE))


def listed(turn: Turn) -> list[Action]:
    """The actions that the prompt describes. The list stays the same between cuts of history."""
    hidden = {space for space, words in _ASKED_FOR_BY.items() if not _mentions(turn, words)}
    if turn.after_cut:
        hidden.discard("memory")  # Now notes are the only way to keep a fact.
    actions = list(turn.actions.values())
    return [action for action in actions if action.namespace not in hidden] or actions


def offered(turn: Turn) -> list[Action]:
    """No finishing before the tasklet's own actions were used: the answer would be invented."""
    actions = listed(turn)
    own = {action.name for action in actions if action.namespace not in (*_ASKED_FOR_BY, "task")}
    attempts = [tried.succeeded for tried in _tried(turn) if tried.name in own]
    if not own or any(attempts) or turn.after_cut:
        return actions
    withheld = {"task_complete"} if len(attempts) > 1 else {"task_complete", "task_impossible"}
    return [action for action in actions if action.name not in withheld]


def without(action: Action, offer: list[Action], turn: Turn) -> list[Action]:
    """What is left to offer after a repeat. If nothing is, the model can still give up."""
    give_up = turn.actions.get("task_impossible")
    others = [other for other in offer if other is not action]
    return others or ([give_up] if give_up and give_up is not action else [])


def unfounded_number(calls: list[Call], turn: Turn) -> str | None:
    """A number of the final answer that the model was never shown."""
    if not (turn.history and calls and calls[0]["name"] == "task_complete"):
        return None
    results = (message.text for message in turn.history if message.type == "tool")
    shown = " ".join([turn.system, turn.task, *results]).replace(",", "")
    answer = calls[0]["args"].get("result")
    numbers = re.findall(r"\d[\d.]*\d", answer.replace(",", "") if isinstance(answer, str) else "")
    return next((number for number in numbers if number not in shown), None)


def has_parts(turn: Turn) -> bool:
    return bool(re.search(r"\b(and|then|if|unless|after)\b", turn.task, re.IGNORECASE))


def is_repeat(call: Call, turn: Turn) -> bool:
    """Whether the call was made already, with nothing new since that could change its result."""
    if _mentions(turn, _POLLING):
        return False
    seen: list[tuple[str, Args]] = []
    since_news: list[tuple[str, Args]] = []
    for name, args, _ in _tried(turn):
        if (name, args) not in seen:
            seen.append((name, args))
            since_news = []
        since_news.append((name, args))
    return (call["name"], call["args"]) in since_news


def _tried(turn: Turn) -> Iterator[Tried]:
    for reply, *results in steps_of(turn.history):
        calls = reply.tool_calls if isinstance(reply, AIMessage) else []
        for call, result in zip(calls, results, strict=False):
            succeeded = isinstance(result, ToolMessage) and result.status == "success"
            yield Tried(call["name"], call["args"], succeeded)
