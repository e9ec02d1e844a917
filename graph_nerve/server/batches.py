"""What the page lets a caller do with batches. Every method reads the store, and blocks."""

import json
import shutil
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

from graph_nerve.core.errors import GraphNerveError, UsageError
from graph_nerve.runs.batch.batch import Batch
from graph_nerve.runs.batch.job import Job
from graph_nerve.runs.batch.plan import Plan
from graph_nerve.runs.batch.redo import Redo, begin_round
from graph_nerve.runs.execution.reopening import Stale, require_keys
from graph_nerve.runs.options import Options
from graph_nerve.server.batch_feeder import Feeder
from graph_nerve.server.callers import Caller
from graph_nerve.server.messages import UnknownRun
from graph_nerve.server.served import ServedTasklet, TaskRequest
from graph_nerve.server.submissions import Submissions, Uploaded
from graph_nerve.server.uploads import UploadedSource
from graph_nerve.store.batches import ID_PREFIX, StoredBatch, uploads_folder
from graph_nerve.store.runs import Store, open_store
from graph_nerve.store.tokens import digest_of


class Batches:
    """One server's batches, as each caller may see, upload, redo and stop them."""

    def __init__(self, submissions: Submissions) -> None:
        self._runs, self._service = submissions, submissions.service
        self._feeder = Feeder(submissions)

    @contextmanager
    def open(self, caller: Caller, batch_id: str) -> Iterator[Batch]:
        """Yields the batch with this whole id. Another caller's is refused as unknown."""
        with open_store(self._service.options.store) as store:
            stored = StoredBatch(store.database, batch_id)
            if stored not in self._runs.select(caller).find_batches(store.database):
                raise UnknownRun(f"there is no batch '{batch_id[:100]}' that {caller.name} may see")
            yield Batch.open(stored)

    def upload(
        self, served: ServedTasklet, task: TaskRequest, files: Uploaded, key: str, *, is_sheet: bool
    ) -> str:
        """Stores a batch. Its id comes from `key`, so a double click starts only one."""
        if not files:
            raise UsageError("no file came with the form: choose the files again")
        if is_sheet and len(files) > 1:
            raise UsageError("the rows come from one sheet: choose only that file")
        request = [self._runs.site.name, task.caller.name, key, served.name, task.prompt]
        request += [json.dumps(task.inputs), str(is_sheet)]
        request += [digest_of(f"{name} {data.hex()}") for name, data in files]
        batch_id = ID_PREFIX + digest_of(json.dumps(request))[:20]
        folder = uploads_folder(batch_id)
        with open_store(self._service.options.store) as store, store.database.hold(f"{batch_id}+"):
            stored = StoredBatch(store.database, batch_id)
            if stored.exists() and stored.upload():
                return batch_id
            self._feeder.check_room()
            try:
                path = _save_files(folder / "documents", files, is_sheet=is_sheet)
                self._plan(store, batch_id, served, task, path)
            except (GraphNerveError, OSError) as error:
                shutil.rmtree(folder, ignore_errors=True)
                cause = getattr(error, "strerror", None) or str(error)
                raise UsageError(without_folder(cause, batch_id)) from None
        self._feeder.take(batch_id)
        return batch_id

    def _plan(
        self, store: Store, batch_id: str, served: ServedTasklet, task: TaskRequest, path: Path
    ) -> None:
        schemas = {name: declared.json_schema for name, declared in served.inputs.items()}
        source = UploadedSource(path, inputs=schemas, typed=task.inputs)
        options = replace(self._service.options, models=None, store=None)
        with closing(Plan(served.tasklet, source, task.prompt, options)) as plan:
            if not self._service.queue:  # Workers have keys of their own.
                require_keys(plan.job.recipe.read_config())
            plan.id = batch_id
            with plan.save(store) as batch:
                notes = batch.mask(plan.warnings)
                batch.stored.mark_uploaded(self._runs.site.name, task.caller.name, notes)

    def go_on(self, caller: Caller, batch_id: str, redo: Redo | None, seen_round: str) -> None:
        """Redoes some rows, or else begins those that are left."""
        with self.open(caller, batch_id) as found, found.hold():
            batch = Batch.open(found.stored)  # It may have changed before we held it.
            recipe, upload = batch.recipe, batch.stored.upload()
            if str(recipe.round) != seen_round:
                raise Stale("those rows have been redone already")
            self._feeder.check_room()
            if upload:
                if upload.server != self._runs.site.name:
                    raise UsageError(f"it was uploaded to the server '{upload.server}': go there")
                self._feeder.find_served(batch)
            else:  # It raises for a missing secret or a changed file, before a round begins.
                Job.restore(recipe, Options(variables=self._service.options.variables))
                if not recipe.queue:
                    require_keys(recipe.read_config())
            recipe.only_redo, recipe.used_up = False, None
            if redo:
                recipe.redo = None  # Each press is a round of its own.
                begin_round(batch, redo)
                batch.cancel_replaced()
            batch.save()
            batch.stored.set_cancelled(False)
            batch.stored.set_due(bool(upload))
        self._feeder.take(batch_id)


def _save_files(folder: Path, files: Uploaded, *, is_sheet: bool) -> Path:
    """Returns what the rows are read from."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, data in files:
        (folder / name).write_bytes(data)
    return folder / files[0][0] if is_sheet else folder


def without_folder(text: str, batch_id: str) -> str:
    """Names uploaded files as their sender knows them."""
    return text.replace(f"{uploads_folder(batch_id)}/documents/", "")
