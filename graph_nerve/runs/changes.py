"""Showing and undoing what a run's file actions have changed."""

import os
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from graph_nerve.actions.files.content import Content
from graph_nerve.actions.files.reversal import reverse
from graph_nerve.core import events
from graph_nerve.core.errors import UsageError
from graph_nerve.core.keys import CallKey
from graph_nerve.core.outcome import Refusal
from graph_nerve.core.secrets import PLACEHOLDER, Mask
from graph_nerve.machine.paths import open_folder, real_path
from graph_nerve.machine.writer import lock_file
from graph_nerve.spec.references import resolve_available
from graph_nerve.store.stored_run import StoredRun

NOT_COVERED = "Only the file actions are covered: what a command or another action did is not."
NO_CHANGES = "No change to a file is recorded, or all have been undone."


@dataclass
class Undone:
    """What came of an undo. As text, it is the report for the user."""

    lines: list[str] = field(default_factory=list)
    refused: list[str] = field(default_factory=list)
    """The files that were left as they are."""

    def __str__(self) -> str:
        return "\n".join([*(self.lines or [NO_CHANGES]), NOT_COVERED])


def diff_run(stored: StoredRun) -> str:
    """Returns each change that stands as a unified diff, in order, or "" if there is none."""
    changes, unsure = _read_changes(stored)
    return "".join(_format_change(change, is_sure=change.key not in unsure) for change in changes)


def undo_run(
    stored: StoredRun, step: int | None = None, variables: Mapping[str, str] | None = None
) -> Undone:
    """Takes back the changes of `step` and later, or all. The caller must hold the run.

    A file is restored exactly or left alone. `variables` may give the values of secrets.
    """
    changes, unsure = _read_changes(stored)
    if step is not None:
        steps = sorted(set(map(_step_of, changes)))
        if steps and not 1 <= step <= steps[-1]:
            cure = f"choose from: {', '.join(map(str, steps))}"
            raise UsageError(f"step {step} has no change to take back: {cure}")
        changes = [change for change in changes if _step_of(change) >= step]
    if not changes:
        return Undone()
    folder = _working_folder(stored)
    undone = Undone()
    event = events.ChangesUndone(run_id=stored.id, keys=[], restored=[], removed=[])
    reasons: dict[str, str] = {}
    new_folders: set[Path] = set()
    by_file = defaultdict(list)
    for change in changes:
        by_file[change.path].append(change)

    def find_secrets(names: list[str]) -> Mask:
        return stored.config().mask(resolve_available(names, variables or {}))

    try:
        for name, file_changes in by_file.items():
            try:
                path = folder / _unmask_path(name, find_secrets)
                has_crashed = any(change.key in unsure for change in file_changes)
                was_written = _restore(path, file_changes, stored, find_secrets, has_crashed)
            except (Refusal, OSError) as error:
                undone.refused.append(name)
                reasons[name] = str(getattr(error, "strerror", error))
                undone.lines.append(f"refused {name}: {reasons[name]}")
                continue
            if file_changes[0].reversal["before"] is None:
                verb = "removed"
                event.removed.append(name)
            else:
                verb = "restored"
                event.restored.append(name)
            undone.lines.append(
                f"{verb} {name}" if was_written else f"{name} was already as before"
            )
            event.keys += [change.key for change in file_changes]
            new_folders.update(path.parents[: file_changes[0].reversal["folders"]])
    finally:
        event.refused, event.reasons = list(undone.refused), reasons
        if event.keys or event.refused:
            stored.add(event, flush=True)
    _remove_empty(new_folders)
    return undone


def _read_changes(stored: StoredRun) -> tuple[list[events.FileChanged], set[str]]:
    """Returns the changes that stand, and the keys of those that a crash may have cut short."""
    if not stored.exists():
        return [], set()
    changes = []
    void: set[str] = set()  # The keys of changes that were refused or undone.
    sure: set[str] = set()
    for event in stored.events():
        match event:
            case events.FileChanged():
                changes.append(event)
            case events.ActionFinished(error="refused"):
                void.add(event.key)
            case events.ActionFinished() if event.error != "unknown":
                sure.add(event.key)
            case events.ChangesUndone():
                void.update(event.keys)
    changes = [change for change in changes if change.key not in void]
    return changes, {change.key for change in changes} - sure


def _step_of(change: events.FileChanged) -> int:
    """Returns the run's own step or stage, however deep inside it the change was made."""
    return CallKey(change.key).order[0]


def _format_change(change: events.FileChanged, *, is_sure: bool) -> str:
    name = change.path.replace("\n", "\\n")
    heading = ", in ".join([f"step {_step_of(change)}", *change.scope])
    if not is_sure:
        heading += " (the run stopped here, so this may not have been written)"
    old, new = (name, name) if name.startswith("/") else (f"a/{name}", f"b/{name}")
    if change.reversal["before"] is None:
        old = "/dev/null"
    return f"# {heading}\n--- {old}\n+++ {new}\n{change.diff}"


def _working_folder(stored: StoredRun) -> Path:
    config = stored.config()
    if config.bundle or config.queue:
        raise UsageError(f"run {stored.id} was submitted, so it changed only a worker's files")
    if not config.working_folder.is_dir():
        raise UsageError(f"run {stored.id} worked in {config.working_folder}, which is not here")
    return real_path(config.working_folder)


def _unmask_path(name: str, find_secrets: Callable[[list[str]], Mask]) -> str:
    name = find_secrets(PLACEHOLDER.findall(name)).unmask(name, None)
    if found := PLACEHOLDER.search(name):
        raise Refusal(f"its path holds a secret: give {found[1]} with -D or in the environment")
    return name


def _restore(
    path: Path,
    changes: list[events.FileChanged],
    stored: StoredRun,
    find_secrets: Callable[[list[str]], Mask],
    has_crashed: bool,
) -> bool:
    """Puts the file back as it was before `changes`. Returns False if it is so already."""
    wanted = changes[0].reversal["before"]
    if wanted is None and not path.parent.exists():
        return False
    with lock_file(path) as file:
        if has_crashed:
            file.remove_drafts()
        now = content = Content.of(file.old) if file.old else None
        reached = None
        # A change that doesn't fit was never written, or has been taken back already.
        for change in reversed(changes):
            if content and content.digest == change.reversal["after"]:
                content = reverse(change.reversal, content, stored, find_secrets)
                reached = change
        if (content.digest if content else None) != wanted:
            raise Refusal(_explain_change(changes, reached, now))
        if content == now:
            return False
        if content:
            file.replace(content.data)
        else:
            file.remove()
        return True


def _explain_change(
    changes: list[events.FileChanged], reached: events.FileChanged | None, now: Content | None
) -> str:
    if now and not now.is_whole:
        return "it is larger than 50 MB"
    if reached is None:
        return f"it has {'changed' if now else 'been removed'} since the run wrote it"
    step = _step_of(reached)
    earlier = changes[: changes.index(reached)]
    can_part = all(_step_of(change) < step for change in earlier)
    cure = f": an undo from step {step} takes back the later ones" if can_part else ""
    return f"something else changed it between the run's own changes{cure}"


def _remove_empty(folders: set[Path]) -> None:
    for folder in sorted(folders, reverse=True):
        with suppress(OSError), open_folder(folder.parent) as parent:
            os.rmdir(folder.name, dir_fd=parent)
