"""Putting pictures into a request. Each stays where it first appeared, until a cut drops it."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain, combinations, islice
from typing import Any

from langchain_core.messages import AIMessage, AnyMessage, BaseMessage, HumanMessage

from graph_nerve.machine.run_log import RunLog, data_url

_MOST, _KEPT_BY_A_CUT = 5, 3
_MOST_GUESSES = 15


def pictures_of(*messages: BaseMessage) -> list[str]:
    return [name for one in messages for name in one.additional_kwargs.get("pictures", [])]


def _droppable(messages: Sequence[BaseMessage]) -> list[int]:
    """Returns the place of each picture's message, but for the user's latest attachments."""
    places = [n for n, one in enumerate(messages) for _ in pictures_of(one)]
    attached = max((n for n in places if messages[n].type == "human"), default=None)
    return [n for n in places if n != attached]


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
        if blocks and not (place < len(messages) and messages[place].type == "tool"):
            if message.type == "tool":
                shown += [AIMessage("Show me the pictures."), HumanMessage("Here:")]
            shown[-1], blocks = (
                HumanMessage([{"type": "text", "text": shown[-1].text}, *blocks]),
                [],
            )
    return shown


def guess_refused(
    messages: Sequence[BaseMessage], log: RunLog, known: Sequence[str], *, are_too_many: bool
) -> Iterator[Sequence[str]]:
    """Yields the pictures to try a refused request without, fewest first and at last all.

    Few servers say which picture they refuse, and a refused request costs nothing.
    """
    names = [name for name in dict.fromkeys(pictures_of(*messages)) if name not in known]
    if not are_too_many:
        start = max((n for n, one in enumerate(messages) if one.type == "ai"), default=0)
        latest = pictures_of(*messages[start:])
        new = sorted((n for n in names if n in latest), key=lambda n: -len(data_url(n, log)))
        subsets = chain.from_iterable(combinations(new, size) for size in range(1, len(new)))
        yield from islice(subsets, _MOST_GUESSES)
        names = new + [name for name in names if name not in new]
    yield from (names[:count] for count in range(1, len(names) + 1))
