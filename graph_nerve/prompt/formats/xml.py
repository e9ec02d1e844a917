"""Calls as XML-like tags in plain text, for any model.

An XML parser would not do: models don't escape a body, and put prose around the calls.
"""

import re
from collections.abc import Mapping
from xml.sax.saxutils import unescape

from langchain_core.messages import AIMessage, ToolCall

from graph_nerve.actions.action import Action
from graph_nerve.core.outcome import Call
from graph_nerve.core.text import as_text
from graph_nerve.models.replies import THOUGHT_TAGS, after_reasoning
from graph_nerve.prompt.formats import function_tags, json_text
from graph_nerve.prompt.formats.base import Prompt, Reply, SendRequest, as_dialogue, native_calls
from graph_nerve.prompt.render import render

HOW_TO_CALL = "Reply with the tag of one of the actions, and close it."
TOKENS_PER_STEP = 10

_ATTRIBUTE = r"""([\w-]+)\s*=\s*(?:"([^"]*+)"|'([^']*+)'|((?:[^\s"'<>/]|/(?!>))++))"""
_OPENING = re.compile(rf"<(?P<name>[\w-]++)(?P<named>(?:\s++{_ATTRIBUTE})*+)\s*+(?P<empty>/)?>")
_CHILD = re.compile(r"<([\w-]++)>(.*?)</\1>\s*", re.DOTALL)
_QUOTES = {"&quot;": '"', "&apos;": "'"}


def instructions(prompt: Prompt) -> str:
    return render("xml", actions=prompt.actions.values())


def reply(prompt: Prompt, ask: SendRequest) -> Reply:
    dialogue = as_dialogue(prompt, lambda message: _encode(message, prompt.known_actions))
    message = ask(f"{prompt.system}\n\n{instructions(prompt)}", dialogue)
    calls = native_calls(message) or find_text_calls(message.text, prompt.known_actions)
    calls = calls or calls_in(message.text, prompt.known_actions)
    prose = re.split(r"[<{]|```", after_reasoning(message.text), maxsplit=1)[0].strip()
    return Reply(prose if calls else message.text, calls, message)


def find_text_calls(text: str, actions: Mapping[str, Action]) -> list[Call]:
    """Finds calls written as tags or as JSON. The first kind wins: another may be an argument."""
    tagged = [call for call in calls_in(text, actions) if call["name"] in actions]
    as_json = json_text.calls_in(text, actions)
    calls_by_opening = {"{": as_json, "<function=": function_tags.calls_in(text, actions)}
    if tagged:
        calls_by_opening[f"<{tagged[0]['name'].lower()}"] = tagged
    openings = [opening for opening, calls in calls_by_opening.items() if calls]
    return calls_by_opening[min(openings, key=text.lower().find)] if openings else []


def calls_in(text: str, actions: Mapping[str, Action]) -> list[Call]:
    """Returns the calls of known actions, or else of an unknown tag that opens the reply."""
    calls: list[Call] = []
    unknown: list[Call] = []
    text = after_reasoning(text)  # A whole `<think>` element may be the action of that name.
    position = start = len(text) - len(text.lstrip())
    while opening := _OPENING.search(text, position):
        name, position = opening["name"], opening.end()
        action = actions.get(name) or actions.get(name.lower())
        if action is None and name.lower() not in THOUGHT_TAGS:
            if not unknown and opening.start() == start:  # Later on, it is markup in an answer.
                unknown = [Call(name=name, args={})]
            continue
        body = ""
        if not opening["empty"]:
            after = text.find("]]>", position) if text.startswith("<![CDATA[", position) else 0
            ending = re.compile(rf"</{name}\s*>", re.IGNORECASE)
            if closing := ending.search(text, max(after, position)):
                body, position = text[position : closing.start()], closing.end()
            elif action is None:
                break  # A thought that was cut off.
            elif action.main:
                return [*calls, Call(name=action.name, args={}, problem=f"</{name}> is missing")]
        if action:
            calls.append(Call(name=action.name, args=_arguments(opening["named"], body, action)))
    return calls or unknown


def _arguments(named: str, body: str, action: Action) -> dict[str, str]:
    args = {
        name: unescape("".join(value), _QUOTES) for name, *value in re.findall(_ATTRIBUTE, named)
    }
    body = body.strip()
    position = 0
    while (child := _CHILD.match(body, position)) and child[1] in action.parameters:
        args[child[1]], position = child[2].strip(), child.end()
    body = body[position:]
    if not (body and action.main):
        return args
    if body.startswith("<![CDATA[") and body.endswith("]]>"):
        body = body.removeprefix("<![CDATA[").removesuffix("]]>")
    return args | {action.main: body}


def _encode(message: AIMessage, actions: Mapping[str, Action]) -> str:
    tags = [tag(call, actions) for call in message.tool_calls]
    return "\n".join(filter(None, [message.text, *tags]))


def tag(call: ToolCall, actions: Mapping[str, Action]) -> str:
    name, args = call["name"], {key: as_text(value) for key, value in call["args"].items()}
    body = args.pop(actions[name].main or "", None) if name in actions else None
    named = "".join(f' {key}="{_escape(value)}"' for key, value in args.items())
    return f"<{name}{named}/>" if body is None else f"<{name}{named}>{body}</{name}>"


def _escape(value: str) -> str:
    """Escapes an attribute as little as parsing needs, because the model imitates what it sees."""
    return re.sub(r"&(?=(?:amp|lt|gt|quot|apos);)", "&amp;", value).replace('"', "&quot;")
