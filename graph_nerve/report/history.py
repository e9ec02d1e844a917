"""What became of a run and of its files, also in the runs that share them through a fork."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from graph_nerve.core import events
from graph_nerve.report.stopwatch import BETWEEN_WORK
from graph_nerve.report.tree import CallEntry
from graph_nerve.store.database import DamagedRun
from graph_nerve.store.forks import find_forks
from graph_nerve.store.stored_run import StoredRun
from graph_nerve.views.event_lines import format_resumption, format_undo_attempt

Relatives = Mapping[str, Sequence[events.Event]]
"""The events of a run's forks and of the runs that it was forked from, by id."""


class Moment(NamedTuple):
    """A line of the run's history. The `run` that it names stands between `text` and `rest`."""

    time: float
    text: str
    run: str = ""
    rest: str = ""
    waited: float = 0


class Undo(NamedTuple):
    """An undo that bears on this run's changes."""

    event: events.ChangesUndone
    run: str
    """The other run in which it was made, or "" if it was made in this one."""


@dataclass
class ChangedFile:
    """A file that the run's file actions wrote, and the latest undo that named it."""

    path: str
    calls: list[CallEntry] = field(default_factory=list)
    is_new: bool = False
    undo: Undo | None = None

    @property
    def state(self) -> str:
        standing = [call for call in self.calls if not call.is_undone]
        if not standing:
            return "removed by an undo" if self.is_new else "restored by an undo"
        if self.undo:
            return "undo refused" if self.path in self.undo.event.refused else "partly undone"
        if not any(call.finished and call.finished.error != "unknown" for call in standing):
            return "may not have been written"
        return "created" if self.is_new else "changed"


def read_relatives(stored: StoredRun, history: Sequence[events.Event]) -> Relatives:
    runs = list(find_forks(stored))
    for event in history:
        if isinstance(event, events.RunResumed) and event.forked_from:
            runs.append(StoredRun(stored.database, event.forked_from))
    relatives = {}
    for run in runs:
        with suppress(DamagedRun):  # Its own report says so, and this one can still be written.
            relatives[run.id] = list(run.events())
    return relatives


def find_undos(history: Sequence[events.Event], relatives: Relatives) -> list[Undo]:
    """Returns the run's own undos, and what those of its relatives did to changes that it made."""
    undos = {
        event.time: Undo(event, "") for event in history if isinstance(event, events.ChangesUndone)
    }
    # A fork's copy of an event keeps its time. Its key alone may also be that of a later call.
    own = {(event.key, event.time) for event in history if isinstance(event, events.FileChanged)}
    for run_id, theirs in relatives.items():
        shared = {}
        for event in theirs:
            if isinstance(event, events.FileChanged) and (event.key, event.time) in own:
                shared[event.key] = event.path
            elif isinstance(event, events.ChangesUndone):
                narrowed = _narrow(event, shared)
                if narrowed.keys or narrowed.refused:
                    undos.setdefault(event.time, Undo(narrowed, run_id))
    return [undos[time] for time in sorted(undos)]


def _narrow(undo: events.ChangesUndone, shared: Mapping[str, str]) -> events.ChangesUndone:
    """Keeps the part of an undo that is about the `shared` changes, which are paths by key."""
    keys = [key for key in undo.keys if key in shared]
    paths = {shared[key] for key in keys}
    return events.ChangesUndone(
        time=undo.time,
        keys=keys,
        restored=[path for path in undo.restored if path in paths],
        removed=[path for path in undo.removed if path in paths],
        refused=[path for path in undo.refused if path in shared.values()],
        reasons=undo.reasons,
    )


def describe_files(calls: Sequence[CallEntry], undos: Sequence[Undo]) -> list[ChangedFile]:
    """Returns the files that the calls wrote, and marks the calls that have been undone."""
    undone = {key for undo in undos for key in undo.event.keys}
    latest = {
        path: undo
        for undo in undos
        for path in (*undo.event.restored, *undo.event.removed, *undo.event.refused)
    }
    changes = [(call.file_change, call) for call in calls if call.file_change]
    files: dict[str, ChangedFile] = {}
    for change, call in sorted(changes, key=lambda pair: pair[0].time):
        if call.finished and call.finished.error == "refused":
            continue
        call.is_undone = call.key in undone
        is_new = change.reversal.get("before") is None
        file = files.setdefault(change.path, ChangedFile(change.path, is_new=is_new))
        file.calls.append(call)
        undo = latest.get(change.path)
        file.undo = undo if undo and undo.event.time > change.time else None
    return list(files.values())


def list_moments(
    run_id: str, history: Sequence[events.Event], relatives: Relatives, undos: Sequence[Undo]
) -> list[Moment]:
    moments = [*_own_moments(history), *_forkings(run_id, relatives)]
    for event, run in undos:
        text = "Undo in" if run else "Undo"
        moments.append(Moment(event.time, text, run, f": {format_undo_attempt(event)}"))
    return sorted(moments, key=lambda moment: moment.time)


def _own_moments(history: Sequence[events.Event]) -> Iterator[Moment]:
    latest = 0.0
    after_a_crash = {id(event) for event in _find_takeovers(history)}
    for event in history:
        if id(event) in after_a_crash:
            yield Moment(latest, "The last event before its process was stopped or killed")
        match event:
            case events.RunStarted(scope=[]):
                yield Moment(event.time, "Started")
            case events.RunFinished(scope=[]):
                text = "Reached a limit" if event.status == "limit" else event.status.capitalize()
                yield Moment(event.time, text)
            case events.RunResumed(forked_from=str(original)):
                yield Moment(event.time, "Forked from", original)
            case events.RunResumed() | events.RunQueued():
                text = format_resumption(event)
                waited = event.time - latest if latest else 0
                yield Moment(event.time, text[0].upper() + text[1:], waited=waited)
            case events.StateEdited():
                yield Moment(event.time, "State edited")
        if not isinstance(event, BETWEEN_WORK):
            latest = max(latest, event.time)


def _find_takeovers(history: Sequence[events.Event]) -> list[events.Event]:
    """Returns the events that took the run up after a process had left it with no ending."""
    takeovers: list[events.Event] = []
    has_process = False
    for event in history:
        match event:
            case events.RunResumed(forked_from=str()):
                takeovers.clear()  # A fork has no copies of its original's endings.
                has_process = True
            case events.RunResumed() | events.RunQueued():
                if has_process:
                    takeovers.append(event)
                has_process = isinstance(event, events.RunResumed)
            case events.ModelAsked() | events.ActionStarted():
                has_process = True
            case events.RunFinished(scope=[]):
                has_process = False
    return takeovers


def _forkings(run_id: str, relatives: Relatives) -> Iterator[Moment]:
    for fork_id, theirs in relatives.items():
        step = 0
        moment = None
        for event in theirs:
            if isinstance(event, events.RunResumed) and event.forked_from == run_id:
                where = f"after step {step}" if step else "from the start"
                moment = Moment(event.time, f"Forked {where} as", fork_id)
            elif isinstance(event, events.RunResumed) and event.forked_from:
                moment = None  # It is a fork of a fork.
            elif not event.scope:
                step = max(step, event.step)
        if moment:
            yield moment
