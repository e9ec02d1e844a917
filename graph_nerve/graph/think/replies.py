"""Preparing a reply's calls for `act` and for the history."""

import re
from collections.abc import Collection
from typing import Any

from langchain_core.messages import AIMessage

from graph_nerve.actions.action import Catalog
from graph_nerve.core.outcome import Call, Refusal
from graph_nerve.core.secrets import Mask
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
    ready: list[Call] = []
    earlier = state["window"]["messages"]
    used = {call["id"] for one in earlier if isinstance(one, AIMessage) for call in one.tool_calls}
    for number, call in enumerate(calls or [Call(name="", args={})], 1):
        key = f"{step_key}.{number}"
        name = call["name"] if call["name"] in actions else mask(call["name"])
        name = re.sub(r"[^A-Za-z0-9_-]", "_", name)[:64]  # Providers refuse any other name.
        identity = call.get("id")
        if not identity or identity in used:
            identity = call_id(key)
        while identity in used:  # A caller's messages may come from another run.
            identity = call_id(identity)
        used.add(identity)
        if unstorable := check_storable(call["args"]):
            call = Call(name=name, args={}, problem=unstorable)
        ready.append(Call(name=name, args=mask(call["args"]), id=identity, key=key))
        try:
            if ready[-1]["args"] != call["args"]:
                raise Refusal("it holds a secret or a broken character, which can't be passed on")
            if name in withheld:
                raise Refusal("it is withheld, because this run is read-only")
            ready[-1]["args"] = _check_call(call, actions)
        except Refusal as problem:
            subject = f"Invalid call of {name}" if name else "Invalid reply"
            said = str(problem).rstrip(".")
            said += "" if said.endswith("?") else "."
            cure = "Say what you would change instead." if name in withheld else how_to_call
            ready[-1]["problem"] = mask(f"{subject}: {said} {cure}")
    return ready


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
    given = [one["id"] for one in (*original.tool_calls, *original.invalid_tool_calls)]
    if ids != given and isinstance(original.content, list):
        # These blocks hold the old ids. The client writes them again from the calls.
        kinds = "tool_use", "function_call"
        rest = [b for b in original.content if isinstance(b, str) or b.get("type") not in kinds]
        original = original.model_copy(update={"content": rest})
    return keep_whole(original, text, mask) if is_native and (native or text.strip()) else {}


def to_message(step: Step, calls: list[Call], identity: str) -> AIMessage:
    """Returns the reply as a message with these of its calls."""
    replied = step.replied
    named = [{"name": c["name"], "args": c["args"], "id": c["id"]} for c in calls if c["name"]]
    whole = step.record.get("vendor_fields", {}) if len(calls) == len(replied.calls) else {}
    # Providers refuse an empty message.
    text = replied.text if named or whole else replied.text.strip() or "(empty)"
    counts = replied.usage.model_dump(include={"input_tokens", "output_tokens", "total_tokens"})
    fields = {"content": text, **whole, "usage_metadata": counts}
    return AIMessage(id=identity, tool_calls=named, **fields)
