"""The one way to write a file: under a lock, whole or not at all, and never through a link."""

import errno
import fcntl
import hashlib
import io
import os
import secrets
import shutil
import stat
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO

from graph_nerve.machine.paths import open_folder

LOCK_SECONDS = 30
_CHUNK = 1 << 20
# The folder is read-only, the file is a mount, or its owner or attributes can't be given away.
_CANT_SWAP = errno.EACCES, errno.EPERM, errno.EROFS, errno.EBUSY, errno.EINVAL, errno.ENOTSUP
_VOID_AFTER_A_WRITE = {"security.capability", "security.ima", "security.evm"}


class LockedFile:
    """A file, or the place for a new one, that none of our other writers can change meanwhile."""

    def __init__(self, folder: int, name: str, old: IO[bytes] | None) -> None:
        self.old = old
        """The file as it is, to read. None if there is none."""
        self._folder = folder
        self._name = name
        self.stamp = _stamp(os.fstat(old.fileno())) if old else None
        self._draft_prefix = f".graph-nerve-{hashlib.sha256(os.fsencode(name)).hexdigest()[:8]}"

    @property
    def has_hard_links(self) -> bool:
        """Whether it has another name, which may be anywhere, such as in a package cache."""
        return bool(self.old and os.fstat(self.old.fileno()).st_nlink > 1)

    def replace(self, content: bytes | IO[bytes]) -> None:
        """Renames a finished copy over the file. If that can't be done, writes in place."""
        source = io.BytesIO(content) if isinstance(content, bytes) else content
        if not self.old:
            self._swap(source)
        elif not self._try_swap(source):
            self._overwrite(self.old, source)

    def append(self, data: bytes, *, flush: bool = True) -> None:
        """Adds all of `data` or none of it. With `flush` it survives a power cut."""
        if not self.old:
            self.replace(data)
            return
        if self.has_hard_links and self._try_swap(self.old, io.BytesIO(data)):
            return
        file = self.old.fileno()
        fcntl.fcntl(file, fcntl.F_SETFL, os.O_APPEND)  # Another program may be appending too.
        size = os.fstat(file).st_size
        try:
            _write_all(file, data)
            if flush:
                os.fsync(file)
        except BaseException:
            os.ftruncate(file, size)
            raise

    def remove(self) -> None:
        self.require_unchanged()
        os.unlink(self._name, dir_fd=self._folder)

    def remove_drafts(self) -> None:
        """Removes the unfinished copies of this file that a killed process has left."""
        with suppress(OSError), _reopen(self._folder) as folder:
            for name in os.listdir(folder):  # noqa: PTH208
                if name.startswith(self._draft_prefix):
                    os.unlink(name, dir_fd=folder)

    def is_unchanged(self) -> bool:
        try:
            now = os.stat(self._name, dir_fd=self._folder, follow_symlinks=False)
        except FileNotFoundError:
            return self.stamp is None
        return _stamp(now) == self.stamp

    def require_unchanged(self) -> None:
        """An editor doesn't take our lock, so this is checked at the last moment."""
        if not self.is_unchanged():
            raise OSError(errno.ESTALE, "another program changed it just now")

    def _try_swap(self, *parts: IO[bytes]) -> bool:
        """Returns False if the file must be written in place. That is refused for hard links."""
        try:
            self._swap(*parts)
        except OSError as error:
            if error.errno not in _CANT_SWAP:
                raise
            if self.has_hard_links:
                cause = f"it can't be replaced ({error.strerror})"
                raise OSError(
                    errno.EMLINK, f"{cause}, and writing into it would change its other hard links"
                ) from None
            return False
        return True

    def _swap(self, *parts: IO[bytes]) -> None:
        """Writes the parts to a draft beside the file, and renames the draft over it."""
        folder = self._folder
        draft = f"{self._draft_prefix}{secrets.token_hex(4)}"
        opener = partial(os.open, mode=0o600 if self.old else 0o666, dir_fd=folder)
        try:
            with open(draft, "xb", opener=opener) as file:
                for part in parts:
                    part.seek(0)
                    shutil.copyfileobj(part, file)
                file.flush()
                if self.old:
                    _copy_metadata(self.old.fileno(), file.fileno())
                os.fsync(file.fileno())
            self.require_unchanged()
            os.replace(draft, self._name, src_dir_fd=folder, dst_dir_fd=folder)
        except BaseException:
            with suppress(OSError):
                os.unlink(draft, dir_fd=folder)
            raise
        with suppress(OSError), _reopen(folder) as readable:
            os.fsync(readable)

    def _overwrite(self, old: IO[bytes], source: IO[bytes]) -> None:
        """Writes in place. If that fails, the old bytes are put back."""
        file = old.fileno()
        old.seek(0)
        before = old.read()
        self.require_unchanged()
        old.seek(0)
        source.seek(0)
        try:
            while chunk := source.read(_CHUNK):
                _write_all(file, chunk)
            os.fsync(file)
        except BaseException:  # The old text still has its room on the disk.
            spoilt = old.tell()
            old.seek(0)
            old.truncate(len(before))
            _write_all(file, before[:spoilt])
            raise
        old.truncate()
        os.fsync(file)


