"""The update_state node: the only writer of goal, plan, memory, variables and status.

It is a pure fold, with no clock and no I/O.
"""

from collections.abc import Mapping
from typing import Any

from langchain_core.messages import AnyMessage, HumanMessage, ToolMessage

from graph_nerve.core.changes import merge, to_state_update
from graph_nerve.core.outcome import Call, Outcome
from graph_nerve.core.state import State
from graph_nerve.graph import loop_guard

_NOT_RUN = {"content": "Not run: the task had ended.", "error": "skipped"}


def update_state(state: State, default_variables: Mapping[str, str]) -> dict[str, Any]:
    outcome = Outcome(**state["outcome"] or {})
    update: dict[str, Any] = to_state_update(outcome.changes) | {"outcome": None}
    if state.get("status") != "running" or state.get("new_goal"):
        variables = {**default_variables, **state["variables"], **update.get("variables", {})}
        opening = {"status": "running", "result": None, "new_goal": None}
        update = (
            opening
            | {"goal": state.get("new_goal") or state["prompt"]}
            | update
            | {"variables": variables}
        )
    if not state.get("pending"):
        return update

    call, *rest = state["pending"]
    progress = state["progress"]
    left = progress.get("calls_left", 0)
    if update.keys() & {"goal", "plan", "memory"} and progress.get("told") == loop_guard.checksum(
        state
    ):
        memory = merge(state["memory"], [update.get("memory", {})])
        progress = progress | {"told": loop_guard.checksum({**state, **update, "memory": memory})}
    if outcome.then:
        return update | {"pending": [outcome.then, *rest], "progress": progress}
    content = outcome.content or "(no output)"
    if outcome.error and call["name"]:
        content = f"Error: {content}"  # Most providers have no error flag on a result.
    results = [_result(call, content + outcome.clock, bool(outcome.error))]
    if outcome.show_pictures and outcome.pictures:
        results[0].additional_kwargs["pictures"] = outcome.pictures
    progress = progress | ({"cut_output": True} if outcome.cut else {})
    if update.get("status", "running") != "running":
        results = results if call["name"] or outcome.content else []  # The text was the last word.
        rest = state["calls"][-left:] if left else rest
        for other in rest:
            late = Outcome(**state["early"].get(other["key"], _NOT_RUN))
            results.append(_result(other, late.content or "(no output)", bool(late.error)))
        update |= {"early": dict.fromkeys(state["early"])} if state["early"] else {}
        rest, progress = [], progress | {"calls_left": 0}
    elif left:
        rest, progress = [state["calls"][-left]], progress | {"calls_left": left - 1}
    elif not rest:
        progress = loop_guard.after_step(progress, _last_step(state["messages"]) + results)
        if reason := loop_guard.why_stuck(progress):
            update |= {"status": "stuck", "result": reason}
        elif warning := loop_guard.warning_for(progress):
            results[0].content = f"{content}\n\n{warning}{outcome.clock}"
    progress = progress | {"length": len(state["messages"]) + len(results)}
    return update | {"messages": results, "pending": rest, "progress": progress}


def _result(call: Call, content: str, failed: bool) -> AnyMessage:
    if not call["name"]:
        return HumanMessage(content)
    status = "error" if failed else "success"
    name = call.get("head", call["name"])
    return ToolMessage(content, tool_call_id=call["id"], name=name, status=status)


def _last_step(messages: list[AnyMessage]) -> list[AnyMessage]:
    start = next(i for i in reversed(range(len(messages))) if messages[i].type == "ai")
    return messages[start:]
