"""Tasks such as "do this if that". Left to itself, a small model acts whatever it has found."""

import operator
import re
from typing import NamedTuple

from langchain_core.messages import AIMessage, AnyMessage, HumanMessage

from graph_nerve.prompting.formats import quantities, steps
from graph_nerve.prompting.formats.contract import Ask, Turn
from graph_nerve.tools.action import Action

_IF = r"(?:only )?(?P<word>if|unless) (?P<test>[^,;]+?)"
_FORMS = (
    rf"(?:^|[,;] |\b(?:and|but|then) ){_IF}(?:,? then|,) (?P<deed>[^;]+?)(?:[,;]|$)",
    rf"(?:^|.*(?:[,;]|\band|\bthen) )(?P<deed>[^,;]+?),? (?:but )?{_IF}(?:[,;]|$)",
)
_ASKS_WHETHER = r"\b(check|see|out|tell me|know|ask|ask \w+) if\b"
_COURTESY = r"\b(you|possible|necessary|needed|so)\b|^not$"  # No result settles these.
_NEGATION = r"(?i)\b(not|never|no longer)\b|n['\u2019]t"
_LONGEST_SENTENCE = 300  # The forms backtrack.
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
    is_ordered: bool
    """Whether the task calls for that action by its verb. If not, it is never forced."""


def open_condition(turn: Turn) -> Condition | None:
    """The task's one condition, if it governs an action that is not done yet."""
    own = steps.own_actions(turn)
    acting = [action for action in own if not steps.only_reads(action)]
    task = re.sub(_ASKS_WHETHER, r"\1 whether", turn.task, flags=re.IGNORECASE)
    if len(re.findall(r"(?i)\b(?:if|unless)\b", task)) != 1 or not acting or turn.after_cut:
        return None
    sentences = [s for s in re.split(r"[.!?](?:\s+|$)|\n", task) if len(s) < _LONGEST_SENTENCE]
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
    forbids = bool(re.search(_NEGATION, match["deed"]))
    wanted = (match["word"].lower() == "if") != forbids
    is_ordered = not forbids and steps.carries_out(action, match["deed"])
    return Condition(match["test"], wanted, action, is_ordered)


def is_met(condition: Condition, turn: Turn, ask: Ask) -> bool | None:
    """None while nothing has been looked up."""
    own = {action.name for action in steps.own_actions(turn)}
    calls = [call for call in steps.tried(turn) if call.name in own and call.succeeded]
    if not calls:
        return None
    tested = steps.stems(condition.test)
    nearest = max(calls[::-1], key=lambda call: len(steps.stems(steps.as_facts([call])) & tested))
    holds = _compared(condition.test, nearest)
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


def _compared(test: str, call: steps.Tried) -> bool | None:
    """A small model can't compare numbers, so one number against one limit is worked out here."""
    asked_for = [str(value) for value in call.args.values()]
    values = [n for n in quantities.PATTERN.finditer(call.output) if n["value"] not in asked_for]
    limits = list(quantities.PATTERN.finditer(test))
    if len(values) != 1 or len(limits) != 1 or re.search(rf"{_NEGATION}|\b(and|or)\b", test):
        return None
    value, limit = quantities.read(values[0]), quantities.read(limits[0])
    if not (value.unit and limit.unit):  # The one is then meant in the unit of the other.
        value, limit = (quantities.as_written(found) for found in (values[0], limits[0]))
    elif value.unit != limit.unit:
        return None
    for words, compare in _COMPARISONS:
        if re.search(rf"(?i)\b(?:{words}) $", test[: limits[0].start()]):
            return bool(compare(value.value, limit.value))
    return None
