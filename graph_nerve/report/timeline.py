"""Folding a run's events into its tree."""

from collections.abc import Iterable, Sequence

from graph_nerve.core import events
from graph_nerve.core.changes import Status
from graph_nerve.core.keys import CallKey
from graph_nerve.core.run import FINAL, UNDER_WAY, RunSummary, apply_event, next_goal
from graph_nerve.report.blame import Place, blame, find_calls, find_stops
from graph_nerve.report.spans import Span
from graph_nerve.report.stopwatch import BETWEEN_WORK, Stopwatch
from graph_nerve.report.tree import CallEntry, Note, Step, Track, Turn, apply_changes
from graph_nerve.views.event_lines import (
    format_cut,
    format_grounds,
    format_loading,
    format_resumption,
    format_undo_attempt,
)
from graph_nerve.views.summaries import AWAITING_ANSWER

_STUCK_STEPS = 5  # As in graph/loop_guard.py, which is slow to import.
_ASKING = (events.ApprovalRequested, events.QuestionAsked)
Enclosing = list[tuple[Step, CallEntry]]
"""The steps and calls around an event, outermost first."""


class Clock:
    """Follows a run's events, and counts the seconds for which it has been at work."""

    def __init__(self) -> None:
        self.now = 0.0
        self._is_stopped = False
        self._last: events.Event | None = None
        self.time = 0.0

    def advance(self, event: events.Event) -> None:
        if isinstance(event, BETWEEN_WORK):
            return
        # A killed run has no ending, so the gap before a resume never counts.
        is_return = isinstance(event, events.RunResumed | events.RunQueued)
        if self._last and not (self._is_stopped or is_return or isinstance(self._last, _ASKING)):
            self.now += max(event.time - self.time, 0)  # Branches store events out of order.
        self._last = event
        self.time = max(self.time, event.time)
        if is_return or (isinstance(event, events.RunFinished) and not event.scope):
            self._is_stopped = not isinstance(event, events.RunResumed)


def timeline(history: Iterable[events.Event], status: Status, stages: Sequence[str] = ()) -> Track:
    """Builds the tree. It takes the run's `status`, since a killed run has no last event."""
    root = Track()
    requests_made = 0
    run = RunSummary()
    clock = Clock()
    stops: list[Place] | None = None
    last_keys: dict[str, str] = {}  # By branch, for the events that have no key.
    stopwatch = Stopwatch()
    for event in history:
        apply_event(run, event)
        key = event.key or last_keys.get(event.branch, event.branch)
        last_keys[event.branch] = key
        track, around = _locate(root, event, key)
        clock.advance(event)
        match event:
            case events.RunResumed() | events.RunQueued():
                stops = None
            case events.RunFinished(scope=[]) if event.status not in (*FINAL, "paused"):
                stops = find_stops(root, event.failed_in)
                _end_early(root, stops, event)
                stopwatch.follow(root, event)
                continue
            case events.RunFinished(scope=[], status="paused") if (
                run.approvals and not run.question
            ):
                # Several branches may be waiting. The pause goes beside the call that it names.
                first = run.approvals[0]
                _locate(root, first, first.key)[0].action(first)
            case events.FileChanged():
                track.action(event).file_change = event
            case events.ChangesUndone():
                verb = "Changes undone" if event.keys else "Nothing undone"
                text = f"{verb}: {format_undo_attempt(event)}"
                track.innermost.items.append(Note("info", text, time=event.time))
            case events.ModelAsked():
                track.step(event.step).requests.append(requests_made)
                track.step(event.step).notes += track.take_notes()
                requests_made += 1
            case events.ModelReplied():
                for step in (*(step for step, _ in around), track.step(event.step)):
                    step.model += event.usage
                    step.known_cost += event.usage.cost or 0
        _add_to_track(track, event)
        _add_note(track, event)
        _extend_periods(track, around, event)
        stopwatch.follow(track, event)
    stopwatch.stop()
    root.seconds = clock.now
    for place in find_calls(Place(root)):
        call = place.calls[-1]
        if call.period and not call.finished:
            call.period.end = clock.time
    for number, step in root.steps.items():
        step.name = stages[number - 1] if 0 < number <= len(stages) else ""
    if status not in (*UNDER_WAY, "complete", "paused"):
        blame(find_stops(root) if stops is None else stops)
    return root


def _extend_periods(track: Track, around: Enclosing, event: events.Event) -> None:
    calls = [call for _, call in around]
    if event.key in track.calls and not isinstance(event, events.Notice):
        calls.append(track.calls[event.key][1])
    for call in calls:
        call.period = call.period or Span(event.time, event.time)
        call.period.end = max(call.period.end, event.time)
    step = track.steps.get(event.step)
    if step and step.time is None:
        step.time = event.time


def _end_early(root: Track, stops: list[Place], event: events.RunFinished) -> None:
    """Notes an early ending where it arose."""
    root.state.status = event.status
    track = stops[0].track if len(stops) == 1 else root
    track.items.append(_note_ending(event, event.reason))


