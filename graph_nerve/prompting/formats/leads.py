"""Values to try next. Told not to repeat a call, a small model repeats it; a schema stops that."""

import re

from graph_nerve.prompting.formats import steps
from graph_nerve.prompting.formats.contract import Turn
from graph_nerve.tools.action import Action

_MOST = 60
# Names of several words, and single words or codes, but no labels such as `status:`.
_VALUE = re.compile(r"(?:[A-Z][a-z]+(?: [A-Z][a-z]+)+|[\w/][\w.@/-]*\w)(?![\w-]|\"?:)")
_FILLER = re.compile(
    r"a[nst]|and|are|did|for|i[fnst]|not?|o[fnr]|such|th(?:e|at|is)|to|try|use|you|mean"
    r"|failed|exit|code|stderr|stdout|unknown|found",
    re.IGNORECASE,
)


def apply_to(action: Action) -> bool:
    """Only where a wrong guess does no harm."""
    if len(action.parameters) != 1 or not steps.only_reads(action):
        return False
    [schema] = action.parameters.values()
    return schema.get("type") == "string" and "enum" not in schema


def narrowed(action: Action, turn: Turn) -> list[Action]:
    """The action, taking only values that it has not had yet. Nothing, if there are none."""
    calls = steps.tried(turn)
    own = [call for call in calls if call.name == action.name]
    texts = [call.output for call in calls[::-1] if call.succeeded or call in own]
    if own[-1].succeeded:  # The task may name several things to look up.
        texts.append(turn.task)
    spent = {str(value).lower() for call in own for value in call.args.values()}
    spent |= {word for value in spent for word in value.split()} | {action.name.lower()}
    values = dict.fromkeys(_VALUE.findall("\n".join(texts)))
    fresh = [
        value for value in values if value.lower() not in spent and not _FILLER.fullmatch(value)
    ]
    properties = {name: {"enum": fresh[:_MOST]} for name in action.parameters}
    schema = action.args_schema | {"properties": properties}
    return [action.model_copy(update={"args_schema": schema})] if fresh else []
