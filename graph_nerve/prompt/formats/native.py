"""The provider's own tool calls."""

from typing import Any

from langchain_core.messages import HumanMessage

from graph_nerve.core.text import as_text
from graph_nerve.prompt.formats import xml
from graph_nerve.prompt.formats.base import Prompt, Reply, SendRequest, native_calls

HOW_TO_CALL = "Reply with a tool call."
TOKENS_PER_STEP = 0


def instructions(prompt: Prompt) -> str:
    return as_text(_shown_tools(prompt))


def _shown_tools(prompt: Prompt) -> list[dict[str, Any]]:
    return [tool.definition for name, tool in prompt.actions.items() if name not in prompt.hidden]


def reply(prompt: Prompt, ask: SendRequest) -> Reply:
    message = ask(
        prompt.system,
        [HumanMessage(prompt.task), *prompt.history],
        tools=_shown_tools(prompt),
        must_call=prompt.must_call,
        hidden_tools=[prompt.actions[name].definition for name in prompt.hidden],
        wants_name_only=prompt.wants_name_only,
    )
    if (calls := native_calls(message)) or not prompt.actions:
        return Reply(message.text, calls, message)
    # Smaller models write the call into the text. That is a call, not a final answer.
    calls = xml.find_text_calls(message.text, prompt.known_actions)
    return Reply("" if calls else message.text, calls, message)
