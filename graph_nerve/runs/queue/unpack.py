"""Unpacking a submitted run's files into its own folder on this machine."""

import io
import shutil
import tarfile
import tempfile
from pathlib import Path

from graph_nerve.context.config import RunConfig
from graph_nerve.machine.home import copies_folder
from graph_nerve.models.generators import make_absolute
from graph_nerve.runs.queue.bundle import relocate
from graph_nerve.spec.references import machine_variables
from graph_nerve.store.stored_run import StoredRun


def unpack(config: RunConfig, stored: StoredRun) -> RunConfig:
    """Unpacks the run's files unless they are here, and returns `config` with paths to them."""
    if not config.bundle:
        return config
    copy = _copy_of(config, stored)
    if not copy.exists():
        scratch = Path(tempfile.mkdtemp(prefix=".", dir=copy.parent))
        with tarfile.open(fileobj=io.BytesIO(stored.bundle(config.bundle))) as archive:
            archive.extractall(scratch, filter="data")
        scratch.rename(copy)
    config = relocate(config, copy.joinpath, lambda text: text and make_absolute(text, copy))
    theirs = config.variables.keys() - config.user_set
    ours = {n: v for n, v in machine_variables(config.working_folder).items() if n in theirs}
    return config.model_copy(update={"variables": config.variables | ours})


def remove_unchanged_copy(config: RunConfig, stored: StoredRun) -> Path | None:
    """Removes the run's copy. If the run changed it, keeps it and returns its working folder."""
    copy = _copy_of(config, stored)
    files = (p for p in copy.rglob("*") if "__pycache__" not in p.parts and not p.is_dir())
    if not copy.exists():
        return None
    with tarfile.open(fileobj=io.BytesIO(stored.bundle(config.bundle or ""))) as archive:
        sent = {copy / one.name: (one.size, int(one.mtime)) for one in archive if not one.isdir()}
    if sent != {path: (path.lstat().st_size, int(path.lstat().st_mtime)) for path in files}:
        return copy / config.working_folder
    shutil.rmtree(copy, ignore_errors=True)
    return None


def _copy_of(config: RunConfig, stored: StoredRun) -> Path:
    """Returns the copy's folder. Its name has the time, since a removed run's id can be reused."""
    return copies_folder() / f"{stored.id}@{config.submitted:.0f}"
