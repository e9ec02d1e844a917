"""What a run has done so far, and what can be told of an action from its name and description."""

import re
from typing import NamedTuple

from langchain_core.messages import AIMessage, ToolMessage

from graph_nerve.core.text import as_text
from graph_nerve.prompting.formats.contract import Turn
from graph_nerve.prompting.render import CLOCK_LINE
from graph_nerve.prompting.window import steps_of
from graph_nerve.tools.action import Action, Args

_BOOKKEEPING = ("task", "memory", "goal", "planning", "time")
FILLER = re.compile(
    r"a[nst]?|and|has|it|them|with|are|did|for|i[fnst]|not?|o[fnr]|such|th(?:e|at|is)|to|try|use|you|mean"
    r"|failed|exit|code|stderr|stdout|unknown|found",
    re.IGNORECASE,
)
_READING = re.compile(
    r"(get|list|read|search|show|find|fetch|lookup|look)(s|es)?(?![a-z])"
    r"|(tell|give|return|check|count)s? (the|wh\w+|how|if)\b",
    re.IGNORECASE,
)
_AND_ACTS = re.compile(
    r"(and|or|then)[ _](delet|remov|replac|send|writ|creat|updat|restart|kill|run)", re.IGNORECASE
)


class Tried(NamedTuple):
    name: str
    args: Args
    succeeded: bool
    output: str


def tried(turn: Turn) -> list[Tried]:
    found = []
    for reply, *results in steps_of(turn.history):
        calls = reply.tool_calls if isinstance(reply, AIMessage) else []
        for call, result in zip(calls, results, strict=False):
            succeeded = isinstance(result, ToolMessage) and result.status == "success"
            output = CLOCK_LINE.sub("", result.text).strip()
            found.append(Tried(call["name"], call["args"], succeeded, output))
    return found


def as_facts(calls: list[Tried]) -> str:
    """Calls as a text to read. A small model understands that better than a dialogue in JSON."""
    return "\n\n".join(
        f"{call.name}({', '.join(map(as_text, call.args.values()))}) returned:\n{call.output}"
        for call in calls
    )


def own_actions(turn: Turn) -> list[Action]:
    return [action for action in turn.actions.values() if action.namespace not in _BOOKKEEPING]


def only_reads(action: Action) -> bool:
    """A guess, which steers the model but never decides what may run again after a crash."""
    sounds_so = any(_READING.match(text) for text in (action.name, action.description))
    does_more = action.confirm or action.then or _AND_ACTS.search(action.name + action.description)
    return sounds_so and not does_more


def stems(text: str) -> set[str]:
    return {word.rstrip("s")[:5] for word in re.findall(r"[a-z]{4,}", text.lower())}


def subject(action: Action) -> set[str]:
    """The stems of its name, without the verb."""
    return stems(_READING.sub("", action.name, count=1))


def readers(turn: Turn) -> list[Action]:
    return [action for action in own_actions(turn) if only_reads(action)]
