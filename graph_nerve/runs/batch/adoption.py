"""Taking the runs of a batch from before `009_batches` into a stored batch.

Such runs are tied together only by how their ids begin, and the rest of an id is a digest that
can't be made again. So they are matched with rows by their stored configuration.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from graph_nerve.context.config import RunConfig
from graph_nerve.core.errors import UsageError
from graph_nerve.core.settings import DEFAULT_MODELS, UNCHOSEN
from graph_nerve.machine.paths import expand_user
from graph_nerve.runs.batch import identity
from graph_nerve.runs.batch.batch import Batch
from graph_nerve.runs.batch.job import Job
from graph_nerve.runs.batch.row import Row
from graph_nerve.runs.execution.attach import read_attachments
from graph_nerve.spec.workflow import Workflow
from graph_nerve.store.batches import find_loose_runs
from graph_nerve.store.database import DamagedRun
from graph_nerve.store.stored_run import StoredRun


def adopt_old_runs(batch: Batch, job: Job) -> int:
    """Gives each row that has no run an old one that did its work. Returns how many got one."""
    waiting = _find_old_runs(batch, job)
    if not waiting:
        return 0
    count = 0
    for row in batch.rows():
        if row.round or not row.can_run:
            continue
        names = [*job.recipe.attached, *row.files]
        candidates = waiting.get(_describe(job.config_of(row), names), [])
        stored = next((run for run in candidates if _had_files(run, job, row)), None)
        if stored:
            candidates.remove(stored)
            row.run_id = stored.id
            count += batch.stored.adopt(row.attempt(batch.recipe.round), row.to_record())
    return count


def count_outdated_runs(batch: Batch, job: Job) -> int:
    """Counts the old runs that no row can take up, as the tasklet has changed since."""
    count = sum(not is_current for _, _, is_current in _list_old_runs(batch, job))
    if count and any(row.can_run and not row.begun for row in batch.rows_in_limit()):
        return count
    return 0


def _list_old_runs(batch: Batch, job: Job) -> Iterator[tuple[StoredRun, RunConfig, bool]]:
    """Yields the old runs of this command, each with whether it had today's tasklet."""
    name, ours = batch.recipe.name, batch.recipe.read_config()
    has_prompt = bool(batch.recipe.prompt)
    tasklet = identity.describe_tasklet(job.tasklet, has_prompt=has_prompt)
    for stored in find_loose_runs(batch.stored.database, f"{name}-", job.tasklet.name):
        with suppress(DamagedRun):
            config = stored.config()
            ending = r"([0-9a-f]{12}-)?\d+" if config.queue else "[0-9a-f]{12}"
            is_row = re.fullmatch(ending, stored.id.removeprefix(f"{name}-"))
            if is_row and _is_same_place_and_model(config, ours):
                theirs = identity.describe_tasklet(config.tasklet, has_prompt=has_prompt)
                yield stored, config, theirs == tasklet and not _has_moved(config, ours)


def _find_old_runs(batch: Batch, job: Job) -> dict[str, list[StoredRun]]:
    """Returns the old runs of this task by `_describe`, the complete ones first."""
    found: dict[str, list[StoredRun]] = defaultdict(list)
    for stored, config, is_current in _list_old_runs(batch, job):
        if is_current:
            names = [attachment.name for attachment in config.attachments]
            found[_describe(config, names)].append(stored)
    for runs in found.values():
        if len(runs) > 1:
            runs.sort(key=lambda stored: stored.summary().status != "complete")
    return found


def _is_same_place_and_model(old: RunConfig, new: RunConfig) -> bool:
    generators = {new.generator}
    if new.generator == UNCHOSEN:  # A run stores the model that was chosen for it.
        generators.update(DEFAULT_MODELS)
    if old.generator not in generators or old.judge != new.judge:
        return False
    if old.queue:  # Its paths are those of its bundle.
        return True
    return old.working_folder == new.working_folder


def _has_moved(old: RunConfig, new: RunConfig) -> bool:
    """Whether the actions would run the scripts of another folder."""
    is_elsewhere = not old.queue and old.tasklet.folder != new.tasklet.folder
    return is_elsewhere and identity.has_actions(new.tasklet)


def _describe(config: RunConfig, attached: list[str]) -> str:
    prompt, tasklet = config.prompt, config.tasklet
    if isinstance(tasklet, Workflow) and prompt == (tasklet.description.strip() or tasklet.name):
        prompt = ""  # It is only a title.
    return identity.digest_of(prompt, identity.list_variables(config), attached)


def _had_files(stored: StoredRun, job: Job, row: Row) -> bool:
    """A file is the same if it is older than the run, or if it still reads as it did."""
    paths = [Path(expand_user(name)) for name in (*job.recipe.attached, *row.files)]
    with suppress(OSError, UsageError):
        if all(path.stat().st_ctime <= stored.created() for path in paths):
            return True
        config = stored.config()
        attached = [*job.options.attach, *job.files.read(row)]
        return [*read_attachments(attached, config.mask({}))] == config.attachments
    return False
