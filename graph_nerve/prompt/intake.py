"""Taking a turn's messages into the window, with the time, their attachments and their pictures."""

import json
import time
from collections.abc import Callable
from itertools import pairwise

from langchain_core.messages import AIMessage, AnyMessage, HumanMessage, ToolMessage

from graph_nerve.actions.pictures import read_blocks
from graph_nerve.agent import Agent
from graph_nerve.core.conversation import facts_of, is_steering
from graph_nerve.core.events import Attachment, Notice
from graph_nerve.core.state import Window
from graph_nerve.models.history import filler, placeholder
from graph_nerve.prompt.draft import Draft
from graph_nerve.prompt.pictures import may_go_on_unseen
from graph_nerve.prompt.render import task_prompt
from graph_nerve.prompt.window import (
    answer_every_call,
    is_from_user,
    last_step,
    user_message,
)

_STOPPED = "(I was stopped before I could answer.)"
_AT_WORK = "(I have not finished yet.)"
_ATTACHED = "attached"

Shorten = Callable[[Agent, dict[str, str], Window], dict[str, str]]
"""Takes the texts of a message's attachments by file, and returns them as they are to be shown."""


def take_in_turns(draft: Draft, shorten: Shorten | None = None) -> Draft:
    """Adds the unread turns, and leaves the messages in an order that every provider accepts.

    Each message is taken in whole. Only a replay of an older format gives `shorten`.
    """
    window = draft.window.copy()
    for turn in window["unread"]:
        _take_in(draft.agent, window, turn, shorten)
    if window["messages"][-1].type == "ai":  # A request can't end with a reply.
        window["messages"] = [*window["messages"], HumanMessage("Go on.")]
    return draft.update(window | Window(unread=[]))


def attachments_of(message: AnyMessage) -> list[Attachment]:
    """Returns the attachments whose texts a message of the window quotes."""
    return [Attachment(**fields) for fields in message.response_metadata.get(_ATTACHED, [])]


def _take_in(agent: Agent, window: Window, turn: list[AnyMessage], shorten: Shorten | None) -> None:
    if instructions := [message.text for message in turn if message.type == "system"]:
        joined = "\n\n".join([window["instructions"], *instructions]).strip()
        window["instructions"] = agent.run.mask(joined)
        window["known"] = {}  # They belong in the system prompt.
    added = [
        _adopt_message(agent, message, window, shorten)
        for message in turn
        if message.type != "system"
    ]
    earlier = window["messages"]
    if window.get("found") and (not earlier or earlier[-1].type == "ai"):
        window["found"] = {}  # It went into the last answer.
    if not earlier and not (added and is_from_user(added[0])):
        added.insert(0, user_message("(The conversation starts here.)"))
    if not earlier and window.get("opening"):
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
            alternating.append(filler(_AT_WORK) if is_steering(turn[-1]) else placeholder(_STOPPED))
        alternating.append(message)
    window["messages"] = earlier + alternating[len(tail) :]


def _adopt_message(
    agent: Agent, message: AnyMessage, window: Window, shorten: Shorten | None
) -> AnyMessage:
    """Returns the window's copy of a message."""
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
        adopted = user_message("\n\n".join([*_quote(agent, attachments, window, shorten), text]))
        if quoted := [file.model_dump() for file in attachments if not file.is_picture]:
            adopted.response_metadata[_ATTACHED] = quoted
    if pictures:
        adopted.additional_kwargs = {"pictures": pictures}
        is_optional = message.type == "tool" or may_go_on_unseen(agent, window)
        if is_optional and not agent.model().has_vision:
            _warn_once(agent, pictures[0], "this model can't see pictures: name another with -G")
    return adopted


def _quote(
    agent: Agent, attachments: list[Attachment], window: Window, shorten: Shorten | None
) -> list[str]:
    texts = {
        attachment.file: (agent.run.log.read_file(attachment.file) or b"").decode()
        for attachment in attachments
        if not attachment.is_picture
    }
    if shorten:
        texts = shorten(agent, texts, window)
    shown = {attachment.file: f"[{attachment.file}]" for attachment in attachments} | texts
    return [
        f"<attachment name={json.dumps(attachment.name, ensure_ascii=False)}>\n"
        f"{shown[attachment.file]}\n</attachment>"
        for attachment in attachments
    ]


def _warn_once(agent: Agent, file: str, text: str) -> None:
    """A notice with a key is stored once, however often the file is attached."""
    agent.run.emit(Notice(text=text, key=file))
