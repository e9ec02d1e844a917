"""Starting a program in a process group that can't outlive us."""

import errno
import os
import secrets
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from graph_nerve.models.keys import withheld_variables
from graph_nerve.tools.bubblewrap import wrap_command
from graph_nerve.tools.sandbox import Sandbox

GRACE_SECONDS = 1


@contextmanager
def supervise(
    words: Sequence[str],
    folder: Path,
    env: Mapping[str, str],
    sandbox: Sandbox | None,
    **pipes: Any,
) -> Iterator[subprocess.Popen[bytes]]:
    """A program whose group is ended if it still runs when the block is left, or when we die.

    In a sandbox, what it left running in the background is ended too.
    """
    _require_program(words[0], folder, {**os.environ, **env})
    with watchdog(spare=not sandbox) as pipe:
        words, env = launch_command(words, folder, env, sandbox, pipe)
        with subprocess.Popen(
            words,
            cwd=folder,
            env=env,
            stdout=subprocess.PIPE,
            start_new_session=True,
            **pipes,
        ) as process:
            try:
                yield process
            finally:
                if process.poll() is None:
                    _end_group(process)


def launch_command(
    words: Sequence[str],
    folder: Path,
    added: Mapping[str, str],
    sandbox: Sandbox | None,
    pipe: Path,
) -> tuple[list[str], dict[str, str]]:
    """The words and the environment to start a program with. Every program of a run gets them here.

    The child names itself to the watchdog, and doesn't run if it can't. The words are only passed
    on. A `preexec_fn` would need a full fork: 25 ms more.
    """
    inherited = {name: os.environ[name] for name in os.environ.keys() - withheld_variables()}
    env = inherited | dict(added)
    if sandbox:
        words, env = wrap_command(sandbox, words, folder, inherited, added)
    script = '[ -p "$1" ] && echo $$ >"$1" || exit 126; shift; exec "$@"'
    return ["/bin/sh", "-c", script, "sh", str(pipe), *words], env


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
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)


@contextmanager
def watchdog(*, spare: bool = False) -> Iterator[Path]:
    """Ends the group whose id is written to this pipe, when the block is left or when we die.

    With `spare`, only when we die. Unlike a file, a pipe needs no space on the disk.
    """
    script = (
        'read -r group && [ "$group" != done ] && ! read -r done && kill -s KILL -- "-$group"; '
        '[ ! -p "$0" ] || rm -f "$0"'
    )
    pipe = Path(tempfile.gettempdir(), f"graph-nerve-{secrets.token_hex(8)}")
    os.mkfifo(pipe, 0o600)
    with ExitStack() as stack:
        stack.callback(pipe.unlink, missing_ok=True)
        ours = stack.enter_context(pipe.open("r+b", buffering=0))
        with pipe.open("rb") as theirs:
            dog = subprocess.Popen(
                ["/bin/sh", "-c", script, pipe],
                stdin=theirs,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env={},
                start_new_session=True,
            )
        try:
            yield pipe
        finally:
            pipe.unlink(missing_ok=True)
            ours.write(b"done\n" if spare else b"")
            ours.close()
            dog.wait()
