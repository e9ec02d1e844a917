"""Putting pictures into a request. Each stays where it first appeared, until a cut drops it."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from langchain_core.messages import AIMessage, AnyMessage, BaseMessage, HumanMessage

from graph_nerve.agent import Agent
from graph_nerve.core.state import Window
from graph_nerve.machine.run_log import RunLog, data_url
from graph_nerve.prompt.window import is_from_user

_MOST, _KEPT_BY_A_CUT = 5, 3
CANNOT_SEE = (
    "this model can't see pictures, and the task has a picture or a scanned page: "
    "name a model with vision with -G, or run OCR on the file and attach the result"
)


def pictures_of(*messages: BaseMessage) -> list[str]:
    return [name for message in messages for name in message.additional_kwargs.get("pictures", [])]


def may_go_on_unseen(agent: Agent, window: Window) -> bool:
    """Checks for a chat, where a person reads the reply. A task needs all of its pictures."""
    return window["is_chat"] and (agent.run.config.in_terminal or not agent.tasklet.output)


def needed_pictures(agent: Agent, window: Window) -> list[str]:
    """Returns the pictures that no request may go without."""
    if may_go_on_unseen(agent, window):
        return []
    return pictures_of(*filter(is_from_user, window["messages"]))


def _droppable(messages: Sequence[BaseMessage]) -> list[int]:
    """Returns the place of each picture's message, but for the user's latest attachments."""
    if not pictures_of(*messages):
        return []
    places = [place for place, message in enumerate(messages) for _ in pictures_of(message)]
    attached = max((place for place in places if messages[place].type == "human"), default=None)
    return [place for place in places if place != attached]


def _oldest(messages: Sequence[BaseMessage]) -> list[int]:
    """Returns the places that a cut takes a picture from. The latest step with any keeps all."""
    places = _droppable(messages)
    replies = [place for place in range(max(places, default=0)) if messages[place].type == "ai"]
    return [place for place in places[:-_KEPT_BY_A_CUT] if place < max(replies, default=0)]


def has_too_many_pictures(messages: Sequence[BaseMessage]) -> bool:
    return len(_droppable(messages)) > _MOST and bool(_oldest(messages))


def drop_old_pictures(messages: Sequence[AnyMessage]) -> list[AnyMessage]:
    kept = list(messages)
    for place in _oldest(messages):
        oldest, *rest = pictures_of(kept[place])
        text = f"{kept[place].text}\n[{oldest} is not shown, to make room for newer pictures.]"
        fields = {"content": text, "additional_kwargs": {"pictures": rest}}
        kept[place] = kept[place].model_copy(update=fields)
    return kept


def attach_pictures(
    messages: Sequence[BaseMessage], log: RunLog, why_left_out: Callable[[str], str]
) -> list[BaseMessage]:
    """Puts each picture in a user message, where no provider refuses it, or else a note."""
    shown: list[BaseMessage] = []
    blocks: list[Any] = []
    for place, message in enumerate(messages, 1):
        if names := pictures_of(message):
            text: str = message.text
            for name in names:
                if why := why_left_out(name):
                    text += f"\n[{name} was left out, because {why}.]"
                else:
                    picture = {"type": "image_url", "image_url": {"url": data_url(name, log)}}
                    blocks += [{"type": "text", "text": name}, picture]
            message = message.model_copy(update={"content": text, "additional_kwargs": {}})
        shown.append(message)
        is_before_result = place < len(messages) and messages[place].type == "tool"
        if blocks and not is_before_result:  # Nothing may come between a reply's results.
            if message.type == "tool":
                shown += [AIMessage("Show me the pictures."), HumanMessage("Here:")]
            shown[-1] = HumanMessage([{"type": "text", "text": shown[-1].text}, *blocks])
            blocks = []
    return shown


def guess_refused(
    messages: Sequence[BaseMessage], exempt: Sequence[str], *, are_too_many: bool
) -> Iterator[Sequence[str]]:
    """Yields the pictures to try a refused request without, since few servers name the one.

    Those are the newest, and then all. If there are too many, the oldest go, one more each time.
    """
    names = [name for name in dict.fromkeys(pictures_of(*messages)) if name not in exempt]
    if are_too_many:
        yield from (names[:count] for count in range(1, len(names) + 1))
        return
    replies = [place for place, message in enumerate(messages) if message.type == "ai"]
    since_reply = pictures_of(*messages[max(replies, default=0) :])
    newest = [name for name in names if name in since_reply]
    if newest and newest != names:
        yield newest
    yield names
