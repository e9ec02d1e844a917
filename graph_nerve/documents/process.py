"""A process for parsers, so that a time limit, a stop or a memory limit can end them."""

import json
import os
import pickle
import resource
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from graph_nerve.core.errors import SetupError, UnreadableFile
from graph_nerve.documents.parts import Part, explain_damage
from graph_nerve.machine.stop import StopSignal

MAX_SECONDS = 600
MAX_MEMORY = 2_000_000_000
_OUT_OF_MEMORY = 3
_START = f"import sys; sys.path[:] = sys.argv[2:]; from {__name__} import serve; serve()"


class TooSlow(UnreadableFile):
    """A file was not read within its time limit."""


class Converter:
    """One process that reads file after file, for one thread. It starts on first use."""

    def __init__(self, stop: StopSignal | None = None, seconds: float | None = None) -> None:
        self._stop = stop or StopSignal()
        self._seconds = min(seconds or MAX_SECONDS, MAX_SECONDS)
        self._process: subprocess.Popen[bytes] | None = None

    def run(self, read: Callable[..., list[Part]], *args: object) -> list[Part]:
        """Returns `read(*args)`, or raises `UnreadableFile`. `read` is a module's function."""
        self._stop.check()
        if self._process is None:
            self._process = _start()
        process = self._process
        try:
            line = self._stop.run_with_timeout(self._seconds, partial(_ask, process, read, args))
        except BaseException as error:
            self.close()
            if isinstance(error, TimeoutError):
                raise TooSlow(f"reading it took over {self._seconds:.3g} s: split it") from None
            raise
        if not line.endswith(b"\n"):
            self.close()
            if process.returncode == _OUT_OF_MEMORY:
                raise UnreadableFile(f"it needs over {MAX_MEMORY // 10**6} MB of memory: split it")
            raise UnreadableFile("its reader crashed: open it and save it again")
        kind, answer = json.loads(line)  # Not pickle, as the child parses untrusted files.
        if kind == "setup":
            raise SetupError(answer)
        if kind != "parts":
            raise UnreadableFile(answer)
        return [(place, text) for place, text in answer]

    def close(self) -> None:
        process = self._process
        if process:
            self._process = None
            process.kill()
            with suppress(BrokenPipeError):
                process.__exit__(None, None, None)
            process.wait()


def _start() -> subprocess.Popen[bytes]:
    # The child gets no API keys, and imports nothing from the working folder, where a model may
    # have written modules.
    paths = [path for path in sys.path if Path(path).is_absolute() and Path(path) != Path.cwd()]
    paths.append(str(Path(__file__).parents[2]))
    kept = {name: os.environ[name] for name in ("LD_LIBRARY_PATH", "TMPDIR") if name in os.environ}
    return subprocess.Popen(
        [sys.executable, "-I", "-c", _START, str(MAX_MEMORY), *paths],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        cwd="/",
        env=kept | {"OPENBLAS_NUM_THREADS": "1"},  # Each of its threads reserves memory.
        start_new_session=True,  # Ctrl-C is for the parent to handle.
    )


def _ask(process: subprocess.Popen[bytes], *request: object) -> bytes:
    assert process.stdin and process.stdout
    with suppress(BrokenPipeError):
        pickle.dump(request, process.stdin)
        process.stdin.flush()
    return process.stdout.readline()


def serve() -> None:
    """The child's side: answers each request on stdin with a line of JSON."""
    max_memory = int(sys.argv[1])
    answers = sys.stdout
    sys.stdout = sys.stderr  # What a parser prints must not get among the answers.
    threading.Thread(target=_watch, args=(os.getppid(), max_memory), daemon=True).start()
    with suppress(ValueError, OSError):  # A lower limit is set already, or this is macOS.
        resource.setrlimit(resource.RLIMIT_DATA, (max_memory, max_memory))
    sys.setrecursionlimit(20_000)  # Tags that are never closed nest deeply.
    try:
        while True:
            print(json.dumps(_answer(*pickle.load(sys.stdin.buffer))), file=answers, flush=True)
    except MemoryError:
        os._exit(_OUT_OF_MEMORY)


def _answer(read: Callable[..., list[Part]], args: tuple[Any, ...]) -> tuple[str, object]:
    try:
        with explain_damage():
            return "parts", read(*args)
    except UnreadableFile as error:
        return "unreadable", str(error)
    except SetupError as error:
        return "setup", str(error)


def _watch(parent: int, max_memory: int) -> None:
    """Exits when the parent is killed, and applies the memory limit where the system doesn't."""
    while os.getppid() == parent:
        if (
            sys.platform == "darwin"
            and resource.getrusage(resource.RUSAGE_SELF).ru_maxrss > max_memory
        ):
            os._exit(_OUT_OF_MEMORY)
        time.sleep(0.1)
    os._exit(1)
