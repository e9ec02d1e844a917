"""The messages that tell of a call's outcome: one for the model, and one for the caller."""

from typing import Any

from langchain_core.messages import AnyMessage, HumanMessage, ToolMessage

from graph_nerve.core.keys import CallKey
from graph_nerve.core.outcome import Call, Outcome
from graph_nerve.prompt.pins import PINNED_AS


def result_for_model(call: Call, outcome: Outcome, warning: str = "") -> AnyMessage:
    content = f"{outcome.content or '(no output)'}{warning}{outcome.clock}"
    if not call["name"]:
        return HumanMessage(content)  # Feedback on a reply that made no call.
    if outcome.error == "failed" and call.get("runs_command"):
        content = f"the command failed.\n{content}"  # What follows is its output, not the cause.
    return ToolMessage(
        f"Error: {content}" if outcome.error else content,  # Most providers have no error flag.
        additional_kwargs={"pictures": outcome.pictures} if outcome.show_pictures else {},
        response_metadata={PINNED_AS: outcome.pinned_as} if outcome.pinned_as else {},
        **_pair_with(call, outcome),
    )


def public_result(call: Call, outcome: Outcome, reply_id: str | None) -> AnyMessage:
    identity = f"{reply_id}-{CallKey(call['key']).first_link}"
    fields = _pair_with(call, outcome)
    return ToolMessage(outcome.content, id=identity, artifact=outcome.artifact, **fields)


def _pair_with(call: Call, outcome: Outcome) -> dict[str, Any]:
    status = "error" if outcome.error else "success"
    return {"tool_call_id": call["id"], "name": call.get("head", call["name"]), "status": status}
