"""The private records that events carry for a replay or an undo. Their keys may change."""

from typing import Any, NotRequired

from typing_extensions import TypedDict

from graph_nerve.core.secrets import Marks


class CountedRequest(TypedDict):
    """A request whose size the server has reported."""

    tokens: int
    """The server's count, with the cached prefix."""
    estimate: int
    least: int
    """The least that a true count could be."""
    messages: int
    """How many messages followed the first."""
    checksum: int
    """Tells whether a later request begins with this one."""


class ModelProfile(TypedDict):
    """What a run has learnt about its model. It is valid until `identity` changes."""

    identity: str
    call_format: str
    context_window: int
    repairs: list[str]
    """What is left out of requests, or changed in them, because the server refused it."""
    counted: NotRequired[CountedRequest]
    """The latest request whose count was believable."""
    ignores_counts: NotRequired[bool]
    opens_calls: NotRequired[bool]
    """Whether a required call can end the task in a few tokens, as on the embedded engine."""
    outages: NotRequired[list[str]]
    """The generators that a compiled graph has given up on. A stored run has its notices."""


class StepRecord(TypedDict, total=False):
    """What a replay needs of a step, beside its reply's text and calls."""

    edit: str
    """The key of the `model_asked` that has the step's edit of the window, if it made one."""
    messages: int
    """How many messages the window held. A replay that has another number has gone astray."""
    vendor_fields: dict[str, Any]
    """The reply's fields that go back to its vendor, such as signed reasoning."""
    is_cut_off: bool
    profile: ModelProfile
    """Absent if it has not changed."""
    side_usage: dict[str, Any]
    """What the step's other requests used, such as one for a summary."""


class Reversal(TypedDict, total=False):
    """How to get a file's old content from its new. Only the part that was replaced is kept."""

    before: str | None
    after: str
    """Digests of the whole content. None: there was no file."""
    head: int
    tail: int
    """How many characters stayed the same at each end."""
    saved: str
    """The run's file that has the masked text that was between those. Absent if there was none."""
    marks: Marks
    lost: str
    """Why the old text was not kept."""
    folders: int
    """How many folders were made for the file."""
