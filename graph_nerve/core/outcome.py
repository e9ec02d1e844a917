"""A call, and what came of it."""

from typing import Any, Literal, NotRequired, Self

from pydantic import BaseModel, Field
from typing_extensions import TypedDict

from graph_nerve.core.changes import Change
from graph_nerve.core.secrets import Mask
from graph_nerve.core.usage import Usage
from graph_nerve.core.values import MAX_BYTES, cut_to_limit

ErrorKind = Literal["invalid", "failed", "timeout", "refused", "denied", "skipped", "unknown"]
SHOWN_OUTPUT = 256
"""How many characters of an output are printed, unless its action says otherwise."""


class Call(TypedDict):
    """One call in a model's reply. A reply without calls is kept as one call with an empty name."""

    name: str
    args: dict[str, Any]
    id: NotRequired[str]
    """Pairs the call with its result for the provider."""
    key: NotRequired[str]
    """Identifies the call within the run, for the journal."""
    head: NotRequired[str]
    """For a later call of a `then` chain: the action that the model called."""
    completes: NotRequired[bool]
    is_stage: NotRequired[bool]
    """It is a workflow's `tool` stage, which has no task that an exit code could complete."""
    problem: NotRequired[str]
    """Why the call can't be run, written for the model."""
    question: NotRequired[str]
    """What the action has asked the user. It runs again once there is an answer."""
    answers: NotRequired[list[str]]
    """The answers to its earlier questions."""
    is_private: NotRequired[bool]
    """It only ends the task, so the public messages show the answer in its place."""
    polls: NotRequired[bool]
    hook_notes: NotRequired[list[str]]
    """What `after_call` hooks said of the earlier links of its chain."""
    runs_command: NotRequired[bool]


class Excerpt(TypedDict):
    """Where an output holds a part of a file's text."""

    lead: int
    """How many characters come before it in the output."""
    start: int
    end: int


class Sighting(TypedDict):
    """A file's content as a model last knew it."""

    digest: str
    step: int
    """The first step whose reply was written with that knowledge."""
    unseen: NotRequired[list[list[int]]]
    """The start and the end of each part of its text that the model has not been shown."""
    outputs: NotRequired[dict[str, Excerpt]]
    """The shortened reads of it that `read_output` can show more of, by id."""
    withheld: NotRequired[dict[str, int]]
    """The reads of it that a cut deferred or shortened: how much has been shown since, by id."""
    is_converted: NotRequired[bool]
    """The model saw it as a document's text or as a picture."""
    is_unread: NotRequired[bool]
    """The model has edited it or appended to it, and has never read it."""


class Outcome(BaseModel, frozen=True):
    """What came of a call."""

    content: str = ""
    error: ErrorKind | None = None
    changes: list[Change] = []
    usage: Usage = Usage()
    """What a sub-agent spent."""
    pictures: list[str] = []
    """The names under which its pictures are saved with the run."""
    show_pictures: bool = False
    """Whether the pictures are sent to the model."""
    pinned_as: str | None = None
    """A heading, if the output is instructions, which are shown whole and outlast a cut."""
    value: str | None = Field(default=None, exclude=True)
    """The output alone, if `content` holds more, such as stderr."""
    artifact: Any = None
    """A LangChain tool's data for the program. It reaches only the public messages."""
    seen: dict[str, Sighting] = {}
    """The files that it has read or written, each by a digest of its path."""
    # The act node sets these four, whatever the action returned.
    then: Call | None = None
    """The next call of a `then` chain."""
    cut: bool = False
    """Whether `content` is the head and tail of a longer output."""
    output_id: str = ""
    """The id under which that longer output is stored."""
    clock: str = ""
    """A line that tells the model the time."""

    @property
    def output(self) -> str:
        return self.content if self.value is None else self.value

    def with_fields(self, **fields: Any) -> "Outcome":
        return self.model_copy(update=fields)

    def to_state(self) -> dict[str, Any]:
        """Returns plain data for the state, since checkpoints don't deserialise our classes."""
        return self.model_dump(exclude={"usage"})

    def truncate(self, mask: Mask, most: int = MAX_BYTES) -> "Outcome":
        """Returns a copy in which each text over `most` bytes is cut, in `changes` too."""

        def kept(text: str) -> str:
            return mask.widen_cuts(cut_to_limit(text, most))

        changes = [
            change.model_copy(update={n: kept(v) for n, v in change if isinstance(v, str)})
            for change in self.changes
        ]
        return self.with_fields(
            content=kept(self.content), value=kept(self.output), changes=changes
        )


def failure(content: str, kind: ErrorKind = "failed") -> Outcome:
    return Outcome(content=content, error=kind)


def too_long_to(purpose: str) -> Outcome:
    """Returns the failure of a call whose output would be handed on with its middle cut out."""
    return failure(f"The action ran, but its output is over 1 MB, too long to {purpose}.")


def is_yes(answer: object) -> bool:
    """Checks for an explicit approval. Anything else is a denial, even the truthy text "no"."""
    return str(answer).strip().lower() in ("y", "yes", "approve", "true")


class Verdict(BaseModel, frozen=True):
    """A person's answer to a request for approval."""

    approved: bool
    always: bool = False
    """Whether the approval also covers the same command for the rest of the run."""
    edits_in: str | None = None
    first_words: list[str] = []
    """With `always`, these two widen it as the fields of `ApprovalAnswered` say."""
    reason: str = ""
    by: str | None = None
    edit: Call | None = None
    """The call to run in place of the one that was shown."""

    @classmethod
    def of(cls, answer: object) -> Self:
        """Reads a yes or a no, or a decision in the form of LangChain's human-in-the-loop."""
        if not isinstance(answer, dict):
            return answer if isinstance(answer, cls) else cls(approved=is_yes(answer))
        match answer.get("decisions", [answer]):
            case [{"type": "approve"} | {"approved": True}]:
                return cls(approved=True)
            case [{"type": "edit", "edited_action": {"name": str(name), "args": dict(args)}}]:
                return cls(approved=True, edit=Call(name=name, args=args))
            case [{"message": reason} | {"reason": reason}]:
                return cls(approved=False, reason=str(reason or ""))
            case [_, _, *_]:
                return cls(approved=False, reason="(nothing: several decisions came for one call)")
        return cls(approved=False)


class Refusal(Exception):
    """Raised by an action that won't do what was asked. The model is told why."""