@contextmanager
def lock_file(
    path: Path, *, make_folders: bool = False, check: Callable[[], object] = lambda: None
) -> Iterator[LockedFile]:
    """Locks the file at a path with no links in it. It calls `check` while it waits.

    The lock is on the file itself, so it holds across processes, stores and hard links.
    """
    deadline = time.monotonic() + LOCK_SECONDS
    last_stamp = None
    pause = 0.002
    with open_folder(path.parent, make=make_folders) as folder:
        while True:
            with ExitStack() as stack:
                old = _open_old(folder, path.name)
                if old:
                    is_locked = _try_lock(stack.enter_context(old).fileno())
                else:  # A file that doesn't exist yet is locked through its folder.
                    is_locked = True
                    with suppress(PermissionError):  # A folder may be writable but not readable.
                        is_locked = _try_lock(stack.enter_context(_reopen(folder)))
                file = LockedFile(folder, path.name, old)
                if is_locked and file.is_unchanged():  # The last writer may have replaced it.
                    yield file
                    return
            if file.stamp != last_stamp:  # Writers ahead of us are making progress, so wait anew.
                deadline = time.monotonic() + LOCK_SECONDS
                last_stamp = file.stamp
            if time.monotonic() > deadline:
                raise OSError(errno.EAGAIN, "another program keeps it locked")
            check()
            pause = min(pause * 2, 0.1)
            time.sleep(pause)


def write_whole(path: Path, content: bytes | IO[bytes]) -> None:
    with lock_file(path) as file:
        file.replace(content)


def _open_old(folder: int, name: str) -> IO[bytes] | None:
    try:  # Opening it to write refuses a read-only file, which a rename would not.
        file = os.open(name, os.O_RDWR | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
    except FileNotFoundError:
        return None
    except OSError as error:
        if error.errno == errno.ELOOP:
            error.strerror = "it has become a link"
        raise
    if not stat.S_ISREG(os.fstat(file).st_mode):
        os.close(file)
        raise OSError(errno.EINVAL, "it is a device or a pipe, not a file")
    return os.fdopen(file, "r+b", buffering=0)


@contextmanager
def _reopen(folder: int) -> Iterator[int]:
    """Opens a folder to lock, list or flush it, which `open_folder`'s descriptor can't do."""
    readable = os.open(".", os.O_RDONLY | os.O_DIRECTORY, dir_fd=folder)
    try:
        yield readable
    finally:
        os.close(readable)


def _try_lock(file: int) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:  # Any other error is from a file system that has no locks.
        return not isinstance(error, BlockingIOError)
    return True


def _stamp(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_ino, status.st_size, status.st_mtime_ns


def _write_all(file: int, data: bytes) -> None:
    while data:
        data = data[os.write(file, data) :]


def _copy_metadata(old: int, new: int) -> None:
    """Copies the owner, the extended attributes, which hold any ACL, and the mode."""
    status = os.fstat(old)
    os.fchown(new, status.st_uid, status.st_gid)
    wanted = _read_attributes(old)
    inherited = _read_attributes(new)
    for name in inherited.keys() - wanted.keys():
        os.removexattr(new, name)
    for name, value in wanted.items() - inherited.items():
        os.setxattr(new, name, value)
    os.fchmod(new, stat.S_IMODE(status.st_mode))


def _read_attributes(file: int) -> dict[str, bytes]:
    try:
        names = set(os.listxattr(file)) - _VOID_AFTER_A_WRITE
    except (AttributeError, OSError):  # Python has them only on Linux, and not on every disk.
        return {}
    return {name: os.getxattr(file, name) for name in names}
