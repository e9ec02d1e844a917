"""The typed, versioned events of a run. Every view of a run is built from them."""

import time as clock
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, Field, TypeAdapter

from graph_nerve.core.changes import Change, Status
from graph_nerve.core.outcome import SHOWN_OUTPUT, Call, ErrorKind, Outcome, Sighting
from graph_nerve.core.records import Reversal, StepRecord
from graph_nerve.core.usage import Usage
from graph_nerve.core.window_edit import WindowEdit

_OF_OUTCOME = (
    "content",
    "cut",
    "output_id",
    "error",
    "changes",
    "then",
    "pictures",
    "show_pictures",
    "pinned_as",
    "seen",
)


class Attachment(BaseModel, frozen=True, defer_build=True):
    """A file that came with a message, and is stored with the run."""

    name: str
    """What the user called it."""
    file: str
    """Its name among the run's files."""

    @property
    def is_picture(self) -> bool:
        return self.file.startswith("picture-")


def _if_set(default: Any) -> Any:
    """Declares a field that is left out of an event's JSON while it has its default."""
    return Field(default=default, exclude_if=lambda value: value == default)


class BaseEvent(BaseModel, defer_build=True):
    """The fields that every event has."""

    version: Literal[1] = 1
    run_id: str = ""
    time: float = Field(default_factory=clock.time)
    scope: list[str] = []
    """The stages and sub-agents that this happened inside, outermost first."""
    step: int = 0
    key: str = ""
    """Identifies the step or call. Stored once for each event type, except for approvals."""
    branch: str = ""
    """The key of the innermost stage, item or call around this that runs beside others."""

    @property
    def place(self) -> dict[str, Any]:
        """The fields that put another event at the same call."""
        return {"key": self.key, "scope": self.scope, "step": self.step, "branch": self.branch}


class RunStarted(BaseEvent):
    """A run has begun, or with a `scope`, a sub-agent or a stage."""

    type: Literal["run_started"] = "run_started"
    tasklet: str
    generator: str
    prompt: str = ""
    variables: dict[str, str] = {}
    attachments: list[Attachment] = []
    by: str | None = None
    """The caller that started it, if it came to a server over HTTP."""


class UserMessage(BaseEvent):
    """A later message, which the model reads at its next step. It begins a turn, or steers one."""

    type: Literal["user_message"] = "user_message"
    text: str
    attachments: list[Attachment] = []
    steers: bool = False
    """It was sent while the model worked, so it adds to the goal and doesn't replace it."""


class RunResumed(BaseEvent):
    """A process has taken up a stopped run, or a new fork."""

    type: Literal["run_resumed"] = "run_resumed"
    generator: str
    forked_from: str | None = None
    worker: str | None = None
    """The host and process of the worker that took the run from a queue."""
    is_server: bool = False
    """Whether that process is a server, which executes the runs that it accepts."""


class ModelAsked(BaseEvent):
    """A request, as a diff from the previous one in its scope, so that storage grows linearly."""

    type: Literal["model_asked"] = "model_asked"
    generator: str
    call_format: str
    system: str | None = None
    """None: unchanged."""
    tools: list[dict[str, Any]] | None = None
    """None: unchanged."""
    reply_schema: dict[str, Any] | None = None
    """The JSON Schema that the reply must fit. None: unchanged."""
    kept: int = 0
    """How many of the previous request's messages come before `added`."""
    added: list[dict[str, str]] = []
    """Each has `role` and `content`. `call_ids` has a line for each call it makes or answers."""
    edit: WindowEdit = _if_set({})
    """Private: what changed in the window for this request. An event that has one has a `key`."""


class Spending(BaseEvent):
    """An event whose usage counts toward the run's."""

    usage: Usage = Usage()
    overlap: float = 0
    """In a branch: what to take off its seconds, so that the run's add up to wall time."""


class ModelReplied(Spending):
    """The model's reply to the latest `model_asked` of its scope."""

    type: Literal["model_replied"] = "model_replied"
    generator: str
    text: str
    calls: list[Call]
    written: str | None = None
    """The reply before its calls were decoded, if that is not `text`."""
    purpose: Literal["summary", "part"] | None = None
    """Set if the request was not the step's own. It then follows its own `model_asked`."""
    is_partial: bool = False
    """The step was stopped, and `text` is as much of its reply as had been shown."""
    record: StepRecord = _if_set({})
    """Private: its keys may change."""
    memo: dict[str, Any] = _if_set({})
    """Private: what formats 006 and 007 have in place of `record`."""


class ApprovalRequested(BaseEvent):
    """A call waits for a person's approval."""

    type: Literal["approval_requested"] = "approval_requested"
    name: str
    command: str
    runs_command: bool = False
    """Whether `command` is a command line, which an approval of its first words can cover."""
    edits_in: str | None = None
    """The working folder, if an approval of all edits in it can cover the call."""


