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
_EMPTY = re.compile(
    r"wh(at|ich|en|ere|ose)|th(at|is|eir|ere|en|ey)|does|have|been|with|from|many|much"
)
_READING = re.compile(
    r"(get|list|read|search|show|find|fetch|lookup|look|retrieve|track|describe)(s|es)?(?![a-z])"
    r"|(which|what|who|where|whether|how) ",
    re.IGNORECASE,
)
# These can open the description of an effect too: "Gives the user admin rights."
_MAYBE_READING = re.compile(
    r"(tell|give|return|check|count|report|print|display)s? (the|wh\w+|how|if|this|(an? )?\w+'s)\b"
    r"|the (\w+ ){1,3}(of|for|between|in)\b",
    re.IGNORECASE,
)
ORDERS = (
    r"approve|assign|ban|buy|cancel|delete|deploy|erase|grant|install|invite|pay|publish|reboot"
    r"|refund|rename|renew|reserve|reset|restart|revoke|schedule|ship|transfer|(un)?lock|upgrade"
    r"|upload"
)
_ACTING = re.compile(
    rf"(?i)({ORDERS}|add|close|create|give|kill|make|mark|post|print|remove|run|send|set|start|stop"
    r"|update|write)(?![a-z])"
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


def succeeded(turn: Turn) -> list[Tried]:
    return [call for call in tried(turn) if call.succeeded]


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
    gives_its_name = rf"(?i)(return|give)s? an? (\w+ )?{re.escape(action.name).replace('_', ' ')}\b"
    may_do = _MAYBE_READING.match(action.description) or re.match(
        gives_its_name, action.description
    )
    sounds_so = any(_READING.match(text) for text in (action.name, action.description))
    sounds_so = sounds_so or bool(may_do and not _ACTING.match(action.name))
    does_more = action.confirm or action.then or _AND_ACTS.search(action.name + action.description)
    return sounds_so and not does_more


def carries_out(action: Action, order: str) -> bool:
    """Whether the order's verb is in the action's name, or opens its description."""
    verbs = re.findall(r"\A\W*(?:please )?([a-z]{3,})", order.lower())
    words = re.findall(r"[a-z]+", f"{action.name} {action.description.partition(' ')[0]}".lower())
    return any(verb[:5].rstrip("s") == word[:5].rstrip("s") for verb in verbs for word in words)


def stems(text: str) -> set[str]:
    words = re.findall(r"[a-z]{4,}", text.lower())
    return {word.rstrip("s")[:5] for word in words if not _EMPTY.fullmatch(word)}


def subject(action: Action) -> set[str]:
    """The stems of its name and description, without their verbs."""
    name = re.sub(r"\A[a-z]+", "", action.name) if _READING.match(action.name) else action.name
    return stems(f"{name} {action.description.partition(' ')[2][:80]}")


def readers(turn: Turn) -> list[Action]:
    return [action for action in own_actions(turn) if only_reads(action)]


def unread(turn: Turn) -> list[Action]:
    """The actions that only read, and have given no result yet."""
    used = {call.name for call in succeeded(turn)}
    return [action for action in readers(turn) if action.name not in used]
