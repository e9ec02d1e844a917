"""The update_state node: the only writer of goal, plan, memory, variables and status.

It is a pure fold, with no clock and no I/O.
"""

from collections.abc import Mapping
from typing import Any

from langchain_core.messages import AnyMessage, HumanMessage, ToolMessage

from graph_nerve.core.changes import merge, patch_of
from graph_nerve.core.outcome import Call, Outcome
from graph_nerve.core.state import State
from graph_nerve.graph import progress


def update_state(state: State, default_variables: Mapping[str, str]) -> dict[str, Any]:
    reported = state["outcome"] or {}
    outcome = Outcome(**reported)
    update: dict[str, Any] = patch_of(outcome.changes) | {"outcome": None}
    if state.get("status") != "running":
        variables = {**default_variables, **state["variables"], **update.get("variables", {})}
        opening = {"status": "running", "result": None, "goal": state["prompt"]}
        update = opening | update | {"variables": variables}
    if not state.get("pending"):
        return update

    call, *rest = state["pending"]
    tally = state["progress"]
    left = tally.get("calls_left", 0)
    if update.keys() & {"goal", "plan", "memory"} and tally.get("told") == progress.checksum(state):
        memory = merge(state["memory"], [update.get("memory", {})])
        tally = tally | {"told": progress.checksum({**state, **update, "memory": memory})}
    if link := reported.get("then"):
        return update | {"pending": [link, *rest], "progress": tally}
    content = outcome.content or "(no output)"
    if outcome.error and call["name"]:
        content = f"Error: {content}"  # Most providers have no field that says so.
    clock = reported.get("clock", "")
    results = [_result(call, content + clock, bool(outcome.error))]
    if outcome.show_pictures and outcome.pictures:
        results[0].additional_kwargs["pictures"] = outcome.pictures
    tally = tally | ({"cut_output": True} if reported.get("cut") else {})
    if update.get("status", "running") != "running":
        rest = state["calls"][-left:] if left else rest
        results += [_result(other, "Not run: the task had ended.", True) for other in rest]
        rest, tally = [], tally | {"calls_left": 0}
    elif left:
        rest, tally = [state["calls"][-left]], tally | {"calls_left": left - 1}
    elif not rest:
        tally = progress.after_step(tally, _last_step(state["messages"]) + results)
        if reason := progress.stuck(tally):
            update |= {"status": "stuck", "result": reason}
        elif warning := progress.warning(tally):
            results[0].content = f"{content}\n\n{warning}{clock}"
    return update | {"messages": results, "pending": rest, "progress": tally}


def _result(call: Call, content: str, failed: bool) -> AnyMessage:
    if not call["name"]:
        return HumanMessage(content)
    status = "error" if failed else "success"
    name = call.get("head", call["name"])
    return ToolMessage(content, tool_call_id=call["id"], name=name, status=status)


def _last_step(messages: list[AnyMessage]) -> list[AnyMessage]:
    start = next(i for i in reversed(range(len(messages))) if messages[i].type == "ai")
    return messages[start:]
