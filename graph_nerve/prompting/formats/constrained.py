"""Calls as JSON that the server constrains to a schema. This is the format for small models."""

from collections.abc import Sequence
from typing import Any

from langchain_core.messages import AIMessage, AnyMessage, HumanMessage

from graph_nerve.core.outcome import Call
from graph_nerve.core.text import as_text, count_tokens, shorten
from graph_nerve.prompting.formats import guards, json_text
from graph_nerve.prompting.formats.contract import (
    Ask,
    Reply,
    Turn,
    as_dialogue,
    labelled,
    native_calls,
)
from graph_nerve.prompting.render import CLOCK_LINE, render
from graph_nerve.tools.action import Action

HOW_TO_CALL = 'Reply with one JSON object with "action" and "arguments".'

_CALL_TOKENS = 1024
_NOTE_LENGTHS = {"result_says": 200, "next_step": 80, "error_says": 200, "value_to_try": 80}
_AFTER_FAILURE = "That is the call that failed. Use the value that the error suggests."
_AFTER_SUCCESS = "You made that call already. Use another value from its result, or finish."
_READY = "I need no more actions."  # Not its JSON, which it would imitate.
_CLOSING = {
    "task_complete": "Now give me the answer in plain text, with the values from the results.",
    "task_impossible": "Say in one plain sentence why the task can't be done.",
}


def instructions(turn: Turn) -> str:
    return render("json", actions=guards.listed(turn))


def tokens_per_step(turn: Turn) -> int:
    return 20 + count_tokens(_reminder(turn, True))


def reply(turn: Turn, ask: Ask) -> Reply:
    system = f"{turn.system}\n\n{instructions(turn)}"
    dialogue = as_dialogue(turn, _written, lambda results: _read(results, turn))
    first = _finished(_choose(turn, system, dialogue, ask), turn, system, dialogue, ask)
    if not (made_up := guards.unfounded_number(first.calls, turn)):
        return first
    # Once only, since a number that it worked out itself is in no result either.
    doubt = HumanMessage(f"{made_up} is in no result. Don't guess: use an action to find it.")
    dialogue = [*dialogue, AIMessage(first.calls[0]["args"]["result"]), doubt]
    return _finished(_choose(turn, system, dialogue, ask), turn, system, dialogue, ask)


def _choose(turn: Turn, system: str, dialogue: list[AnyMessage], ask: Ask) -> Reply:
    offer, notes, reminded = guards.offered(turn), _notes(turn), False
    while True:
        message = ask(system, dialogue, schema=_schema(offer, notes), max_tokens=_CALL_TOKENS)
        if calls := native_calls(message):
            return Reply(message.text, calls)
        if not (calls := json_text.calls_in(message.text, turn.actions)):
            return Reply(message.text, [])
        call, action = calls[0], turn.actions.get(calls[0]["name"])
        call["args"] = {name: value for name, value in call["args"].items() if name not in notes}
        if action not in offer or action is None or not guards.is_repeat(call, turn):
            break
        failed = "error_says" in notes
        # Other values are invited only where that can't make a finished effect happen twice.
        if not reminded and (failed or action.idempotent is True):
            reminder = HumanMessage(_AFTER_FAILURE if failed else _AFTER_SUCCESS)
            dialogue, reminded = [*dialogue, message, reminder], True
        elif not (offer := guards.without(action, offer, turn)):
            break
    written = next(json_text.objects_in(message.text), {})
    return Reply(as_text(written.get(notes[0], "")) if notes else "", calls)


def _finished(
    chosen: Reply, turn: Turn, system: str, dialogue: list[AnyMessage], ask: Ask
) -> Reply:
    """Asks for a closing text apart: inside a JSON string a small model spoils it."""
    action = turn.actions.get(chosen.calls[0]["name"]) if chosen.calls else None
    if not action or not _in_plain_text(action) or chosen.calls[0]["args"]:
        return chosen
    request = HumanMessage(f"My task was: {shorten(turn.task, 600)}\n{_CLOSING[action.name]}")
    answer = ask(system, [*dialogue, AIMessage(_READY), request], max_tokens=_CALL_TOKENS)
    return Reply(
        chosen.text, [Call(name=action.name, args={action.main or "": _plain(answer.text)})]
    )


def _notes(turn: Turn) -> tuple[str, ...]:
    """The keys of free texts before the action, named so that the model reads the last result."""
    if not turn.history or turn.history[-1].type != "tool":
        return ()
    if _failed(turn.history[-1]):
        return "error_says", "value_to_try"
    # Asked for a next step after a simple task, it makes one up.
    return ("result_says", "next_step") if guards.has_parts(turn) else ("result_says",)


def _plain(text: str) -> str:
    """Asked for plain text, the model may yet write a call."""
    found = next(json_text.objects_in(text), {}) if text.lstrip().startswith("{") else {}
    inner = found.get("arguments")
    fields = found | (inner if isinstance(inner, dict) else {})
    said = next((fields[key] for key in ("result", "reason") if key in fields), None)
    return as_text(said) if "action" in found and said else text.strip()


def _in_plain_text(action: Action) -> bool:
    """A result that has a schema of its own is required, and stays in the JSON."""
    closes = action.namespace == "task" and action.name in _CLOSING
    return closes and not action.args_schema["required"]


def _schema(actions: Sequence[Action], notes: Sequence[str]) -> dict[str, Any]:
    def branch(action: Action) -> dict[str, Any]:
        properties: dict[str, Any] = {
            note: {"type": "string", "maxLength": _NOTE_LENGTHS[note]} for note in notes
        }
        properties["action"] = {"const": action.name}
        if action.parameters and not _in_plain_text(action):
            properties["arguments"] = action.args_schema | {"additionalProperties": False}
        return {
            "type": "object",
            "properties": properties,
            "required": list(properties),
            "additionalProperties": False,
        }

    schema: dict[str, Any] = {"anyOf": [branch(action) for action in actions]}
    for action in actions:  # A `$ref` starts at the root.
        for key in action.args_schema.keys() & {"$defs", "definitions"}:
            schema[key] = schema.get(key, {}) | action.args_schema[key]
    return schema


def _written(message: AIMessage) -> str:
    return "\n".join(
        as_text({"action": call["name"]} | ({"arguments": call["args"]} if call["args"] else {}))
        for call in message.tool_calls
    )


def _read(results: list[AnyMessage], turn: Turn) -> str:
    texts = [labelled(result) for result in results]
    if not any(action.namespace == "time" for action in guards.listed(turn)):
        texts = [CLOCK_LINE.sub("", text) for text in texts]
    return "\n\n".join([*texts, _reminder(turn, _failed(results[-1]))])


def _failed(result: AnyMessage) -> bool:
    return getattr(result, "status", "") == "error"


def _reminder(turn: Turn, failed: bool) -> str:
    task = f"Task: {shorten(turn.task, 600)}"
    if "task_complete" not in turn.actions:
        return task
    if failed or guards.has_parts(turn):
        return (
            f"{task}\nUse the next action. When every part of the task is done, use task_complete."
        )
    return f"{task}\nIf the task is done, use task_complete. If not, use the next action."
