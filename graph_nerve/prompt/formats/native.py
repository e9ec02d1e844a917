"""The provider's own tool calls."""

from langchain_core.messages import HumanMessage

from graph_nerve.core.text import as_text
from graph_nerve.prompt.formats import xml
from graph_nerve.prompt.formats.base import Prompt, Reply, SendRequest, native_calls

HOW_TO_CALL = "Reply with a tool call."
TOKENS_PER_STEP = 0


def instructions(prompt: Prompt) -> str:
    return as_text([action.definition for action in prompt.actions.values()])


def reply(prompt: Prompt, ask: SendRequest) -> Reply:
    tools = [action.definition for action in prompt.actions.values()]
    messages = [HumanMessage(prompt.task), *prompt.history]
    message = ask(prompt.system, messages, tools=tools, must_call=prompt.must_call)
    if (calls := native_calls(message)) or not tools:
        return Reply(message.text, calls, message)
    # Smaller models write the call into the text. That is a call, not a final answer.
    calls = xml.find_text_calls(message.text, prompt.known_actions)
    return Reply("" if calls else message.text, calls, message)
