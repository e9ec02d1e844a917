"""Running a program to its end, with a time limit and bounded memory."""

import subprocess
import tempfile
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from graph_nerve.actions.sandbox.policy import Sandbox
from graph_nerve.actions.supervision import supervise
from graph_nerve.core.events import DeltaSource
from graph_nerve.core.values import MAX_BYTES
from graph_nerve.machine.pipes import Capture, Pipes
from graph_nerve.machine.stop import StopSignal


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
    out = Capture(keep, on_output and partial(on_output, "stdout"))
    err = Capture(keep, on_output and partial(on_output, "stderr"))
    with ExitStack() as stack:
        source = None if stdin is None else stack.enter_context(tempfile.TemporaryFile())
        if source:
            source.write(stdin or b"")
            source.seek(0)
        pipes = {"stdin": source or subprocess.DEVNULL, "stderr": subprocess.PIPE}
        process = stack.enter_context(supervise(words, folder, env, sandbox, withheld, **pipes))
        code = Pipes(process).read_to_exit(
            lambda source, chunk: (out if source == "stdout" else err).add(chunk), timeout, stop
        )
    return ProcessResult(code, out.text(), err.text())
