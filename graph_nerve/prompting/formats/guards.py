"""Which actions a small model is offered. Each guard answers a failure that was measured."""

import re

from graph_nerve.core.outcome import Call
from graph_nerve.prompting.formats import steps
from graph_nerve.prompting.formats.contract import Turn
from graph_nerve.tools.action import Action, Args

_POLLING = r"(?:wait|until|poll|again|retr(?:y|ie)|twice|times|sleep|pause)(?:s|e?d|ing)?(?![a-z])"
_NOT_AGAIN = r"(?i)(?:\bnever|\bnot|n't) [^.\n]{0,80}\b(?:again|twice|retry)\b"
_QUESTION = r"\s*(what|which|who|whose|when|where|how)\b[^\n]*\?\s*\Z"
_ORDER = (
    rf"\s*(please )?({steps.ORDERS}|shut down|(switch|turn) o(n|ff)"
    r"|(book|order) (me|us|an?|some|more)|(e?mail|send)(?! me\b)) "
)
_TROUBLE = r"(?i)error|fail|denied|invalid|unable|refus|reject|\bno\b|not\b|n't"
# Offered these unasked, a small model keeps notes when it should finish.
_ASKED_FOR_BY = {
    "memory": r"memor(?:y|ies)\b(?<!most memory)|remember|memori[sz]e|recall|forget",
    "goal": r"goal",
    "planning": r"plan(?:s|ning)?\b|set_step_",
}


def _mentions(text: str, pattern: str) -> bool:
    return bool(re.search(rf"(?<![a-z])(?:{pattern})", text, re.IGNORECASE))


def _polls(turn: Turn) -> bool:
    return _mentions(re.sub(_NOT_AGAIN, "", turn.briefing), _POLLING)


def listed(turn: Turn) -> list[Action]:
    """The actions that the prompt describes. The list stays the same between cuts of history."""
    hidden = {name for name, words in _ASKED_FOR_BY.items() if not _mentions(turn.briefing, words)}
    if not _polls(turn):
        hidden.add("time")
    if turn.after_cut:
        hidden.discard("memory")  # Now notes are the only way to keep a fact.
    actions = list(turn.actions.values())
    return [action for action in actions if action.namespace not in hidden] or actions


def offered(turn: Turn) -> list[Action]:
    """No finishing before the tasklet's own actions were used: the answer would be invented."""
    actions, own = listed(turn), {action.name for action in steps.own_actions(turn)}
    attempts = [call.succeeded for call in steps.tried(turn) if call.name in own]
    if not own or turn.after_cut:
        return actions
    if _owes_an_effect(turn):
        acting = [a for a in actions if a.namespace != "task" and not steps.only_reads(a)]
        if not acting:
            return [action for action in actions if action.name == "task_impossible"] or actions
        if any(attempts):
            return [action for action in actions if action.name != "task_complete"]
    if _has_had_its_effect(turn):
        return [action for action in actions if action.name != "task_impossible"]
    if any(attempts):
        return actions
    withheld = {"task_complete"} if len(attempts) > 1 else {"task_complete", "task_impossible"}
    return [action for action in actions if action.name not in withheld]


def _owes_an_effect(turn: Turn) -> bool:
    """Whether the task is an order that reading can't carry out, and only reading was done."""
    if not re.match(_ORDER, turn.task, re.IGNORECASE) or _mentions(turn.briefing, r"if\b|unless"):
        return False
    reading = {action.name for action in steps.readers(turn)}
    return all(call.name in reading for call in steps.succeeded(turn))


def _has_had_its_effect(turn: Turn) -> bool:
    """Whether the task asks for one deed, and the action of that name has just done it."""
    if not (calls := steps.tried(turn)) or not calls[-1].succeeded:
        return False
    action = turn.actions.get(calls[-1].name)
    if not action or steps.only_reads(action) or re.search(_TROUBLE, calls[-1].output):
        return False
    is_named = steps.stems(action.name) & steps.stems(turn.task)
    has_more = re.search(r"(?i)\b(and|then|after)\b|[.;] +\w", turn.task)
    return bool(is_named or steps.carries_out(action, turn.task)) and not has_more


def overlooked(turn: Turn) -> list[Action]:
    """Unread actions about an open word of the task, or taking a key that a result has."""
    if is_fruitless(turn):
        return []
    done = steps.as_facts(steps.succeeded(turn))
    used = (steps.subject(action) for action in steps.readers(turn) if f"{action.name}(" in done)
    wanted = steps.stems(turn.task).difference(steps.stems(done), *used)
    return [
        action
        for action in steps.unread(turn)
        if steps.subject(action) & wanted or any("_" in p and p in done for p in action.parameters)
    ]


def ends_in_an_answer(turn: Turn) -> bool:
    """Whether all that the task can end in is something that the results say."""
    done = {call.name for call in steps.succeeded(turn)}
    own = steps.own_actions(turn)
    if not re.match(_QUESTION, turn.task, re.IGNORECASE):
        own = steps.readers(turn)
    return bool(done) and done <= {action.name for action in own} and not turn.after_cut


def is_one_question(turn: Turn) -> bool:
    """Whether the task is over as soon as it has an answer, and a result has just come in."""
    has_more_to_do = any(a.namespace != "task" and not steps.only_reads(a) for a in listed(turn))
    is_plain = len(turn.task) < 200 and not has_parts(turn) and not _polls(turn)
    return is_plain and steps.tried(turn)[-1].succeeded and not has_more_to_do


def is_fruitless(turn: Turn) -> bool:
    """Whether further reading has stopped bringing news."""
    *earlier, last = steps.tried(turn)
    failures = sum(not call.succeeded for call in [*earlier, last])
    is_old = any((last.name, last.output) == (call.name, call.output) for call in earlier)
    return failures > 1 + last.succeeded or is_old


def has_parts(turn: Turn) -> bool:
    return bool(re.search(r"\b(and|then|if|unless|after)\b", turn.task, re.IGNORECASE))


def is_repeat(call: Call, turn: Turn) -> bool:
    """Whether the call was made already, with no effect since that could change its result."""
    if _polls(turn):
        return False
    made = (call["name"], call["args"])
    reading = {action.name for action in turn.actions.values() if steps.only_reads(action)}
    seen: list[tuple[str, Args]] = []
    repeats = False
    for name, args, succeeded, _ in steps.tried(turn):
        if (name, args) == made:
            repeats = True
        elif succeeded and name not in reading and (name, args) not in seen:
            repeats = False
        seen.append((name, args))
    return repeats
