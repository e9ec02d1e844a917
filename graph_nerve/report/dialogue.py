"""A conversation as what each side said, without the steps in between."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from graph_nerve.context.config import RunConfig
from graph_nerve.core import events
from graph_nerve.core.attachments import Attachment


class Said(NamedTuple):
    """One message of a conversation."""

    role: str
    content: Any
    attachments: Sequence[Attachment] = ()
    turn: int | None = None
    """The turn that it begins."""
    ending: str | None = None
    """The status with which it ends a turn."""


def dialogue(config: RunConfig, history: Sequence[events.Event]) -> list[Said]:
    """Returns the messages, or none if the run is one task rather than a conversation."""
    said, turns, asked = [Said(*earlier) for earlier in config.history], 1, set[str]()

    def end_turn(status: str, content: Any) -> None:
        if said and said[-1].ending:  # A turn that was resumed has only its last ending.
            said.pop()
        said.append(Said("assistant", content, ending=status))

    overruled = {
        event.key.removesuffix(".evaluator")
        for event in history
        if isinstance(event, events.ActionFinished) and event.error == "denied"
    }
    for event in history:
        match event:
            case events.RunStarted(scope=[]):
                said.append(Said("user", event.prompt, event.attachments, turns))
            case events.UserMessage():
                turns += 1
                said.append(Said("user", event.text, event.attachments, turns))
            case events.QuestionAsked() if (identity := event.key + event.question) not in asked:
                asked.add(identity)
                said.append(Said("assistant", event.question))
            case events.QuestionAnswered():
                said.append(Said("user", event.text))
            case events.ActionFinished(scope=[]):  # A fork keeps these, but not the run's endings.
                for change in event.changes:
                    if change.kind == "finish" and event.key not in overruled:
                        end_turn(change.status, change.result)
            case events.RunFinished(scope=[]) if event.status != "paused":
                end_turn(event.status, event.reason or event.result)
    return said if config.is_chat or turns > 1 else []
