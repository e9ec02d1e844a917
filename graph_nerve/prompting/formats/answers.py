"""The closing text: asked for apart, since inside JSON a small model spoils it, and checked."""

import math
import re
from itertools import permutations

from langchain_core.messages import AIMessage, AnyMessage, HumanMessage

from graph_nerve.core.text import as_text, shorten
from graph_nerve.prompting.formats import json_text, ranking, steps
from graph_nerve.prompting.formats.contract import Ask, Turn

_TOKENS = 1024
_READY = "I need no more actions."  # Not its JSON, which it would imitate.
_CLOSING = {
    "task_complete": "Now give me the answer in plain text, with the values from the results.",
    "task_impossible": "Say in one plain sentence why the task can't be done.",
}
_FROM_RESULTS = 'using only the results above. If they do not contain the answer, say "not found".'
_MISSING = re.compile(
    r"not (?:\w+ly )?(?:found|provided|available|mentioned|specified|given|listed|stated)"
    r"|not (?:be(?:en)? )?(?:completed|done|possible)"
    r"|(?:not|n't) (?:find|contain|provide|mention|specify|include)|no information|unknown"
    r"|\bI(?:'m| am) (?:sorry|unable)|\bI (?:can't|cannot|don't have)",
    re.IGNORECASE,
)
_NUMBER = r"\d+(?:\.\d+)?"
_THOUSANDS = re.compile(r"(?<=\d),(?=\d{3}\b)")
_SOURCE = re.compile(r"^\[[\w./-]+\]\n", re.MULTILINE)  # The heading of a found passage.
# Numbers, codes such as addresses and file names, and names in the middle of a sentence.
_VALUES = re.compile(rf"{_NUMBER}|\w\w+(?:[@._]\w\w+)+|(?<=[a-z] )[A-Z][a-z]{{2,}}")


def closing(name: str, turn: Turn, system: str, dialogue: list[AnyMessage], ask: Ask) -> str:
    """Empty if the model has nothing to say."""
    request = HumanMessage(f"My task was: {shorten(turn.task, 600)}\n{_CLOSING[name]}")
    said = _plain(ask(system, [*dialogue, AIMessage(_READY), request], max_tokens=_TOKENS).text)
    # With nothing to add, it recites the task, which would read as if all of that had been done.
    return "" if said.startswith((turn.task, _READY)) else said


def from_results(turn: Turn, ask: Ask) -> str:
    """The task as a question about a text, with none of the calls' JSON to imitate."""
    calls = steps.succeeded(turn)
    facts = steps.as_facts([c._replace(output=ranking.winners(c.output, turn.task)) for c in calls])
    length = "in one sentence," if len(facts) < 600 else "briefly,"
    question = f"{facts}\n\nQuestion: {turn.task}\nAnswer {length} {_FROM_RESULTS}"
    return (
        _plain(ask(turn.system, [HumanMessage(question)], max_tokens=_TOKENS).text) or "not found"
    )


def is_sound(answer: str, turn: Turn) -> bool:
    faults = _says_missing, unfounded, _evades
    return bool(answer) and not any(fault(answer, turn) for fault in faults)


def _evades(answer: str, turn: Turn) -> bool:
    """Whether it answers an open question with nothing that a result says."""
    if not re.match(r"(?is)\s*(who|what|when|where)\b(?!.* or )", turn.task):
        return False
    outputs = "\n".join(call.output for call in steps.succeeded(turn))
    news = _words(_SOURCE.sub("", outputs)) - _words(turn.task)
    return bool(news) and not news & _words(answer) and not re.search(r"\d", answer)


def _words(text: str) -> set[str]:
    words = re.findall(r"[^\W_]+", text.lower())
    return {word[:4] for word in words if not steps.FILLER.fullmatch(word)}


def _says_missing(answer: str, turn: Turn) -> bool:
    """Words that a result has too are being quoted, and may well be the answer."""
    results = " ".join(call.output for call in steps.succeeded(turn)).lower()
    return any(words.lower() not in results for words in _MISSING.findall(answer))


def unfounded(answer: str, turn: Turn) -> str | None:
    """A value in the answer that the model was never shown, and can't have worked out."""
    facts = steps.as_facts(steps.succeeded(turn))
    shown = f"{turn.system} {turn.task} {facts}".lower()
    # A comma may part thousands, or columns.
    numbers = set(map(float, re.findall(_NUMBER, f"{shown} {_THOUSANDS.sub('', shown)}")))

    def is_shown(value: str) -> bool:
        if not re.fullmatch(_NUMBER, value):
            return bool(re.search(rf"(?<![a-z]){re.escape(value.lower())}", shown))
        last_digit = 10 ** -len(value.partition(".")[2])
        return any(abs(number - float(value)) < 0.99 * last_digit for number in numbers)

    values = (v for v in _VALUES.findall(_THOUSANDS.sub("", answer)) if not is_shown(v))
    return next((value for value in values if not _follows(value, f"{turn.task}\n{facts}")), None)


def _follows(value: str, text: str) -> bool:
    """Whether it is a number that one step of arithmetic, or counting lines, gives."""
    if not re.fullmatch(_NUMBER, value):
        return False
    numbers = [float(number) for number in re.findall(_NUMBER, text.replace(",", ""))][-12:]
    results = [sum(numbers), len(text.rpartition("returned:\n")[2].splitlines())]
    for a, b in permutations(numbers, 2):
        results += [a + b, a - b, a * b, a / (b or 1)]
    return any(math.isclose(float(value), result, abs_tol=0.005) for result in results)


def _plain(text: str) -> str:
    """Asked for plain text, the model may yet write a call."""
    found = next(json_text.objects_in(text), {}) if text.lstrip().startswith("{") else {}
    inner = found.get("arguments")
    fields = found | (inner if isinstance(inner, dict) else {})
    said = next((fields[key] for key in ("result", "reason") if key in fields), None)
    return as_text(said) if "action" in found and said else text.strip()
