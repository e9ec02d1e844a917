"""Adding to a result what was found in the parts of a long input."""

from itertools import takewhile
from typing import Any

from graph_nerve.actions.arguments import parse_json
from graph_nerve.core.changes import Change, Finish
from graph_nerve.core.found import complete_data
from graph_nerve.core.outcome import Outcome
from graph_nerve.core.schemas import Schema, inline_refs
from graph_nerve.core.state import Window
from graph_nerve.core.text import as_text
from graph_nerve.prompt.window import is_from_user


def add_found(outcome: Outcome, window: Window, output: Schema | None) -> Outcome:
    if not window.get("found"):
        return outcome
    changes: list[Change] = []
    for change in outcome.changes:
        if isinstance(change, Finish) and change.status == "complete":
            change = Finish(status="complete", result=_whole_result(change.result, window, output))
        changes.append(change)
    return outcome.with_fields(changes=changes)


def _whole_result(result: Any, window: Window, output: Schema | None) -> Any:
    found = window["found"]
    if not output:
        kept = set(found["lines"])
        own = [line for line in as_text(result).splitlines() if line.rstrip() not in kept]
        return "\n".join([*own, *found["lines"]]).strip()
    if found["is_shown"] and _has_acted(window):
        return result  # The model has checked the entries, and may have ruled some out.
    if isinstance(result, str) and isinstance(found["data"], dict | list):
        try:
            result = parse_json(result)
        except ValueError:
            return result  # The check against `output` refuses it.
    return complete_data(found["data"], result, inline_refs(output), found)


def _has_acted(window: Window) -> bool:
    turn = takewhile(lambda message: not is_from_user(message), reversed(window["messages"]))
    return any(message.type == "tool" and message.status == "success" for message in turn)
