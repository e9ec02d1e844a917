"""The provider's own tool calls."""

from langchain_core.messages import HumanMessage

from graph_nerve.core.text import as_text
from graph_nerve.prompting.formats import xml
from graph_nerve.prompting.formats.contract import Ask, Reply, Turn, native_calls

HOW_TO_CALL = "Reply with a tool call."


def instructions(turn: Turn) -> str:
    return as_text([action.definition for action in turn.actions.values()])


def tokens_per_step(turn: Turn) -> int:
    return 0


def reply(turn: Turn, ask: Ask) -> Reply:
    tools = [action.definition for action in turn.actions.values()]
    system = turn.system
    if "task_complete" in turn.actions:
        system += "\n\nEvery reply must call a tool. Give your final answer through task_complete."
    message = ask(system, [HumanMessage(turn.task), *turn.history], tools=tools)
    if calls := native_calls(message):
        return Reply(message.text, calls, message)
    # Smaller models write the call into the text. That is a call, not a final answer.
    calls = xml.written_calls(message.text, turn.actions)
    return Reply("" if calls else message.text, calls)
