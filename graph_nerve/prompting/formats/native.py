"""The provider's own tool calls."""

from langchain_core.messages import HumanMessage

from graph_nerve.core.text import as_text
from graph_nerve.prompting.formats import xml
from graph_nerve.prompting.formats.contract import Ask, Reply, Turn, native_calls

HOW_TO_CALL = "Reply with a tool call."
TOKENS_PER_STEP = 0


def instructions(turn: Turn) -> str:
    return as_text([action.definition for action in turn.actions.values()])


def reply(turn: Turn, ask: Ask) -> Reply:
    tools = [action.definition for action in turn.actions.values()]
    messages = [HumanMessage(turn.task), *turn.history]
    message = ask(turn.system, messages, tools=tools, must_call=turn.must_call)
    if (calls := native_calls(message)) or not tools:
        return Reply(message.text, calls, message)
    # Smaller models write the call into the text. That is a call, not a final answer.
    calls = xml.written_calls(message.text, turn.actions)
    return Reply("" if calls else message.text, calls, message)