def _note_ending(event: events.RunFinished, reason: str | None) -> Note:
    text = event.status.capitalize() + (f": {reason}" if reason else "")
    return Note(event.status, text, time=event.time)


def _locate(track: Track, event: events.Event, key: str) -> tuple[Track, Enclosing]:
    """Returns the event's track, and the steps and calls around it, which `key` names."""
    around = []
    parts = CallKey(key).parts
    for depth in range(1, len(event.scope) + 1):
        found = track.calls.get("/".join(parts[:depth]), track.latest)
        if found:
            track.latest = found
            around.append(found)
            _, call = found
            call.child = call.child or Track()
            track = call.child
    return track, around


def _add_to_track(track: Track, event: events.Event) -> None:
    match event:
        case events.RunStarted():
            track.start = event
            track.state = RunSummary(
                goal=event.prompt, variables=event.variables, generator=event.generator
            )
        case events.UserMessage():
            track.turns += 1
            track.state.goal = next_goal(track.state.goal, event.text, steers=event.steers)
            track.items.append(Turn(track.turns, event.text, event.attachments, event.time))
        case events.QuestionAsked():
            track.action(event).question = event.question
        case events.QuestionAnswered():
            track.action(event).answer = event.text
        case events.ModelReplied(purpose="summary" | "part"):
            step = track.step(event.step)
            step.summary_requests += step.requests[-1:]
            del step.requests[-1:]
        case events.ModelReplied():
            step = track.step(event.step)
            step.reply = event
            step.unreached = {
                call["key"]: CallEntry(call["name"], call["args"], call["key"])
                for call in event.calls
            }
        case events.ApprovalRequested():
            action = track.action(event, event.name)
            action.command = event.command
            action.approved = None
        case events.ApprovalAnswered():
            action = track.action(event)
            action.approved = event.approved
            action.grounds = format_grounds(event)
        case events.ActionStarted():
            action = track.action(event, event.name)
            action.args = event.args
            action.started = True
            if action.command is not None and action.approved is None:
                action.approved = True
                action.grounds = " (by a resume that needed no answer, as with --yes)"
            for number, value in enumerate(event.item_values, 1):
                key = CallKey(event.key).item(number)
                item = CallEntry(f"{event.name}[{number}]", key=key, value=value)
                track.step(event.step).unreached[item.key] = item
        case events.ActionFinished():
            action = track.action(event, event.name)
            action.finished = event
            action.edited = apply_changes(track.state, event.changes)
        case events.RunFinished():
            track.state.status = event.status
            if event.status == "stuck":
                for step in list(track.steps.values())[-_STUCK_STEPS:]:
                    if not step.stage:
                        step.is_blamed = True


def _add_note(track: Track, event: events.Event) -> None:
    """Notes what happened beside the calls. A pause or a resume goes where the run then was."""
    match event:
        case events.MemoryLoaded():
            track.state.memory |= event.memory
            listed = "\n".join(f"{key} = {text}" for key, text in event.memory.items())
            track.items.append(Note("state", _capitalise(format_loading(event)), quoted=listed))
        case events.HistoryCut():
            text = _capitalise(format_cut(event))
            if event.summary:
                text += ". Its summary:"
            track.step(event.step).notes.append(Note("info", text, quoted=event.summary))
        case events.Notice():
            notes = track.step(event.step).notes if event.step else track.items
            notes.append(Note(event.level, event.text))
            if event.key == str(event.step):  # It says why a stage did not run, or failed.
                step = track.step(event.step)
                step.stage = True
                step.is_blamed = event.level == "warning"
            elif CallKey(event.key).round_number and event.key in track.calls:
                track.step(event.step).has_left_loop = True
        case events.HookFinished() if event.note and event.hook != "before_call":
            notes = track.step(event.step).notes if event.step else track.items
            notes.append(Note("info", f"Hook {event.hook}: {event.command}", quoted=event.note))
        case events.StateEdited():
            edits = apply_changes(track.state, event.changes)
            track.items.append(Note("info", "State edited", edits, time=event.time))
        case events.RunQueued() | events.RunResumed():
            _note_resumption(track, event)
        case events.RunFinished(scope=[]):  # A child's ending is its call's outcome.
            inner = track.innermost
            reason = event.reason
            call = inner.latest[1] if inner.latest else None
            if event.status == "paused" and call and call.question and call.answer is None:
                reason = AWAITING_ANSWER
            inner.items.append(_note_ending(event, reason))


def _note_resumption(track: Track, event: events.RunQueued | events.RunResumed) -> None:
    inner = track.innermost
    text = _capitalise(format_resumption(event))
    if isinstance(event, events.RunResumed):
        if inner is not track and not event.worker:  # A sub-agent may have a model of its own.
            text = "Resumed"
            if event.generator != track.state.generator:
                text += f"; the run's model is {event.generator}"
        track.state.generator = event.generator
    inner.items.append(Note("info", text, time=event.time))


def _capitalise(text: str) -> str:
    return text[0].upper() + text[1:]
