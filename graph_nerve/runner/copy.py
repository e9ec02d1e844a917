"""A submitted run's own copy of its tasklet's files, on the machine where it goes on."""

import io
import shutil
import tarfile
import tempfile
from pathlib import Path

from graph_nerve.core.home import copies_folder
from graph_nerve.models.providers import anchored
from graph_nerve.runner.bundle import relocated
from graph_nerve.spec.variables import of_this_machine
from graph_nerve.store.recipe import Recipe
from graph_nerve.store.stored_run import StoredRun


def unpacked(recipe: Recipe, stored: StoredRun) -> Recipe:
    """`recipe` with the paths of the run's own copy on this machine, which is made if need be."""
    if not recipe.bundle:
        return recipe
    copy = _copy_of(recipe, stored)
    if not copy.exists():
        partly = Path(tempfile.mkdtemp(prefix=".", dir=copy.parent))
        with tarfile.open(fileobj=io.BytesIO(stored.bundle(recipe.bundle))) as archive:
            archive.extractall(partly, filter="data")
        partly.rename(copy)
    recipe = relocated(recipe, copy.joinpath, lambda text: text and anchored(text, copy))
    theirs = recipe.variables.keys() - recipe.user_set
    ours = {n: v for n, v in of_this_machine(recipe.working_folder).items() if n in theirs}
    return recipe.model_copy(update={"variables": recipe.variables | ours})


def tidy(recipe: Recipe, stored: StoredRun) -> Path | None:
    """Removes the run's copy, unless the run wrote to it: then gives its working folder."""
    copy = _copy_of(recipe, stored)
    written = (p for p in copy.rglob("*") if "__pycache__" not in p.parts and not p.is_dir())
    if not copy.exists():
        return None
    with tarfile.open(fileobj=io.BytesIO(stored.bundle(recipe.bundle or ""))) as archive:
        sent = {copy / one.name: (one.size, int(one.mtime)) for one in archive if not one.isdir()}
    if sent != {path: (path.lstat().st_size, int(path.lstat().st_mtime)) for path in written}:
        return copy / recipe.working_folder
    shutil.rmtree(copy, ignore_errors=True)
    return None


def _copy_of(recipe: Recipe, stored: StoredRun) -> Path:
    """With the time in its name, as an id can be removed elsewhere and used again."""
    return copies_folder() / f"{stored.id}@{recipe.submitted:.0f}"