class ApprovalAnswered(BaseEvent):
    """A person has allowed or denied a call."""

    type: Literal["approval_answered"] = "approval_answered"
    name: str = ""
    """The action. Runs of earlier releases don't have it."""
    approved: bool
    always: bool = False
    """The same command is approved for the rest of the run."""
    edits_in: str | None = None
    """The approval covers all edits in this folder."""
    first_words: list[str] = []
    """The approval covers the action's plain commands that start with these words."""
    earlier: bool = False
    """Nobody was asked, because an earlier answer with `always` covers the call."""
    reason: str = ""
    by: str | None = None
    """Who answered, if that is known."""


class Answer(BaseModel, defer_build=True):
    """A yes or a no, with the request that it answers."""

    question: ApprovalRequested
    approved: bool
    by: str | None = None
    reason: str = ""
    always: bool = _if_set(False)
    first_words: list[str] = _if_set([])
    """These two widen an approval as the fields of `ApprovalAnswered` say."""

    def decision_for(self, request: ApprovalRequested) -> bool | None:
        """Returns the answer if it applies to `request`, else None.

        An approval holds only for the command that was shown, which may have changed since.
        """
        same = request.command == self.question.command or not self.approved
        return self.approved if same and request.key == self.question.key else None


class QuestionAsked(BaseEvent):
    """A call waits for the user's answer."""

    type: Literal["question_asked"] = "question_asked"
    question: str


class QuestionAnswered(BaseEvent):
    """The user has answered a call's question."""

    type: Literal["question_answered"] = "question_answered"
    text: str
    by: str | None = None


class RunQueued(BaseEvent):
    """The run waits for a worker, or for its turn on a server."""

    type: Literal["run_queued"] = "run_queued"
    queue: str
    answer: Answer | None = None


class ActionStarted(BaseEvent):
    """A call is about to run. Without its `action_finished`, its outcome is unknown."""

    type: Literal["action_started"] = "action_started"
    name: str
    args: dict[str, Any]
    is_counted: bool | None = _if_set(None)
    """Whether it counts among the actions that ran. None: an earlier release did not record it."""
    item_values: list[str] = []
    """For a stage with `for_each`: the start of each item's value."""
    for_each: Any = _if_set(None)
    """For such a stage: the value that its items come from, so that a resume has the same ones."""


class FileChanged(BaseEvent):
    """A file action's change. It is stored before the write, and void if the call is `refused`."""

    type: Literal["file_changed"] = "file_changed"
    path: str
    """Relative to the working folder, if the file is inside that."""
    diff: str
    """The hunks of a unified diff, or a note in brackets on why there are none."""
    reversal: Reversal
    """Private: its keys may change."""


class ChangesUndone(BaseEvent):
    """A person has taken back changes to files. The model reads of it in its next request."""

    type: Literal["changes_undone"] = "changes_undone"
    keys: list[str]
    """The keys of the calls that had made them."""
    restored: list[str]
    removed: list[str]
    """The files that those calls had created."""
    refused: list[str] = _if_set([])
    """The files that could not be restored, and were left as they are."""
    reasons: dict[str, str] = _if_set({})
    """Why each of those could not."""


class ActionFinished(Spending):
    """The outcome of a call."""

    type: Literal["action_finished"] = "action_finished"
    name: str
    content: str
    cut: bool = False
    """Whether `content` is the head and tail of a longer output."""
    output_id: str = _if_set("")
    """The id under which that longer output is stored."""
    error: ErrorKind | None = None
    changes: list[Change] = []
    nested_usage: Usage | None = None
    """What a sub-agent or a stage spent. It is apart from `usage`, as their events count it too."""
    then: Call | None = None
    """The next call of a `then` chain."""
    pictures: list[str] = []
    show_pictures: bool = False
    pinned_as: str | None = None
    """The heading under which a cut of the history moves `content` to the system prompt."""
    max_shown_output: int = SHOWN_OUTPUT
    memory_store: str | None = None
    """The store that its changes to memory were also written to."""
    elapsed: float | None = None
    """The seconds that the run had taken, if the model was told the time."""
    clock: str = _if_set("")
    """The line that told it."""
    seen: dict[str, Sighting] = {}
    """Private: what the model now knows of files, for `write_file` to check."""

    @classmethod
    def of(cls, outcome: Outcome, **fields: Any) -> Self:
        nested_usage = outcome.usage if outcome.usage.requests else None
        shared = {name: getattr(outcome, name) for name in _OF_OUTCOME}
        return cls(nested_usage=nested_usage, **shared, **fields)

    @property
    def outcome(self) -> Outcome:
        """The outcome as it was recorded. Its usage includes the call's own time."""
        usage = self.usage + self.nested_usage if self.nested_usage else self.usage
        return Outcome(usage=usage, **{name: getattr(self, name) for name in _OF_OUTCOME})


