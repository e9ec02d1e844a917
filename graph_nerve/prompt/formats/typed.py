"""No calls: the reply is the result, and the server holds it to the tasklet's `output` schema."""

from langchain_core.messages import HumanMessage

from graph_nerve.core.text import as_text
from graph_nerve.prompt.formats import native
from graph_nerve.prompt.formats.base import Prompt, Reply, SendRequest, native_calls

HOW_TO_CALL = native.HOW_TO_CALL
TOKENS_PER_STEP = 0


def instructions(prompt: Prompt) -> str:
    return as_text(prompt.output) + native.instructions(prompt)


def reply(prompt: Prompt, ask: SendRequest) -> Reply:
    if prompt.actions:  # A long attachment has brought read_output, which a schema would rule out.
        return native.reply(prompt, ask)
    message = ask(prompt.system, [HumanMessage(prompt.task), *prompt.history], schema=prompt.output)
    return Reply(message.text, native_calls(message), message)
