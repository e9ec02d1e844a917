"""Starting a program in a process group that can't outlive us."""

import errno
import os
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from graph_nerve.models.keys import withheld

GRACE_SECONDS = 1


def environment(added: Mapping[str, str]) -> dict[str, str]:
    return {name: os.environ[name] for name in os.environ.keys() - withheld()} | dict(added)


@contextmanager
def supervised(
    words: Sequence[str], folder: Path, env: Mapping[str, str], **pipes: Any
) -> Iterator[subprocess.Popen[bytes]]:
    """A program whose group is ended if it still runs when the block is left, or when we die."""
    env = environment(env)
    _require_program(words[0], folder, env)
    with (
        watchdog() as group_file,
        subprocess.Popen(
            watched(words, group_file),
            cwd=folder,
            env=env,
            stdout=subprocess.PIPE,
            start_new_session=True,
            **pipes,
        ) as process,
    ):
        try:
            yield process
        finally:
            if process.poll() is None:
                _end_group(process)


def watched(words: Sequence[str], group_file: Path) -> list[str]:
    """The child names itself to the watchdog, so there is no moment when it runs unwatched.

    The words are only passed on. A `preexec_fn` would need a full fork: 25 ms more.
    """
    return ["/bin/sh", "-c", 'echo $$ >"$1"; shift; exec "$@"', "sh", str(group_file), *words]


def _require_program(name: str, folder: Path, env: Mapping[str, str]) -> None:
    """Checked here, as the exit code of a failed `exec` could be the program's own."""
    places = [folder] if "/" in name else [folder / place for place in os.get_exec_path(env)]
    if not any(shutil.which(place.absolute() / name) for place in places):
        code = errno.EACCES if "/" in name and (folder / name).exists() else errno.ENOENT
        raise OSError(code, os.strerror(code), name)


def _end_group(process: subprocess.Popen[bytes]) -> None:
    try:
        with suppress(ProcessLookupError, PermissionError, subprocess.TimeoutExpired):
            os.killpg(process.pid, signal.SIGTERM)
            process.wait(GRACE_SECONDS)
    finally:
        kill_group(process.pid)


def kill_group(group: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(group, signal.SIGKILL)


@contextmanager
def watchdog() -> Iterator[Path]:
    """Ends the group whose id is written to this file, if we die without a chance to."""
    script = 'read -r done || { read -r group <"$0"; kill -s KILL -- "-$group"; rm -f "$0"; }'
    with tempfile.NamedTemporaryFile(prefix="graph-nerve-") as file:
        dog = subprocess.Popen(
            ["/bin/sh", "-c", script, file.name],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env={},
            start_new_session=True,
        )
        try:
            yield Path(file.name)
        finally:
            dog.communicate(b"\n")