HookKind = Literal["before_call", "after_call", "on_pause", "on_finish"]


class HookFinished(BaseEvent):
    """A hook has run. For a call's hook, `key` is the call's, then `#` and a suffix."""

    type: Literal["hook_finished"] = "hook_finished"
    hook: HookKind
    number: int
    """Its place among the hooks that bind the agent."""
    command: str
    """As it was written, with no variable filled in."""
    name: str = ""
    """The action that was called."""
    ending: int | None = None
    """For a notification: which of the run's pauses and endings it told of, counted from 1."""
    problem: str | None = None
    """How it ended, unless it exited with 0 and printed no denial."""
    reason: str = ""
    """The reason in a decision that a `before_call` printed."""
    asks: bool = False
    """Whether that decision is that a person must approve the call."""
    stdout: str = ""
    stderr: str = ""
    cut: bool = False
    seconds: float = 0

    @property
    def note(self) -> str:
        """What there is to tell of it. An `after_call` adds this to the result."""
        if not self.problem:
            return self.stdout if self.hook == "after_call" else ""
        ending = f"[the {self.hook} hook {self.problem}]"
        return "\n".join(filter(None, [self.stdout, self.stderr, ending]))


class StateEdited(BaseEvent):
    """A person has changed the state of a stopped run."""

    type: Literal["state_edited"] = "state_edited"
    changes: list[Change]
    memory_store: str | None = None


class MemoryLoaded(BaseEvent):
    """A task has begun with the memories of a store."""

    type: Literal["memory_loaded"] = "memory_loaded"
    memory_store: str
    memory: dict[str, str]


class HistoryCut(BaseEvent):
    """The oldest steps have been dropped, to fit the context window."""

    type: Literal["history_cut"] = "history_cut"
    steps: int
    """How many steps were dropped. With none, the latest was only shortened."""
    summary: str | None = None
    """The model's summary of all that has been dropped, if it has just written one."""
    kept_messages: int = 0
    """How many of the user's messages and answers the system prompt now quotes."""
    moved_messages: int = 0
    """How many more there are, which only `read_output` shows."""
    kept_calls: int = 0
    """How many of the calls that have been cut the system prompt now lists."""
    moved_calls: int = 0
    """How many more there are, which only `read_output` lists."""


class Notice(BaseEvent):
    """Something that graph-nerve did or noticed on its own account."""

    type: Literal["notice"] = "notice"
    level: Literal["info", "warning"] = "warning"
    text: str
    assist: str | None = None
    """The name of the `--assist` rule that was applied, if the notice is about one."""
    gave_up_on: str | None = _if_set(None)
    """The generator that is down, if the notice is about a fallback."""
    fallback: str | None = _if_set(None)
    """The generator that the run goes on with in its place."""


DeltaSource = Literal["reply", "reasoning", "call", "stdout", "stderr"]


class Delta(BaseEvent):
    """A piece of a reply or of a running command's output. It is shown, but never stored."""

    type: Literal["delta"] = "delta"
    source: DeltaSource
    text: str


class Gate(BaseModel, defer_build=True):
    """What came of `fail_if`, for a run that is complete."""

    fail_if: str
    passed: bool
    error: str | None = None
    """Why the expression could not be evaluated. The gate has then not passed."""

    def __str__(self) -> str:
        if self.error:
            return f"the gate failed, as this can't be evaluated ({self.error}): {self.fail_if}"
        said = "passed, as this is false" if self.passed else "failed, as this is true"
        return f"the gate {said}: {self.fail_if}"


class RunFinished(BaseEvent):
    """A run has stopped, or with a `scope`, a sub-agent or a stage."""

    type: Literal["run_finished"] = "run_finished"
    status: Status
    result: Any = None
    reason: str | None = None
    gate: Gate | None = None
    failed_in: str | None = None
    """The `branch` whose error or limit stopped the run."""

    @classmethod
    def of(cls, status: Status, said: Any, **place: Any) -> Self:
        """Builds the event. `said` is the reason, the result if complete, or both if impossible."""
        result = said if status in ("complete", "impossible") else None
        return cls(
            status=status, result=result, reason=None if status == "complete" else said, **place
        )


Event = Annotated[
    RunStarted
    | UserMessage
    | QuestionAsked
    | QuestionAnswered
    | MemoryLoaded
    | HistoryCut
    | RunQueued
    | RunResumed
    | ModelAsked
    | ModelReplied
    | ApprovalRequested
    | ApprovalAnswered
    | ActionStarted
    | FileChanged
    | ActionFinished
    | HookFinished
    | ChangesUndone
    | StateEdited
    | Notice
    | Delta
    | RunFinished,
    Field(discriminator="type"),
]
EVENT: TypeAdapter[Event] = TypeAdapter(Event, config={"defer_build": True})
