"""Tasks such as "do this if that". Left to itself, a small model acts whatever it has found."""

import operator
import re
from typing import NamedTuple

from langchain_core.messages import AIMessage, AnyMessage, HumanMessage

from graph_nerve.prompting.formats import steps
from graph_nerve.prompting.formats.contract import Ask, Turn
from graph_nerve.tools.action import Action

_IF = r"(?:only )?(?P<word>if|unless) (?P<test>[^,;]+?)"
_FORMS = (
    rf"(?:^|[,;] |\b(?:and|but|then) ){_IF}(?:,? then|,) (?P<deed>[^;]+?)(?:[,;]|$)",
    rf"(?:^|.*(?:[,;]|\band|\bthen) )(?P<deed>[^,;]+?),? (?:but )?{_IF}(?:[,;]|$)",
)
_ASKS_WHETHER = r"\b(check|see|out|tell me|know|ask|ask \w+) if\b"
_COURTESY = r"\b(you|possible|necessary|needed|so)\b|^not$"  # No result settles these.
_NUMBER = r"(?<![\w.])-?\d+(?:,\d{3})*(?:\.\d+)?"
_COMPARISONS = (
    ("at least|no (?:less|fewer) than", operator.ge),
    ("at most|no more than", operator.le),
    ("(?:less|fewer|lower|smaller|colder|cheaper) than|below|under", operator.lt),
    ("(?:more|greater|higher|larger|warmer) than|above|over|exceeds", operator.gt),
)
# Without examples, it answers "No" to nearly everything.
_EXAMPLES = (
    ("oven(left) returned:\nplugged", "it is unplugged", "No"),
    ("seat(12) returned:\nstate: taken, row: 4", "it is taken", "Yes"),
    ("shop(main) returned:\nopen until 6", "it is closed", "No"),
    ("tank(b) returned:\nnothing left", "the tank is empty", "Yes"),
)


class Condition(NamedTuple):
    test: str
    wanted: bool
    action: Action
    """The action that depends on it."""


def open_condition(turn: Turn) -> Condition | None:
    """The task's one condition, if it governs an action that is not done yet."""
    own = steps.own_actions(turn)
    acting = [action for action in own if not steps.only_reads(action)]
    task = re.sub(_ASKS_WHETHER, r"\1 whether", turn.task, flags=re.IGNORECASE)
    if len(re.findall(r"(?i)\b(?:if|unless)\b", task)) != 1 or not acting:
        return None
    sentences = re.split(r"[.!?](?:\s+|$)|\n", task)
    found = (re.search(form, one, re.IGNORECASE) for one in sentences for form in _FORMS)
    if not (match := next(filter(None, found), None)):
        return None
    if re.search(_COURTESY, match["test"], re.IGNORECASE):
        return None
    deed, rest = steps.stems(match["deed"]), task.replace(match["test"], "")
    elsewhere = steps.stems(rest.replace(match["deed"], ""))

    def fit(action: Action) -> int:
        named = steps.stems(action.name)
        described = named | steps.stems(action.description)
        return len(described & deed) + len(named & deed) or -len(named & elsewhere)

    *others, action = sorted(acting, key=fit)
    is_done = any(call.name == action.name and call.succeeded for call in steps.tried(turn))
    if is_done or fit(action) <= max(map(fit, others), default=-1):
        return None
    named = steps.stems(match["test"]).union(elsewhere) - steps.stems(action.name)
    if acting == own and not any(steps.stems(other.name) & named for other in others):
        return None  # Nothing can look it up, and no other deed may be forced.
    return Condition(match["test"], match["word"].lower() == "if", action)


def is_met(condition: Condition, turn: Turn, ask: Ask) -> bool | None:
    """None while nothing has been looked up."""
    own = {action.name for action in steps.own_actions(turn)}
    calls = [call for call in steps.tried(turn) if call.name in own and call.succeeded]
    if not calls:
        return None
    tested = steps.stems(condition.test)
    nearest = max(calls[::-1], key=lambda call: len(steps.stems(steps.as_facts([call])) & tested))
    holds = _compared(condition.test, nearest.output)
    if holds is None:
        shots: list[AnyMessage] = []
        for facts, test, verdict in _EXAMPLES:
            shots += [_question(facts, test), AIMessage(verdict)]
        question = _question(steps.as_facts(calls[-3:]), condition.test)
        said = ask("Answer Yes or No.", [*shots, question], max_tokens=1)
        holds = said.text.strip().lower().startswith("yes")
    return holds == condition.wanted


def _question(facts: str, test: str) -> HumanMessage:
    return HumanMessage(f"{facts}\nIs it true that {test}?")


def _compared(test: str, output: str) -> bool | None:
    """A small model can't compare numbers, so one number against one limit is worked out here."""
    values = re.findall(_NUMBER, output)
    if len(values) != 1 or len(re.findall(_NUMBER, test)) != 1:
        return None
    if re.search(r"(?i)\b(and|or|not)\b|n't", test):
        return None
    for words, compare in _COMPARISONS:
        if limit := re.search(rf"(?i)\b(?:{words}) \W?({_NUMBER})", test):
            return bool(compare(*(float(n.replace(",", "")) for n in (values[0], limit[1]))))
    return None
