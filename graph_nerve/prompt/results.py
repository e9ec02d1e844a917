"""The messages that tell of a call's outcome: one for the model, and one for the caller."""

from collections.abc import Sequence
from typing import Any

from langchain_core.messages import AnyMessage, HumanMessage, ToolMessage

from graph_nerve.core.keys import CallKey
from graph_nerve.core.outcome import Call, Outcome, Sighting
from graph_nerve.core.text import clip, count_tokens
from graph_nerve.prompt.pins import PINNED_AS

_CALL_KEY, _OUTPUT_END = "call_key", "output_end"
"""Keys of a result's metadata: the id for `read_output`, and where our own lines begin."""
_FILES_SHOWN = "files_shown"
"""Another: the keys of the files that count as seen because of this result."""


def result_for_model(call: Call, outcome: Outcome, footer: str = "") -> AnyMessage:
    """`footer` has our own lines, such as the time."""
    output = outcome.content or "(no output)"
    if not call["name"]:
        return HumanMessage(output + footer)  # Feedback on a reply that made no call.
    if outcome.error == "failed" and call.get("runs_command"):
        output = f"the command failed.\n{output}"  # What follows is its output, not the cause.
    if outcome.error:
        output = f"Error: {output}"  # Most providers have no error flag.
    metadata: dict[str, Any] = {_CALL_KEY: call.get("key"), _OUTPUT_END: len(output)}
    if outcome.seen and call["name"] in ("read_file", "read_output"):
        metadata[_FILES_SHOWN] = list(outcome.seen)
    if outcome.pinned_as:
        metadata[PINNED_AS] = outcome.pinned_as
    return ToolMessage(
        output + footer,
        additional_kwargs={"pictures": outcome.pictures} if outcome.show_pictures else {},
        response_metadata=metadata,
        **_pair_with(call, outcome),
    )


def can_be_read_again(message: AnyMessage) -> bool:
    """Checks for the result of a call of this run, which `read_output` can show."""
    return bool(message.response_metadata.get(_CALL_KEY))


def defer_result(result: AnyMessage) -> AnyMessage:
    """Replaces a result's output with a note that says how to get it, if that is shorter."""
    note = f"[deferred: {how_to_read(result)} shows it]"
    if isinstance(result, ToolMessage) and result.status == "error":
        note = f"Error: {note}"
    if count_tokens(_output_of(result)) <= count_tokens(note):
        return result
    return _with_output(result, note)


def clip_result(result: AnyMessage, tokens: int) -> AnyMessage:
    hint = f": {how_to_read(result)} shows them"
    return _with_output(result, clip(_output_of(result), tokens, lambda offset: hint))


def how_to_read(result: AnyMessage) -> str:
    return f"read_output with id {_id_of(result)}"


def note_withheld_reads(
    seen: dict[str, Sighting], before: Sequence[AnyMessage], after: Sequence[AnyMessage]
) -> dict[str, Sighting]:
    """Returns what the model knows of files, once a cut has shrunk the step `before` to `after`."""
    seen = dict(seen)
    shown = {_id_of(result): result.text for result in filter(can_be_read_again, after)}
    for result in filter(can_be_read_again, before):
        name = _id_of(result)
        if shown.get(name) == result.text:
            continue
        for file in seen.keys() & result.response_metadata.get(_FILES_SHOWN, []):
            seen[file] = seen[file] | {"withheld": seen[file].get("withheld", {}) | {name: 0}}
    return seen


def _id_of(result: AnyMessage) -> str:
    """Returns the id as the list of calls has it, with no mention of the agents around this one."""
    return str(CallKey(result.response_metadata[_CALL_KEY]).first_link.parts[-1])


def _output_of(result: AnyMessage) -> str:
    return result.text[: result.response_metadata[_OUTPUT_END]]


def _with_output(result: AnyMessage, output: str) -> AnyMessage:
    """Keeps what follows the output: a warning, the time and any news."""
    content = output + result.text[result.response_metadata[_OUTPUT_END] :]
    metadata = result.response_metadata | {_OUTPUT_END: len(output)}
    return result.model_copy(update={"content": content, "response_metadata": metadata})


def public_result(call: Call, outcome: Outcome, reply_id: str | None) -> AnyMessage:
    identity = f"{reply_id}-{CallKey(call['key']).first_link}"
    fields = _pair_with(call, outcome)
    return ToolMessage(outcome.content, id=identity, artifact=outcome.artifact, **fields)


def _pair_with(call: Call, outcome: Outcome) -> dict[str, Any]:
    status = "error" if outcome.error else "success"
    return {"tool_call_id": call["id"], "name": call.get("head", call["name"]), "status": status}
