"""Finding the runs that were forked from a run."""

from collections import defaultdict
from collections.abc import Iterator

from graph_nerve.core.events import RunResumed
from graph_nerve.store.stored_run import StoredRun

_LATER_FORKINGS = """
SELECT later.id, events.body FROM runs AS original
JOIN runs AS later ON later.tasklet = original.tasklet AND later.created > original.created
JOIN events ON events.run_id = later.id AND events.type = 'run_resumed'
WHERE original.id = ? AND events.body LIKE ? ORDER BY events.seq
"""


def find_forks(original: StoredRun) -> Iterator[StoredRun]:
    """Yields the run's forks, and the forks of those."""
    rows = original.database.execute(_LATER_FORKINGS, [original.id, '%"forked_from":"%'])
    # A fork has copies of earlier forkings, so its own is the last.
    parents = {run_id: RunResumed.model_validate_json(body).forked_from for run_id, body in rows}
    children = defaultdict(list)
    for run_id, parent in parents.items():
        children[parent].append(run_id)
    waiting = [original.id]
    while waiting:
        for run_id in children.pop(waiting.pop(), []):
            waiting.append(run_id)
            yield StoredRun(original.database, run_id)
