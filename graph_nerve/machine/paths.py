"""Paths as people write them."""

import errno
import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path


def expand_user(name: str | Path) -> Path:
    """Expands `~`. An unknown `~user` stays as it is, where `Path.expanduser` would raise."""
    return Path(os.path.expanduser(name))  # noqa: PTH111


def real_path(folder: Path, name: str = "") -> Path:
    once = os.path.realpath(folder / expand_user(name))  # Path.resolve raises on a loop of links.
    return Path(os.path.realpath(once))  # After a loop, the first pass leaves links unfollowed.


def name_for_folder(name: str, folder: Path) -> str:
    """Returns `NAME:/real/path`, which differs for any two folders, and can be stored."""
    return f"{name}:{os.fsencode(real_path(folder)).decode(errors='backslashreplace')}"


def is_inside(path: Path, roots: Iterable[Path]) -> bool:
    return any(map(path.is_relative_to, roots))


@contextmanager
def open_folder(path: Path, *, make: bool = False) -> Iterator[int]:
    """Opens a real path without following links, as one may have appeared since it was checked."""
    flags = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY | os.O_NOFOLLOW
    with ExitStack() as stack:
        folder = os.open(path.anchor, flags)
        stack.callback(os.close, folder)
        for name in path.parts[1:]:
            if make:
                with suppress(FileExistsError):
                    os.mkdir(name, dir_fd=folder)
            folder = os.open(name, flags, dir_fd=folder)
            stack.callback(os.close, folder)
        yield folder


def open_without_links(path: str | Path, flags: int) -> int:
    with open_folder(Path(path).parent) as folder:
        return os.open(Path(path).name or ".", flags | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)


def read_start(path: Path, size: int) -> bytes:
    """Reads at most `size` bytes, so a device can't fill memory. A pipe with no writer raises."""
    with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file:
        os.set_blocking(file.fileno(), True)
        data = file.read(size)
    if not data and path.is_fifo():
        raise OSError(errno.ENXIO, "it is a pipe that nothing writes to")
    return data


def suggest_env_file() -> str:
    """Returns a hint for an error about a missing key, if the current folder has a `.env`."""
    if os.path.isfile(".env"):  # noqa: PTH113
        return "; if it is in the .env here, pass --env-file .env"
    return ""
