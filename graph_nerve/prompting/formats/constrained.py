"""Calls as JSON that the server constrains to a schema. This is the format for small models."""

import re
from collections.abc import Sequence
from typing import Any

from langchain_core.messages import AIMessage, AnyMessage, HumanMessage

from graph_nerve.core.outcome import Call
from graph_nerve.core.text import as_text, count_tokens, shorten
from graph_nerve.prompting.formats import answers, conditions, guards, json_text, leads, steps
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
_READING_COMMAND = re.compile(r"(?:(?:cat|grep|head|tail|wc) [^|;&<>`$\n]+(?:\| *|$))+")
_CLOSERS = ("task_complete", "task_impossible")


def instructions(turn: Turn) -> str:
    return render("json", actions=guards.listed(turn))


def tokens_per_step(turn: Turn) -> int:
    return 20 + count_tokens(_reminder(turn, True))


def reply(turn: Turn, ask: Ask) -> Reply:
    return _Step(turn, ask).reply()


class _Step:
    """The requests that settle one call."""

    def __init__(self, turn: Turn, ask: Ask) -> None:
        self.turn, self.ask = turn, ask
        self.system = f"{turn.system}\n\n{instructions(turn)}"
        self.dialogue = as_dialogue(turn, _written, lambda results: _read(results, turn))
        self.offer = guards.offered(turn)
        self.settled = False
        """Whether a repeat can be taken as a wish to finish."""

    def reply(self) -> Reply:
        turn, declined = self.turn, False
        if condition := conditions.open_condition(turn):
            if steps.tried(turn) and (further := self._choose(guards.overlooked(turn))):
                return further
            met = conditions.is_met(condition, turn, self.ask)
            if not met:
                self.offer = _without(self.offer, condition.action.name)
            elif _failed(turn.history[-1]):
                self.offer = _without(self.offer, "task_complete")
            elif condition.is_ordered:
                self.offer = [condition.action, *steps.unread(turn)]
            declined = met is False
        may_answer = any(a.name == "task_complete" and _in_plain_text(a) for a in self.offer)
        answers_now = may_answer and not declined and guards.ends_in_an_answer(turn)
        if answers_now and guards.is_one_question(turn):
            return self._answered()
        self.settled = answers_now or (declined and may_answer)
        give_up = Reply("", [Call(name="task_impossible", args={})])
        chosen = self._choose(self.offer, _notes(turn)) or give_up
        action = turn.actions.get(_name(chosen))
        if not action or not _in_plain_text(action) or chosen.calls[0]["args"]:
            return chosen
        if answers_now:
            return self._answered(chosen)
        name = "task_complete" if declined and may_answer else action.name
        said = answers.closing(name, turn, self.system, self.dialogue, self.ask)
        return _closing(name, said or steps.as_facts(steps.tried(turn)[-3:]))

    def _answered(self, wish: Reply | None = None) -> Reply:
        """A sound answer ends the task, and any other sends the model on.

        `wish` is how the model chose to end, if it has been asked.
        """
        turn = self.turn
        if further := self._choose(guards.overlooked(turn)):
            return further
        answer = answers.from_results(turn, self.ask)
        if further := self._choose(leads.pointed_to(answer, turn)):
            return further
        if answers.is_sound(answer, turn):
            return _closing("task_complete", answer)
        readers = leads.handed_on(turn) or steps.unread(turn) or steps.readers(turn)
        ways = readers or _without(self.offer, "task_complete")
        further = None if guards.is_fruitless(turn) else self._choose(ways)
        if further and _name(further) not in _CLOSERS:
            return further
        # It can overlook an answer too, so its own wish to finish earns a second try.
        closers = [action for action in self.offer if action.name in _CLOSERS]
        chosen = wish or self._choose(closers, _notes(turn))
        if chosen and _name(chosen) == "task_complete":
            second = answers.closing("task_complete", turn, self.system, self.dialogue, self.ask)
            # What it believes may spoil both answers, yet not its note on the result.
            notes = [chosen.text] if answers.unfounded(answer, turn) else []
            for text in (second, *notes):
                if answers.is_sound(text, turn):
                    return _closing("task_complete", text)
        return _closing("task_impossible", "The results do not hold the answer.")

    def _choose(self, offer: list[Action], notes: Sequence[str] = ()) -> Reply | None:
        """None if the model has only repeats to make."""
        turn, dialogue = self.turn, self.dialogue
        retried: set[str] = set()
        redirected: set[str] = set()
        while offer:
            schema = _schema(offer, notes)
            message = self.ask(self.system, dialogue, schema=schema, max_tokens=_CALL_TOKENS)
            if calls := native_calls(message):
                return Reply(message.text, calls)
            if not (calls := json_text.calls_in(message.text, turn.actions)):
                return Reply(message.text, [])
            call, action = calls[0], turn.actions.get(calls[0]["name"])
            call["args"] = {key: value for key, value in call["args"].items() if key not in notes}
            if action:
                call["args"] = {k: _mended(v, action, turn) for k, v in call["args"].items()}
            better = [] if call["name"] in redirected else leads.instead_of(call, turn)
            if better and better != offer:
                offer, notes = better, ()
                redirected.add(call["name"])
                continue
            others = _without(offer, call["name"])
            if action is None or others == offer or not guards.is_repeat(call, turn):
                written = next(json_text.objects_in(message.text), {})
                return Reply(as_text(written.get(notes[0], "")) if notes else "", calls)
            others = _with_a_way_out(others, turn)
            failed = "error_says" in notes
            may_finish = not failed and any(other.name == "task_complete" for other in others)
            if may_finish and self.settled:
                return Reply("", [Call(name="task_complete", args={})])
            if action.name in retried:
                offer = others
            elif leads.apply_to(action) and not may_finish:
                offer, notes = (
                    leads.feeding(action, turn) or others + leads.narrowed(action, turn),
                    (),
                )
            # Other values are invited only where that can't make a finished effect happen twice.
            elif action.parameters and (failed or action.idempotent is True):
                reminder = HumanMessage(_AFTER_FAILURE if failed else _AFTER_SUCCESS)
                dialogue = [*dialogue, message, reminder]
            else:
                offer = others
            retried.add(action.name)
        return None


