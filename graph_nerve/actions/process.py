"""Running a program with a time limit and bounded memory, in a session that can't outlive us."""

import errno
import os
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from graph_nerve.actions.sandbox.bubblewrap import wrap_command
from graph_nerve.actions.sandbox.policy import Sandbox
from graph_nerve.core.events import DeltaSource
from graph_nerve.core.values import MAX_BYTES
from graph_nerve.machine import sessions
from graph_nerve.machine.pipes import GRACE_SECONDS, Capture, Pipes
from graph_nerve.machine.stop import StopSignal
from graph_nerve.models.keys import withheld_variables


@dataclass(frozen=True)
class ProcessResult:
    """What a program printed, and how it ended."""

    code: int | None
    """The exit code, or None if the program timed out."""
    stdout: str
    stderr: str


def run_program(
    words: Sequence[str],
    folder: Path,
    env: Mapping[str, str],
    timeout: float,
    stop: StopSignal,
    sandbox: Sandbox | None,
    withheld: Collection[str],
    *,
    stdin: bytes | None = None,
    keep: int = MAX_BYTES,
    on_output: Callable[[DeltaSource, str], None] | None = None,
) -> ProcessResult:
    """Runs a program, capturing its output. Raises `OSError` or `ValueError` if it can't start."""
    sources: list[DeltaSource] = ["stdout", "stderr"]
    captures = {
        source: Capture(keep, partial(on_output, source) if on_output else None)
        for source in sources
    }
    with ExitStack() as stack:
        pipes: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stderr": subprocess.PIPE}
        if stdin is not None:
            input_file = stack.enter_context(tempfile.TemporaryFile())
            input_file.write(stdin)
            input_file.seek(0)
            pipes["stdin"] = input_file
        process = stack.enter_context(supervise(words, folder, env, sandbox, withheld, **pipes))
        code = Pipes(process).read_to_exit(
            lambda source, chunk: captures[source].add(chunk), timeout, stop
        )
    return ProcessResult(code, captures["stdout"].text(), captures["stderr"].text())


@contextmanager
def supervise(
    words: Sequence[str],
    folder: Path,
    env: Mapping[str, str],
    sandbox: Sandbox | None,
    withheld: Collection[str],
    **pipes: Any,
) -> Iterator[subprocess.Popen[bytes]]:
    """Starts a program, and ends its session if it still runs when the block exits or we die.

    In a sandbox, what it left running in the background is ended too.
    """
    require_program(words[0], folder, {**os.environ, **env})
    with watchdog(spare=not sandbox, is_sandboxed=bool(sandbox)) as pipe:
        words, env = build_command(words, folder, env, sandbox, withheld, pipe)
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
            except BaseException:  # A stop also ends what a program that has exited left behind.
                _end_session(process)
                raise
            if process.poll() is None:
                _end_session(process)


def build_command(
    words: Sequence[str],
    folder: Path,
    added: Mapping[str, str],
    sandbox: Sandbox | None,
    withheld: Collection[str],
    pipe: Path,
) -> tuple[list[str], dict[str, str]]:
    """Returns the command line and the environment with which a run starts any program.

    A shell writes its pid to the watchdog's pipe, and exits if it can't. It then executes `words`
    without interpreting them. A `preexec_fn` would need a full fork, which takes 25 ms more.
    """
    hidden = {*withheld_variables(), *withheld}
    inherited = {name: os.environ[name] for name in os.environ.keys() - hidden}
    env = inherited | dict(added)
    if sandbox:
        words, env = wrap_command(sandbox, words, folder, inherited, added)
    script = '[ -p "$1" ] && echo $$ >"$1" || exit 126; shift; exec "$@"'
    return ["/bin/sh", "-c", script, "sh", str(pipe), *words], env


def require_program(name: str, folder: Path, env: Mapping[str, str]) -> None:
    """Raises `OSError` if `name` can't be run, since a failed `exec` looks like any exit code."""
    places = [folder] if "/" in name else [folder / place for place in os.get_exec_path(env)]
    if not any(shutil.which(place.absolute() / name) for place in places):
        code = errno.EACCES if "/" in name and (folder / name).exists() else errno.ENOENT
        raise OSError(code, os.strerror(code), name)


def _end_session(process: subprocess.Popen[bytes]) -> None:
    try:
        sessions.signal_session(process.pid, signal.SIGTERM)
        with suppress(subprocess.TimeoutExpired):
            process.wait(GRACE_SECONDS)
    finally:
        sessions.signal_session(process.pid, signal.SIGKILL)


@contextmanager
def watchdog(*, spare: bool = False, is_sandboxed: bool = False) -> Iterator[Path]:
    """Yields a pipe, and kills the session named in it when the block exits or we die.

    With `spare`, it kills the session only if we die. Unlike a file, a pipe needs no disk space.
    """
    # The script reads the session's id, and then waits for a second line. If the pipe closes
    # without one, it kills the session's first process group, and then the other groups.
    script = (
        'if read -r leader && [ "$leader" != done ] && ! read -r done; then '
        'kill -s KILL -- "-$leader"; "$@" "$leader"; fi; '
        '[ ! -p "$0" ] || rm -f "$0"'
    )
    kill_the_rest = [sys.executable, "-I", "-S", sessions.__file__]
    if is_sandboxed:  # All that is in a sandbox dies with its first group.
        kill_the_rest = ["true"]
    pipe = Path(tempfile.gettempdir(), f"graph-nerve-{secrets.token_hex(8)}")
    os.mkfifo(pipe, 0o600)
    with ExitStack() as stack:
        stack.callback(pipe.unlink, missing_ok=True)
        our_end = stack.enter_context(pipe.open("r+b", buffering=0))
        with pipe.open("rb") as its_end:
            watcher = subprocess.Popen(
                ["/bin/sh", "-c", script, pipe, *kill_the_rest],
                stdin=its_end,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env={},
                start_new_session=True,
            )
        try:
            yield pipe
        finally:
            pipe.unlink(missing_ok=True)
            if spare:
                our_end.write(b"done\n")
            our_end.close()
            watcher.wait()
