"""Preparing a reply's calls for `act` and for the history."""

import re
from collections.abc import Collection
from typing import Any

from langchain_core.messages import AIMessage

from graph_nerve.actions.action import Catalog
from graph_nerve.core.keys import CallKey
from graph_nerve.core.outcome import Call, Refusal
from graph_nerve.core.secrets import PLACEHOLDER, Mask
from graph_nerve.core.state import State
from graph_nerve.core.text import did_you_mean
from graph_nerve.core.values import check_storable
from graph_nerve.graph.think.step import Step
from graph_nerve.models.history import call_id, keep_whole


def check_calls(
    calls: list[Call],
    actions: Catalog,
    step_key: str,
    how_to_call: str,
    mask: Mask,
    state: State,
    withheld: Collection[str] = (),
) -> list[Call]:
    """Gives each call a key and an id, and validates it. An invalid call gets a `problem`."""
    replies = (message for message in state["window"]["messages"] if isinstance(message, AIMessage))
    used_ids = {call["id"] for reply in replies for call in reply.tool_calls}
    checked: list[Call] = []
    for number, written in enumerate(calls or [Call(name="", args={})], 1):
        key = CallKey(step_key).call(number)
        name = written["name"] if written["name"] in actions else mask(written["name"])
        name = re.sub(r"[^A-Za-z0-9_-]", "_", name)[:64]  # Providers refuse any other name.
        identity = _claim_id(written.get("id"), key, used_ids)
        if unstorable := check_storable(written["args"]):
            written = Call(name=name, args={}, problem=unstorable)
        call = Call(name=name, args=mask(written["args"]), id=identity, key=str(key))
        try:
            if call["args"] != written["args"]:
                raise Refusal(_explain_masked(call))
            if name in withheld:
                raise Refusal("it is withheld, because this run is read-only")
            call["args"] = _check_call(written, actions)
        except Refusal as refusal:
            cure = "Say what you would change instead." if name in withheld else how_to_call
            call["problem"] = mask(_explain_invalid(name, str(refusal), cure))
        checked.append(call)
    return checked


def _explain_masked(call: Call) -> str:
    secret = PLACEHOLDER.search(str(call["args"]))
    if not secret:
        return "it holds a broken character, which can't be passed on"
    return (
        f"it holds a secret, the value of {secret[1]}, which can't be passed on "
        "(if that is no secret, the user can rename or unset the variable)"
    )


def _claim_id(wanted: str | None, key: str, used_ids: set[str | None]) -> str:
    """Returns the provider's id for a call, or one of ours if that is missing or not unique."""
    identity = wanted if wanted and wanted not in used_ids else call_id(key)
    while identity in used_ids:  # A caller's messages may come from another run.
        identity = call_id(identity)
    used_ids.add(identity)
    return identity


def _explain_invalid(name: str, problem: str, cure: str) -> str:
    subject = f"Invalid call of {name}" if name else "Invalid reply"
    problem = problem.rstrip(".")
    if not problem.endswith("?"):
        problem += "."
    return f"{subject}: {problem} {cure}"


def _check_call(call: Call, actions: Catalog) -> dict[str, object]:
    if "problem" in call:
        raise Refusal(call["problem"])
    if not call["name"]:
        endings = " or ".join(name for name, action in actions.items() if action.ends)
        raise Refusal("it uses no action" + (f"; to end, use {endings}" if endings else ""))
    if call["name"] not in actions:
        raise Refusal(f"there is no such action: {did_you_mean(call['name'], actions)}")
    args = actions[call["name"]].check(call["args"])
    if problem := check_storable(args):  # Again: a text may have been parsed as JSON.
        raise Refusal(problem)
    return args


def vendor_fields(original: AIMessage, text: str, calls: list[Call], mask: Mask) -> dict[str, Any]:
    """Returns what must go back with a reply, if all its calls were native."""
    native = len(original.tool_calls) + len(original.invalid_tool_calls)
    is_native = native == sum(bool(call["name"]) for call in calls)
    ids = [call["id"] for call in calls if call["name"]]
    original_ids = [call["id"] for call in (*original.tool_calls, *original.invalid_tool_calls)]
    if ids != original_ids and isinstance(original.content, list):
        # These blocks hold the old ids. The client writes them again from the calls.
        kinds = "tool_use", "function_call"
        rest = [
            block
            for block in original.content
            if isinstance(block, str) or block.get("type") not in kinds
        ]
        original = original.model_copy(update={"content": rest})
    return keep_whole(original, text, mask) if is_native and (native or text.strip()) else {}


def to_message(step: Step, calls: list[Call], identity: str) -> AIMessage:
    """Returns the reply as a message with these of its calls."""
    replied = step.replied
    named = [
        {"name": call["name"], "args": call["args"], "id": call["id"]}
        for call in calls
        if call["name"]
    ]
    vendors_own = step.record.get("vendor_fields", {}) if len(calls) == len(replied.calls) else {}
    # Providers refuse an empty message.
    text = replied.text if named or vendors_own else replied.text.strip() or "(empty)"
    counts = replied.usage.model_dump(include={"input_tokens", "output_tokens", "total_tokens"})
    fields = {"content": text, **vendors_own, "usage_metadata": counts}
    return AIMessage(id=identity, tool_calls=named, **fields)