def _name(chosen: Reply | None) -> str:
    return chosen.calls[0]["name"] if chosen and chosen.calls else ""


def _without(offer: list[Action], name: str) -> list[Action]:
    return [action for action in offer if action.name != name]


def _with_a_way_out(offer: list[Action], turn: Turn) -> list[Action]:
    """Refused one call, the model must not be left with only other effects to choose from."""
    if all(map(steps.only_reads, offer)) or any(action.name in _CLOSERS for action in offer):
        return offer
    return offer + [action for action in turn.actions.values() if action.name == "task_impossible"]


def _closing(name: str, text: str) -> Reply:
    argument = "result" if name == "task_complete" else "reason"
    return Reply("", [Call(name=name, args={argument: text})])


def _mended(value: Any, action: Action, turn: Turn) -> Any:
    """The arguments of an effect stay as the model wrote them."""
    if steps.only_reads(action):
        value = _unnested(value, turn)
    elif action.name != "shell" or not _READING_COMMAND.fullmatch(str(value)):
        return value
    has_failed = any(call.name == action.name and not call.succeeded for call in steps.tried(turn))
    return leads.in_no_folder(value, turn) if has_failed else value


def _unnested(value: Any, turn: Turn) -> Any:
    """A small model may wrap a plain value in JSON of its own: '{"id": "7"}' for '7'."""
    if not isinstance(value, str) or not value.startswith("{") or "{" in turn.briefing:
        return value
    inner = list(next(json_text.objects_in(value), {}).values())
    return as_text(inner[0]) if len(inner) == 1 else value


def _notes(turn: Turn) -> tuple[str, ...]:
    """The keys of free texts before the action, named so that the model reads the last result."""
    if not turn.history or turn.history[-1].type != "tool":
        return ()
    if _failed(turn.history[-1]):
        return "error_says", "value_to_try"
    # Asked for a next step after a simple task, it makes one up.
    return ("result_says", "next_step") if guards.has_parts(turn) else ("result_says",)


def _in_plain_text(action: Action) -> bool:
    """A result that has a schema of its own is required, and stays in the JSON."""
    closes = action.namespace == "task" and action.name in _CLOSERS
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
