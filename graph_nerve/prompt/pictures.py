"""Putting pictures into a request. Each stays where it first appeared, until a cut drops it."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from langchain_core.messages import AIMessage, AnyMessage, BaseMessage, HumanMessage

from graph_nerve.machine.run_log import RunLog, data_url

_MOST, _KEPT_BY_A_CUT = 5, 3


def pictures_of(*messages: BaseMessage) -> list[str]:
    return [name for message in messages for name in message.additional_kwargs.get("pictures", [])]


def _droppable(messages: Sequence[BaseMessage]) -> list[int]:
    """Returns the place of each picture's message, but for the user's latest attachments."""
    places = [place for place, message in enumerate(messages) for _ in pictures_of(message)]
    attached = max((place for place in places if messages[place].type == "human"), default=None)
    return [place for place in places if place != attached]


def has_too_many_pictures(messages: Sequence[BaseMessage]) -> bool:
    return len(_droppable(messages)) > _MOST


def drop_old_pictures(messages: Sequence[AnyMessage]) -> list[AnyMessage]:
    kept = list(messages)
    for place in _droppable(messages)[:-_KEPT_BY_A_CUT]:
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
    messages: Sequence[BaseMessage], left_out: Sequence[str], *, are_too_many: bool
) -> Iterator[Sequence[str]]:
    """Yields the pictures to try a refused request without, since few servers name the one.

    Those are the newest, and then all. If there are too many, the oldest go, one more each time.
    """
    names = [name for name in dict.fromkeys(pictures_of(*messages)) if name not in left_out]
    if are_too_many:
        yield from (names[:count] for count in range(1, len(names) + 1))
        return
    replies = [place for place, message in enumerate(messages) if message.type == "ai"]
    since_reply = pictures_of(*messages[max(replies, default=0) :])
    newest = [name for name in names if name in since_reply]
    if newest and newest != names:
        yield newest
    yield names
