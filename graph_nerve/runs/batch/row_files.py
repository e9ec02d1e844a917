"""The files that rows attach. Their names are untrusted, so they are read inside the fence."""

import hashlib
import os
from pathlib import Path

from graph_nerve.actions.files.access import access_path, open_file, read_whole
from graph_nerve.actions.workspace import Workspace
from graph_nerve.core.errors import UsageError
from graph_nerve.core.outcome import Refusal
from graph_nerve.machine.home import data_folder
from graph_nerve.machine.paths import is_inside, real_path
from graph_nerve.runs.batch.row import Row
from graph_nerve.runs.execution.attach import Attachable
from graph_nerve.runs.options import Options, unstored_context
from graph_nerve.spec.references import fill, fill_paths, fillable, find_references, look_up
from graph_nerve.spec.workflow import Runnable


class RowFiles:
    """Finds and reads the attachments of each row."""

    def __init__(self, tasklet: Runnable, options: Options, source: Path) -> None:
        if "-" in options.attach:
            raise UsageError("with --each, an attachment must be a file: save the input first")
        self._templates = [
            path for path in options.attach if isinstance(path, str) and _varies(path)
        ]
        self.shared = [path for path in options.attach if path not in self._templates]
        """What the operator attaches to every row."""
        self.names = {used.name for text in self._templates for used in find_references(text)}
        self._defined = options.variables
        if not (self._templates or source.is_dir()):
            return
        run, folder = unstored_context(tasklet, options), tasklet.folder
        named = run.named_paths(getattr(tasklet, "allow_paths", ()), folder)
        named += [source.absolute()] if source.is_dir() else []
        own = [folder]
        if data_folder("uploads") in source.parents:  # The rest of the data folder stays closed.
            own.append(source)
        self._fence = Workspace(Path(options.working_folder).absolute(), tuple(own), named=named)
        hide = [*fillable(tasklet.sandbox.hide if tasklet.sandbox else (), run.variables)]
        bases = folder, self._fence.folder
        self._hidden = [
            real_path(path) for base in bases for path in fill_paths(hide, base, run.variables)
        ]

    def find(self, row: Row) -> dict[str, str]:
        """Returns the path and the digest of each of the row's files."""
        values, names = {**self._defined, **row.variables}, [*row.files]
        for template in self._templates:
            blank = [
                default
                for name, default in find_references(template)
                if name in row.blank and not (default or look_up(name, values))
            ]
            if None in blank:
                raise UsageError(f"it names no file for {template}: to allow that, add ||")
            if not blank and (name := fill(template, values)):
                names.append(name)
        return {name: hashlib.sha256(self._read(name)).hexdigest() for name in names}

    def read(self, row: Row) -> list[Attachable]:
        contents = {name: self._read(name) for name in row.files}
        for name, data in contents.items():
            if hashlib.sha256(data).hexdigest() != row.files[name]:
                raise UsageError(f"{name} has changed since the batch began: run the batch again")
        return [*contents.items()]

    def _read(self, name: str) -> bytes:
        try:
            with access_path(name, self._fence) as path:
                if self._fence.is_unnamed_credential(name):
                    raise Refusal(f"{name} may hold credentials.")
                if is_inside(path, self._hidden):
                    raise Refusal(f"{name} is hidden by the sandbox.")
                with open_file(path) as file:
                    return read_whole(file, name)
        except Refusal as refusal:
            raise UsageError(f"can't attach a file: {refusal}") from None


def _varies(name: str) -> bool:
    return any(find_references(name)) and not os.path.exists(name)  # noqa: PTH110
