"""Help for small models: a few rules that narrow what the next reply can be.

A rule sees only which actions exist and how earlier calls went, never any wording. The model still
chooses the call, and giving up is always among its choices.
"""

from dataclasses import replace

from graph_nerve.core.state import Progress
from graph_nerve.graph.line import Line
from graph_nerve.prompting.formats.contract import Turn
from graph_nerve.prompting.window import steps_of
from graph_nerve.tools.builtin.output import read_output

RULES = {
    "no_pager": "read_output is not offered until an output is cut",
    "after_failure": "a call failed, so the next reply must be a call",
    "after_text": "the reply used no action, so the next one must be a call",
}


def apply(turn: Turn, progress: Progress, line: Line, wanted: bool | None) -> Turn:
    """The turn under the rules that apply to it. By default only the embedded model gets them."""
    if not (line.model.dialect == "llama.cpp" if wanted is None else wanted):
        return turn
    others = {name: one for name, one in turn.actions.items() if one is not read_output}
    if "no_pager" in RULES and len(others) < len(turn.actions) and not progress.get("cut_output"):
        turn = replace(turn, actions=others)
        if not turn.history:
            line.notify(RULES["no_pager"], level="info", assist="no_pager")
    if (rule := _after_last_step(turn)) in RULES and _can_require_call(turn, line):
        line.notify(RULES[rule], level="info", assist=rule)
        return replace(turn, must_call=True)
    return turn


def _after_last_step(turn: Turn) -> str:
    if not turn.history:
        return ""
    statuses = [result.status for result in steps_of(turn.history)[-1] if result.type == "tool"]
    return "after_failure" if "error" in statuses else "" if statuses else "after_text"


def _can_require_call(turn: Turn, line: Line) -> bool:
    """Only if the server can hold a reply to a call, and one of the calls gives up."""
    model = line.model
    by_format = {"json": model.dialect, "native": model.dialect == "openai" or model.call_opening}
    can_give_up = any(action.ends == "impossible" for action in turn.actions.values())
    return can_give_up and bool(by_format.get(line.call_format))
