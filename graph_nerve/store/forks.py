"""Finding the checkpoint to fork a run from, and copying the earlier ones to the fork."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointTuple

from graph_nerve.core.errors import UsageError
from graph_nerve.core.events import RunResumed
from graph_nerve.store.stored_run import StoredRun


def checkpoint_after(run: StoredRun, step: int) -> RunnableConfig:
    finished = {}
    for saved in _checkpoints(run):
        values = saved.checkpoint["channel_values"]
        if not values.get("pending") and not values.get("outcome"):
            finished[_step(saved)] = saved.config
            if _step(saved) == step:
                return saved.config
    first, last = min(finished, default=0), max(finished, default=0)
    if 0 < step < first:
        raise UsageError(
            f"step {step} of run {run.id} was kept by a run that has been removed: "
            f"choose 0, or one from {first} to {last}"
        )
    raise UsageError(f"run {run.id} has no finished step {step}: choose one from 0 to {last}")


def copy_checkpoints(fork: StoredRun, original: StoredRun, step: int) -> None:
    """Copies the checkpoints before `step`, so that the original can be removed."""
    saver = fork.database.checkpointer()
    for saved in _checkpoints(original):
        if _step(saved) >= step:
            continue
        parent = (saved.parent_config or {}).get("configurable", {}).get("checkpoint_id")
        place = _thread(fork.inherited_thread, checkpoint_id=parent)
        place = saver.put(
            place, saved.checkpoint, saved.metadata, saved.checkpoint["channel_versions"]
        )
        writes = defaultdict(list)
        for task, channel, value in saved.pending_writes or ():
            writes[task].append((channel, value))
        for task, made in writes.items():
            saver.put_writes(place, made, task)


def _checkpoints(run: StoredRun) -> Iterator[CheckpointTuple]:
    """Yields the checkpoints, newest first. Reads in pages, as the saver locks while it lists."""
    saver, earliest = run.database.checkpointer(), 0
    for thread in (run.id, run.inherited_thread):
        before = None
        while page := list(saver.list(_thread(thread), before=before, limit=200)):
            yield from page
            before, earliest = page[-1].config, _step(page[-1])
    if earliest and (original := _original_of(run)):  # Forks of format 002 have no copy.
        yield from (saved for saved in _checkpoints(original) if _step(saved) < earliest)


def _original_of(fork: StoredRun) -> StoredRun | None:
    """Returns the run that was forked, or None if it was removed, even if its id was reused."""
    names = [e.forked_from for e in fork.events() if isinstance(e, RunResumed) and e.forked_from]
    original = StoredRun(fork.database, names[-1]) if names else None
    if original and original.exists() and original.created() < fork.created():
        return original
    return None


def _thread(name: str, **place: Any) -> RunnableConfig:
    return {"configurable": {"thread_id": name, "checkpoint_ns": "", **place}}


def _step(saved: CheckpointTuple) -> int:
    return int(saved.checkpoint["channel_values"].get("step", 0))
