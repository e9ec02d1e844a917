"""An edit of the window, which is how the journal records what a request was made of.

Replies and results are events of their own. Everything else that enters or leaves the window, such
as a user's message, a line of news, a cut or a new system prompt, is stored as one edit with its
text as it was sent. A replay applies the edit, and renders nothing.
"""

from typing import Any

from typing_extensions import TypedDict

from graph_nerve.core.changes import KnownJob
from graph_nerve.core.found import Found
from graph_nerve.core.outcome import Sighting


class WindowFields(TypedDict, total=False):
    """What an edit can set in the window, beside its messages. A new field here is journalled."""

    system: str
    known: dict[str, int]
    """Checksums of the goal, plan, memory and mode as the model last knew them."""
    briefing: dict[str, int]
    """Checksums of the briefing's sections as the model last knew them, by heading."""
    instructions: str
    """The system messages among the public ones."""
    summary: str
    """The model's notes on the history that has been cut."""
    cut_words: str
    """The user's own words in the history that has been cut."""
    cut_calls: str
    """A list of the calls that have been cut."""
    pin_sections: dict[str, str]
    """What the system prompt has shown of the pinned outputs since the last cut."""
    found: Found
    """What a long input's parts gave, until the turn's result has it."""
    seen: dict[str, Sighting]
    """The files that the model has read or written, each by a digest of its path."""
    was_cut: bool
    has_cut_output: bool
    undos: int
    """How many of the user's undos the model has been told of."""
    jobs: list[KnownJob]
    mcp_tools: dict[str, int]
    """Checksums of the MCP tools' definitions as of the last request, by name."""
    searches_tools: bool
    """Whether the MCP tools are too many to list, so that the model has `find_tools`."""
    loaded_tools: list[str]
    """The MCP tools that are listed all the same. The one that was used last comes last."""
    is_in_journal: bool
    """False while the window has text from an older format, which the next edit stores whole."""


class WindowEdit(TypedDict, total=False):
    """The difference between the window after a step's results, and the next step's request."""

    model: str
    """The identity of the model that it was fitted to."""
    turns: int
    """How many of the window's unread turns it takes in."""
    fields: WindowFields
    messages: list[tuple[int, int] | dict[str, Any]]
    """The messages afterwards: each part is a range of those before, or a new message."""
