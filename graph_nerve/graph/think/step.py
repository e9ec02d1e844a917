"""A step as think takes it, whether the model has just answered or the journal has."""

from dataclasses import dataclass

from graph_nerve.core.events import ModelReplied
from graph_nerve.core.records import ModelProfile, StepRecord
from graph_nerve.core.state import Window


@dataclass(frozen=True)
class Step:
    """A reply, with the update that brings the window to what its request held."""

    window_update: Window
    profile: ModelProfile
    replied: ModelReplied
    record: StepRecord
    streamed_id: str | None = None
    """The id under which LangGraph has streamed the reply."""
