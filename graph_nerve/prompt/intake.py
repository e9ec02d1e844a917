"""Taking a turn's messages into the window, with the time, their attachments and their pictures."""

import json
import time
from itertools import pairwise

from langchain_core.messages import AIMessage, AnyMessage, HumanMessage, ToolMessage

from graph_nerve.actions.builtin.output import shorten_output
from graph_nerve.actions.pictures import read_blocks
from graph_nerve.agent import Agent
from graph_nerve.core.conversation import facts_of, is_steering
from graph_nerve.core.events import Attachment, Notice
from graph_nerve.core.state import Window
from graph_nerve.core.text import count_tokens
from graph_nerve.models.history import filler
from graph_nerve.prompt.draft import Draft
from graph_nerve.prompt.render import task_prompt
from graph_nerve.prompt.window import (
    answer_every_call,
    is_from_user,
    last_step,
    request_tokens,
    user_message,
)

_STOPPED = "(I was stopped before I could answer.)"
_AT_WORK = "(I have not finished yet.)"


def take_in_turns(draft: Draft) -> Draft:
    """Adds the unread turns, and leaves the messages in an order that every provider accepts."""
    window = draft.window.copy()
    for turn in window["unread"]:
        _take_in(draft.agent, window, turn)
    if window["messages"][-1].type == "ai":  # A request can't end with a reply.
        window["messages"] = [*window["messages"], HumanMessage("Go on.")]
    return draft.update(window | Window(unread=[]))


def _take_in(agent: Agent, window: Window, turn: list[AnyMessage]) -> None:
    if instructions := [message.text for message in turn if message.type == "system"]:
        joined = "\n\n".join([window["instructions"], *instructions]).strip()
        window["instructions"] = agent.run.mask(joined)
        window["known"] = {}  # They belong in the system prompt.
    added = [_adopt_message(agent, message, window) for message in turn if message.type != "system"]
    earlier = window["messages"]
    if not earlier and not (added and is_from_user(added[0])):
        added.insert(0, user_message("(The conversation starts here.)"))
    if not earlier and window.get("opening"):  # The first message is sent whole or not at all.
        added[0] = added[0].model_copy(
            update={"content": f"{window['opening']}\n\n{added[0].text}"}
        )

    tail = last_step(earlier)
    unanswered = tail[-1] if tail and tail[-1].type != "ai" else None
    messages = answer_every_call(tail + added)
    alternating = messages[:1]
    for previous, message in pairwise(messages):
        lacks_reply = previous.type == "tool" or previous is unanswered
        if lacks_reply and is_from_user(message):
            alternating.append(filler(_AT_WORK) if is_steering(turn[-1]) else AIMessage(_STOPPED))
        alternating.append(message)
    window["messages"] = earlier + alternating[len(tail) :]


def _adopt_message(agent: Agent, message: AnyMessage, window: Window) -> AnyMessage:
    """Returns the window's copy of a message. It notes in `window` if a text had to be cut."""
    if isinstance(message, AIMessage):
        calls = [{**call, "args": agent.run.mask(call["args"])} for call in message.tool_calls]
        return message.model_copy(update={"tool_calls": calls})
    text, pictures = read_blocks(message, agent.run.log)
    adopted: AnyMessage
    if isinstance(message, ToolMessage):
        adopted = message.model_copy(update={"content": text or "(no output)", "artifact": None})
    else:
        facts = facts_of(message)
        attachments = [Attachment(**fields) for fields in facts.get("attachments", [])]
        pictures += [attachment.file for attachment in attachments if attachment.is_picture]
        text = task_prompt(agent.tasklet, text, facts.get("sent") or time.time())
        adopted = user_message("\n\n".join([*_quote(agent, attachments, window), text]))
    if pictures:
        adopted.additional_kwargs = {"pictures": pictures}
        if not agent.model().has_vision:
            _warn_once(agent, pictures[0], "this model can't see pictures: name another with -G")
    return adopted


def _quote(agent: Agent, attachments: list[Attachment], window: Window) -> list[str]:
    """Quotes the attachments. Their texts share half of a request."""
    if not attachments:
        return []
    log = agent.run.log
    names = {attachment.file: attachment.name for attachment in attachments}
    texts = {
        attachment.file: (log.read_file(attachment.file) or b"").decode()
        for attachment in attachments
        if not attachment.is_picture
    }
    room = request_tokens(agent.model().context_window) // 2
    shown = {file: f"[{file}]" for file in names}
    # The shortest come first, so that the longer ones get the room that they leave.
    for done, file in enumerate(sorted(texts, key=lambda file: len(texts[file]))):
        shown[file] = shorten_output(texts[file], room // (len(texts) - done), log)
        room -= count_tokens(shown[file])
        if shown[file] != texts[file]:
            window["has_cut_output"] = True
            warning = f"{names[file]} is too long for the model, which is shown its start and end"
            _warn_once(agent, file, warning)
    return [
        f"<attachment name={json.dumps(attachment.name, ensure_ascii=False)}>\n"
        f"{shown[attachment.file]}\n</attachment>"
        for attachment in attachments
    ]


def _warn_once(agent: Agent, file: str, text: str) -> None:
    """A notice with a key is stored once, however often the file is attached."""
    agent.run.emit(Notice(text=text, key=file))
