"""A submitted run's files: packed into the store, and unpacked into a folder on a worker."""

import hashlib
import io
import os
import re
import shutil
import tarfile
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from graph_nerve.context.config import RunConfig
from graph_nerve.core.errors import UsageError
from graph_nerve.core.secrets import Mask
from graph_nerve.machine.home import copies_folder, data_folder
from graph_nerve.models.generators import make_absolute
from graph_nerve.spec.references import machine_variables
from graph_nerve.spec.remote import find_snapshot_name
from graph_nerve.spec.workflow import parts_of
from graph_nerve.store.stored_run import StoredRun

MAX_BYTES = 20_000_000
MAX_FILES = 2000
_REPLAY = "replay://"
_PRIVATE_KEY = re.compile(r"^-----BEGIN [A-Z ]*PRIVATE KEY", re.MULTILINE)
_CACHES = ("__pycache__", "node_modules")


class Bundle:
    """The folders of a tasklet and of all that it calls or imports, and any replay script."""

    def __init__(self, config: RunConfig, mask: Mask) -> None:
        scripts = filter(None, map(_script_of, (config.generator, config.judge)))
        folders = (part.folder for part in parts_of(config.tasklet))
        skills = (  # Any other path to a skill means the worker's own.
            part.folder / name
            for part in parts_of(config.tasklet)
            for name in getattr(part, "skills", ())
            if not re.match(r"[/~]|.*\$", name)
        )
        self._roots = {path.resolve() for path in (*folders, *scripts, *skills)}
        self._base = Path(os.path.commonpath(self._roots))
        self._folder = config.tasklet.folder
        self._files = 0
        self._left_out: set[str] = set()
        self._data_folder = data_folder().resolve()
        if Path.home().resolve() in self._roots:
            raise UsageError(
                "your whole home folder would be sent: give the tasklet one of its own"
            )
        try:
            self.data = self._pack(mask)
        except OSError as error:
            raise UsageError(f"can't send {error.filename}: {error.strerror}") from None
        self.digest = hashlib.sha256(self.data).hexdigest()

    def __str__(self) -> str:
        noun = "file" if self._files == 1 else "files"
        size = f"{self._files:,} {noun}, {len(self.data) // 1000:,} kB"
        left_out = f", without {', '.join(sorted(self._left_out))}" if self._left_out else ""
        return f"sending the folder {self._folder} ({size}){left_out}"

    def make_portable(self, config: RunConfig) -> RunConfig:
        """Returns `config` with its paths relative to the bundle."""

        def inside(path: Path) -> Path:
            return path.resolve().relative_to(self._base)

        def generator(text: str | None) -> str | None:
            script = _script_of(text)
            return f"{_REPLAY}{inside(script)}" if script else text

        sent = {"bundle": self.digest, "submitted_from": config.working_folder.resolve()}
        snapshots = sorted({name for name in map(find_snapshot_name, self._roots) if name})
        portable = relocate(config, inside, generator)
        return portable.model_copy(update=sent | {"snapshots": snapshots})

    def _pack(self, mask: Mask) -> bytes:
        paths = []
        room = MAX_BYTES
        outermost = (root for root in self._roots if self._roots.isdisjoint(root.parents))
        for path in (path for root in sorted(outermost) for path in self._walk(root)):
            paths.append(path)
            if path.is_file():
                room -= path.stat().st_size
            if room < 0 or len(paths) > MAX_FILES:
                raise UsageError(
                    f"the tasklet's folder passes the limit of 20 MB and {MAX_FILES:,} files at "
                    f"{path}: give the tasklet a folder of its own, without large data"
                )
        packed = io.BytesIO()
        with tarfile.open(fileobj=packed, mode="w", dereference=True) as archive:
            for path in paths:
                text = path.read_bytes().decode(errors="replace") if path.is_file() else ""
                if mask(text) != text or _PRIVATE_KEY.search(text):
                    raise UsageError(f"{path} holds a secret, which must not be stored: move it")
                archive.add(path, path.relative_to(self._base), recursive=False)
                if path.is_file():
                    self._files += 1
        return packed.getvalue()

    def _walk(self, path: Path) -> Iterator[Path]:
        path.stat()  # Raises for a link that leads nowhere.
        if not any(path.resolve().is_relative_to(root) for root in self._roots):
            raise UsageError(f"{path} is a link out of the tasklet's folder: copy the file in")
        if path.is_file():
            yield path
        if not path.is_dir():
            return
        yield path
        for child in sorted(path.iterdir()):
            is_data_folder = (
                child.resolve() == self._data_folder
            )  # It holds logins, and other runs.
            if is_data_folder or child.name.startswith(".") or (child / "pyvenv.cfg").exists():
                self._left_out.add(child.name)
            elif child.name not in _CACHES:
                yield from self._walk(child)


def _script_of(generator: str | None) -> Path | None:
    if generator and generator.startswith(_REPLAY):
        return Path(generator.removeprefix(_REPLAY))
    return None


def relocate(
    config: RunConfig, move: Callable[[Path], Path], generator: Callable[[str | None], str | None]
) -> RunConfig:
    def relocate_part(definition: Any) -> Any:
        children = {name: relocate_part(child) for name, child in definition.children.items()}
        update = {"folder": move(definition.folder), "children": children}
        if packages := getattr(definition, "packages", ()):
            update["packages"] = tuple(map(relocate_part, packages))
        return definition.model_copy(update=update)

    tasklet = relocate_part(config.tasklet)
    models = {"generator": generator(config.generator), "judge": generator(config.judge)}
    return config.model_copy(update={"tasklet": tasklet, "working_folder": tasklet.folder} | models)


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
    variables = dict(config.variables)
    for name, value in machine_variables(config.working_folder).items():
        if name in variables and name not in config.user_set:  # It described the submitter.
            variables[name] = value
    return config.model_copy(update={"variables": variables})


def remove_unchanged_copy(config: RunConfig, stored: StoredRun) -> Path | None:
    """Removes the run's copy. If the run changed it, keeps it and returns its working folder."""
    copy = _copy_of(config, stored)
    files = (
        path for path in copy.rglob("*") if "__pycache__" not in path.parts and not path.is_dir()
    )
    if not copy.exists():
        return None
    with tarfile.open(fileobj=io.BytesIO(stored.bundle(config.bundle or ""))) as archive:
        sent = {
            copy / member.name: (member.size, int(member.mtime))
            for member in archive
            if not member.isdir()
        }
    if sent != {path: (path.lstat().st_size, int(path.lstat().st_mtime)) for path in files}:
        return copy / config.working_folder
    shutil.rmtree(copy, ignore_errors=True)
    return None


def _copy_of(config: RunConfig, stored: StoredRun) -> Path:
    """Returns the copy's folder. Its name has the time, since a removed run's id can be reused."""
    return copies_folder() / f"{stored.id}@{config.submitted:.0f}"
