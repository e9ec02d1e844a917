"""The files that a user names for our output. A sandboxed command may have put a link there."""

import errno
import hashlib
import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from graph_nerve.machine.home import data_folder
from graph_nerve.machine.paths import expand_user, open_without_links
from graph_nerve.machine.writer import lock_file, write_whole

_DESCRIPTOR = re.compile(r"/dev/(stdout|stderr|fd/\d+)|/proc/self/fd/\d+")
_MAX_LINKS = 40
_IN_MEMORY = 1 << 22


def distrust_new_links(folders: Iterable[Path]) -> None:
    """Notes that from now on a link in these folders may be a sandboxed command's."""
    data_folder("sandboxed")
    for folder in folders:
        with suppress(FileExistsError):  # The first time is the one that counts.
            _mark_of(folder).touch(exist_ok=False)


def resolve_output(name: str | Path) -> Path:
    """Follows the user's own links in `name`. Call it before the run, and keep the result."""
    path = expand_user(name).absolute()
    for _ in range(_MAX_LINKS):
        link = _first_link(path)
        if not link or _DESCRIPTOR.fullmatch(str(path)):
            return Path(os.path.normpath(path))
        if _may_be_planted(Path(os.path.normpath(link))):
            cause = f"a sandboxed command could have made the link {link}"
            raise OSError(errno.ELOOP, f"{cause}: remove it, or name its target")
        path = link.parent / link.readlink() / path.relative_to(link)
    raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))


@contextmanager
def open_output(path: Path) -> Iterator[IO[bytes]]:
    """Yields a seekable file to fill. If the block ends well, that replaces the resolved `path`."""
    with tempfile.SpooledTemporaryFile(_IN_MEMORY) as draft:
        yield draft
        if stream := _open_stream(path):
            with stream:
                draft.seek(0)
                shutil.copyfileobj(draft, stream)
        else:
            write_whole(path, draft)


def append_output(path: Path, data: bytes) -> None:
    if stream := _open_stream(path):
        with stream:
            stream.write(data)
    else:
        with lock_file(path) as file:
            file.append(data, flush=False)


def _open_stream(path: Path) -> IO[bytes] | None:
    """Opens a descriptor of ours, a pipe or a device. Those can only be written to."""
    if _DESCRIPTOR.fullmatch(str(path)):
        return path.open("ab")
    if path.is_symlink() or not (path.is_fifo() or path.is_char_device()):
        return None
    file = open_without_links(path, os.O_WRONLY)
    os.set_blocking(file, True)
    return os.fdopen(file, "wb")


def _first_link(path: Path) -> Path | None:
    for place in (*reversed(path.parents), path):
        if place.is_symlink():
            return place
    return None


def _may_be_planted(link: Path) -> bool:
    """Checks whether a link was made after a sandbox could first write to a folder above it."""
    made = link.lstat().st_ctime_ns
    marks = filter(Path.exists, map(_mark_of, link.parents))
    return any(mark.stat().st_mtime_ns <= made for mark in marks)


def _mark_of(folder: Path) -> Path:
    return data_folder() / "sandboxed" / hashlib.sha256(os.fsencode(folder)).hexdigest()[:20]
