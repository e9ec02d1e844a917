"""Starting and stopping llama.cpp's server.

It is a child process, so a crash in native code or a Ctrl-C in mid-reply can't take the run down.
It exits when its stdin closes, which happens even if this process gets `kill -9`.
"""

import json
import os
import secrets
import subprocess
import sys
import tempfile
import threading
import weakref
from functools import lru_cache
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import IO

from graph_nerve.core.errors import SetupError
from graph_nerve.machine.home import data_folder
from graph_nerve.models.local import tuning
from graph_nerve.models.local.hardware import count_threads
from graph_nerve.models.local.header import read_header
from graph_nerve.models.local.slots import Slots

_STARTING = threading.Lock()


class WontLoad(SetupError):
    """llama.cpp could not start on a file."""


def engine_for(weights: Path, context_window: int, concurrency: int = 1) -> "Engine":
    """Returns an engine that has loaded the weights. `concurrency` requests may come at once."""
    engine = start_engine(weights, context_window, concurrency)
    engine.wait_until_loaded()
    return engine


def start_engine(weights: Path, context_window: int, concurrency: int = 1) -> "Engine":
    """Returns an engine that may still be loading. The latest is reused; older ones end unused."""
    if find_spec("xllamacpp") is None:
        raise ModuleNotFoundError(name="xllamacpp")
    file = weights.stat()
    identity = f"{weights.absolute()} {file.st_size} {file.st_mtime_ns} {version('xllamacpp')}"
    prompts = data_folder("prompts")
    wanted = weights, identity, context_window, count_threads(), concurrency, prompts
    with _STARTING:
        if not _get_engine(*wanted).is_running():
            _get_engine.cache_clear()
        return _get_engine(*wanted)


class Engine:
    """A llama.cpp server."""

    def __init__(
        self,
        weights: Path,
        identity: str,
        context_window: int,
        threads: int,
        concurrency: int,
        prompts: Path,
    ) -> None:
        self.identity = identity
        """It names the weights and the engine's version."""
        self.prompts = prompts
        self.header = read_header(weights)
        self.key = secrets.token_urlsafe()  # Other users of this machine can reach the port.
        self.url = ""
        slots = tuning.count_slots(weights, self.header, context_window, concurrency)
        self.slots = Slots(slots)
        self._weights = weights
        self._loading = threading.Lock()
        self._failure = ""
        options = tuning.options_for(self.header) | {
            "path": str(weights),
            "key": self.key,
            "context_window": context_window,
            "slots": slots,
            "threads": threads,
            "prompts": str(prompts),
        }
        self._log = tempfile.TemporaryFile()  # noqa: SIM115  It is closed with the process.
        process = self._process = subprocess.Popen(
            [sys.executable, "-P", Path(__file__).with_name("server.py")],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env=tuning.ENVIRONMENT | dict(os.environ),
            text=True,
            start_new_session=True,
        )
        self._end = weakref.finalize(self, _end, process, self._log)
        assert process.stdin
        print(json.dumps(options), file=process.stdin, flush=True)

    def wait_until_loaded(self) -> None:
        with self._loading:
            if not (self.url or self._failure):
                assert self._process.stdout
                self.url = self._process.stdout.readline().strip()
                if not self.url:
                    self._log.seek(0)
                    self._failure = _cause_in(self._log.read())
                    self._end()
        if self._failure:
            raise WontLoad(
                f"llama.cpp can't load {self._weights}: check that it is a whole GGUF file "
                f"and that there is memory for it and its --context-window ({self._failure})"
            )

    def is_running(self) -> bool:
        return self._process.poll() is None


_get_engine = lru_cache(maxsize=1)(Engine)


def _cause_in(log: bytes) -> str:
    """Returns the first error in llama.cpp's log, or else its last line."""
    lines = log.decode(errors="replace").strip().splitlines() or ["it crashed"]
    cause = next((line for line in lines if "error" in line), lines[-1])
    return cause.rpartition("error loading model: ")[2].strip()


def _end(process: subprocess.Popen[str], log: IO[bytes]) -> None:
    process.kill()
    process.communicate()
    log.close()
