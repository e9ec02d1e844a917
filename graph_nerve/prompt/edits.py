"""Turning a changed window into an edit, and applying one. A live step and a replay both apply."""

from collections.abc import Sequence
from functools import cache
from typing import Any, cast

from langchain_core.messages import AnyMessage
from pydantic import TypeAdapter

from graph_nerve.context.masking import mask_message
from graph_nerve.core.errors import JournalMismatch
from graph_nerve.core.secrets import Mask
from graph_nerve.core.state import Window
from graph_nerve.core.window_edit import WindowEdit, WindowFields

_Part = tuple[int, int] | dict[str, Any]


def make_edit(before: Window, after: Window, mask: Mask) -> WindowEdit:
    """Returns the edit that leads from `before` to `after`. It is empty if they are the same."""
    edit = WindowEdit()
    if before["unread"]:
        edit["turns"] = len(before["unread"]) - len(after["unread"])
    if not before.get("is_in_journal", True):
        before, after = Window(messages=[]), after | Window(is_in_journal=True)
    changed = {
        name: value
        for name, value in after.items()
        if name in WindowFields.__annotations__ and value != before.get(name)
    }
    if changed:
        edit["fields"] = cast(WindowFields, changed)
    if after["messages"] is not before["messages"]:
        edit["messages"] = _to_parts(before["messages"], after["messages"], mask)
    return edit


def apply_edit(window: Window, edit: WindowEdit) -> Window:
    """Returns the update of the window that makes the edit."""
    update = cast(Window, dict(edit.get("fields", {})))
    if turns := edit.get("turns"):
        if turns > len(window["unread"]):
            raise JournalMismatch("a request took in a message that the run never got")
        update["unread"] = window["unread"][turns:]
    if "messages" in edit:
        parts, before = edit["messages"], window["messages"]
        if parts[0] == (0, len(before)):  # A checkpointer then stores only the new messages.
            update["added"] = _from_parts(before, parts[1:])
        else:
            update["messages"] = _from_parts(before, parts)
    return update


def _to_parts(before: Sequence[AnyMessage], after: Sequence[AnyMessage], mask: Mask) -> list[_Part]:
    places = {id(message): place for place, message in enumerate(before)}
    parts: list[_Part] = []
    for message in after:
        place = places.get(id(message))
        if place is None:
            fields = mask_message(message, mask).model_dump(exclude_defaults=True)
            parts.append({"type": message.type, **fields})
        elif parts and isinstance(parts[-1], tuple) and parts[-1][1] == place:
            parts[-1] = (parts[-1][0], place + 1)
        else:
            parts.append((place, place + 1))
    return parts


def _from_parts(before: Sequence[AnyMessage], parts: Sequence[_Part]) -> list[AnyMessage]:
    messages: list[AnyMessage] = []
    for part in parts:
        if isinstance(part, dict):
            messages.append(_message_reader().validate_python(part))
        elif part[1] > len(before):
            raise JournalMismatch("a request held more history than the run has")
        else:
            messages += before[part[0] : part[1]]
    return messages


@cache
def _message_reader() -> TypeAdapter[AnyMessage]:
    return TypeAdapter(AnyMessage)
