"""A call, and what came of it."""

from typing import Any, Literal, NotRequired

from pydantic import BaseModel, Field
from typing_extensions import TypedDict

from graph_nerve.core.changes import Change
from graph_nerve.core.usage import Usage

ErrorKind = Literal["invalid", "failed", "timeout", "refused", "denied", "skipped", "unknown"]
SHOWN_OUTPUT = 256
"""How many characters of an output are printed, unless its action says otherwise."""


class Call(TypedDict):
    """One call of a reply. A reply with no call is kept as one call with no name."""

    name: str
    args: dict[str, Any]
    id: NotRequired[str]
    """Pairs the call with its result for the provider."""
    key: NotRequired[str]
    """Names the call within the run, for the journal."""
    head: NotRequired[str]
    """For a later link of a chain: the action that the model called."""
    completes: NotRequired[bool]
    problem: NotRequired[str]
    """Why the call can't be run, written for the model."""


class Outcome(BaseModel, frozen=True):
    content: str = ""
    error: ErrorKind | None = None
    changes: list[Change] = []
    usage: Usage = Usage()
    """What a sub-agent spent."""
    pictures: list[str] = []
    """Names of files of the run."""
    show_pictures: bool = False
    """Whether the model is given them."""
    value: str | None = Field(default=None, exclude=True)
    """The output alone, if `content` holds more, such as stderr."""

    @property
    def output(self) -> str:
        return self.content if self.value is None else self.value


def failure(content: str, kind: ErrorKind = "failed") -> Outcome:
    return Outcome(content=content, error=kind)


def is_yes(answer: object) -> bool:
    """Whatever is not plainly an approval is a denial, even the truthy text "no"."""
    return str(answer).strip().lower() in ("y", "yes", "approve", "true")


class Refusal(Exception):
    """Raised by an action that won't do what was asked. The model is told why."""
