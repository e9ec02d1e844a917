"""The summary of a run, computed by folding over its events."""

from collections.abc import Iterable
from itertools import takewhile
from typing import Any

from pydantic import BaseModel, computed_field

from graph_nerve.core import events
from graph_nerve.core.action_counts import ActionCounts, describe_actions
from graph_nerve.core.changes import Change, PlanStep, Status, merge, to_state_update
from graph_nerve.core.settings import DEFAULT_MODELS, UNCHOSEN
from graph_nerve.core.usage import Usage

FINAL = ("complete", "impossible", "stuck")
UNDER_WAY = ("queued", "running")
CANCELLED = "stopped on request"


class RunSummary(BaseModel, defer_build=True):
    """The state of a run, as `--json` prints it."""

    run_id: str = ""
    tasklet: str = ""
    generator: str = ""
    started: float = 0
    status: Status = "running"
    result: Any = None
    reason: str | None = None
    """Why the run is not complete."""
    steps: int = 0
    usage: Usage = Usage()
    actions: ActionCounts | None = None
    """The actions of the latest turn, which gave `result`. None: they are not known."""
    total_actions: ActionCounts | None = None
    """The actions of all turns."""
    goal: str = ""
    plan: list[PlanStep] = []
    memory: dict[str, str] = {}
    variables: dict[str, str] = {}
    approvals: list[events.ApprovalRequested] = []
    """Every call that waits for approval."""
    question: str | None = None
    """What a paused run has asked the user."""
    gate: events.Gate | None = None
    """What came of `fail_if`. It is a complete run's own, or the one that failed a stage."""

    @property
    def failed_gate(self) -> bool:
        return self.gate is not None and not self.gate.passed

    @computed_field  # type: ignore[prop-decorator]
    @property
    def actions_text(self) -> str | None:
        """The counts of actions in words, as every view shows them."""
        return describe_actions(self.actions, self.total_actions)


def summarise(history: Iterable[events.Event]) -> RunSummary:
    run = RunSummary()
    for event in history:
        apply_event(run, event)
    return run


def events_through_step(history: Iterable[events.Event], step: int) -> list[events.Event]:
    """Returns the events up to the end of a top-level step.

    It leaves out the run's endings, their notifications, and any user message that only a
    later step has read.
    """
    kept = list(takewhile(lambda event: event.scope or event.step <= step, history))
    replies = (n for n, event in enumerate(kept) if isinstance(event, events.ModelReplied))
    last_reply = max(replies, default=0)
    return [
        event
        for n, event in enumerate(kept)
        if not (isinstance(event, events.RunFinished) and not event.scope)
        and not (isinstance(event, events.HookFinished) and event.ending)
        and not (isinstance(event, events.UserMessage) and n > last_reply)
    ]


def apply_event(run: RunSummary, event: events.Event) -> None:
    """Brings `run` up to date with its next event."""
    _count_actions(run, event)
    match event:
        case events.RunStarted(scope=[]):
            run.run_id, run.started, run.tasklet = event.run_id, event.time, event.tasklet
            run.generator, run.goal, run.variables = event.generator, event.prompt, event.variables
        case events.UserMessage():
            run.goal = next_goal(run.goal, event.text, steers=event.steers)
            run.approvals = []
        case events.QuestionAsked():
            run.question = event.question
        case events.QuestionAnswered():
            run.question = None
        case events.MemoryLoaded(scope=[]):
            run.memory = merge(run.memory, [event.memory])
        case events.RunQueued():
            run.status, run.result, run.reason, run.gate = "queued", None, None, None
            run.approvals = []
        case events.RunResumed():
            run.status, run.result, run.reason, run.gate = "running", None, None, None
            run.generator = event.generator
            if event.forked_from:
                run.started = event.time
        case events.ModelAsked() if run.generator == UNCHOSEN and event.generator in DEFAULT_MODELS:
            run.generator = event.generator
        case events.ModelReplied():
            _add_usage(run, event)
        case events.ApprovalRequested():
            waiting = {request.key: request for request in (*run.approvals, event)}
            run.approvals = list(waiting.values())
        case events.ApprovalAnswered() | events.ActionStarted():
            run.approvals = [request for request in run.approvals if request.key != event.key]
        case events.ActionFinished():
            run.approvals = [request for request in run.approvals if request.key != event.key]
            _add_usage(run, event)
            if not event.scope:
                _apply(run, event.changes)
        case events.StateEdited():
            _apply(run, event.changes)
        case events.RunFinished(scope=[]):
            run.status, run.result, run.reason = event.status, event.result, event.reason
            run.gate = event.gate
            if event.status == "cancelled":
                run.question = None
                run.approvals = []


def next_goal(goal: str, message: str, *, steers: bool) -> str:
    """Returns the goal after a message. It is what the model keeps of them if history is cut."""
    return f"{goal}\n\n{message}" if steers else message


def _count_actions(run: RunSummary, event: events.Event) -> None:
    turn, total = run.actions, run.total_actions
    match event:
        case events.RunStarted(scope=[]):
            run.actions = run.total_actions = ActionCounts()
        case events.UserMessage(steers=False):
            run.actions = ActionCounts()
        case events.ActionStarted():
            run.actions = turn and turn.after_start(event)
            run.total_actions = total and total.after_start(event)
        case events.ActionFinished():
            run.actions = turn and turn.after_finish(event)
            run.total_actions = total and total.after_finish(event)


def _add_usage(run: RunSummary, event: events.Spending) -> None:
    usage = event.usage
    run.usage += usage.with_seconds(usage.seconds - event.overlap) if event.overlap else usage
    run.steps = run.usage.steps


def _apply(run: RunSummary, changes: list[Change]) -> None:
    patch = to_state_update(changes)
    run.goal = patch.get("goal", run.goal)
    run.plan = patch.get("plan", run.plan)
    if "memory" in patch:
        run.memory = merge(run.memory, [patch["memory"]])
    if "variables" in patch:
        run.variables = merge(run.variables, [patch["variables"]])
