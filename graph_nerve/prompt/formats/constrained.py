"""Calls as JSON that the server constrains to a schema, for models with no tool calls."""

from collections.abc import Collection

from langchain_core.messages import AIMessage

from graph_nerve.actions.action import Action
from graph_nerve.actions.arguments import Schema
from graph_nerve.core.schemas import inline_refs, make_portable
from graph_nerve.core.text import as_text
from graph_nerve.prompt.formats import json_text
from graph_nerve.prompt.formats.base import Prompt, Reply, SendRequest, as_dialogue, native_calls
from graph_nerve.prompt.render import render

HOW_TO_CALL = 'Reply with one JSON object with "action" and "arguments".'
TOKENS_PER_STEP = 20


def instructions(prompt: Prompt) -> str:
    return render("json", actions=prompt.actions.values())


def reply(prompt: Prompt, ask: SendRequest) -> Reply:
    system = f"{prompt.system}\n\n{instructions(prompt)}"
    schema = _schema(prompt.actions.values(), allow_text=not prompt.must_call)
    message = ask(system, as_dialogue(prompt, _encode), schema=schema)
    if calls := native_calls(message):
        return Reply(message.text, calls, message)
    match next(json_text.objects_in(json_text.strip_reasoning(message.text)), None):
        case {"text": str(text), **others} if not others:
            return Reply(text, json_text.garbled_ending(text, prompt.actions), message)
    calls = json_text.calls_in(message.text, prompt.known_actions)
    return Reply("" if calls else message.text, calls, message)


def _encode(message: AIMessage) -> str:
    calls = [{"action": call["name"], "arguments": call["args"]} for call in message.tool_calls]
    if not calls:
        return as_text({"text": message.text})
    return as_text(calls[0] if len(calls) == 1 else {"tool_calls": calls})


def _schema(actions: Collection[Action], *, allow_text: bool) -> Schema:
    """Returns the schema of a reply: one call, several calls or text, as with native calls."""
    calls = [
        _object(action={"const": action.name}, arguments=_arguments(action)) for action in actions
    ]
    several = _object(tool_calls={"type": "array", "items": {"anyOf": calls}, "minItems": 2})
    text = [_object(text={"type": "string"})] if allow_text else []
    return {"anyOf": [*calls, several, *text]}


def _arguments(action: Action) -> Schema:
    # A `$ref` would be resolved from the root of the reply's schema, so it is inlined.
    return make_portable(inline_refs(action.args_schema))


def _object(**properties: Schema) -> Schema:
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }
