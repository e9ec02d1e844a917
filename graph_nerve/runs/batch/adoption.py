"""Taking the runs of a batch from before `009_batches` into a stored batch.

Such runs are tied together only by how their ids begin, and the rest of an id is a digest that
can't be made again. So they are matched with rows by their stored configuration.
"""

import re
from collections import defaultdict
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


def _find_old_runs(batch: Batch, job: Job) -> dict[str, list[StoredRun]]:
    """Returns the old runs of this task by `_describe`, the complete ones first."""
    name, ours = batch.recipe.name, batch.recipe.read_config()
    has_prompt = bool(batch.recipe.prompt)
    tasklet = identity.describe_tasklet(job.tasklet, has_prompt=has_prompt)
    found: dict[str, list[StoredRun]] = defaultdict(list)
    for stored in find_loose_runs(batch.stored.database, f"{name}-", job.tasklet.name):
        with suppress(DamagedRun):
            config = stored.config()
            ending = r"([0-9a-f]{12}-)?\d+" if config.queue else "[0-9a-f]{12}"
            if (
                re.fullmatch(ending, stored.id.removeprefix(f"{name}-"))
                and _is_same_place_and_model(config, ours)
                and identity.describe_tasklet(config.tasklet, has_prompt=has_prompt) == tasklet
            ):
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
    is_same_tasklet = old.tasklet.folder == new.tasklet.folder
    if identity.has_actions(new.tasklet) and not is_same_tasklet:
        return False
    return old.working_folder == new.working_folder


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
