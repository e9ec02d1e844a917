"""Shell commands that go on after their call, and the run's table of them."""

import math
import secrets
import signal
import subprocess
import threading
import time
from collections.abc import Iterable
from concurrent.futures import Future
from contextlib import ExitStack

from graph_nerve.core.errors import Halt
from graph_nerve.core.events import DeltaSource
from graph_nerve.core.secrets import Mask
from graph_nerve.machine.pipes import GRACE_SECONDS, Pipes
from graph_nerve.machine.screen import Screen
from graph_nerve.machine.sessions import find_groups, signal_session
from graph_nerve.machine.stop import StopSignal
from graph_nerve.machine.threads import start_thread, wait_for_any

MAX_JOBS = 16


class Job:
    """A shell command's processes, with the output that the model has not read yet."""

    def __init__(self, process: subprocess.Popen[bytes], sandbox: object) -> None:
        self.process, self.sandbox = process, sandbox
        self.pipes = Pipes(process)
        self.ending: Future[str] = Future()
        """How it ended, in words for the model."""
        self.has_failed = False
        self._screens = {"stdout": Screen(), "stderr": Screen()}
        self._drawing = threading.Lock()
        self._stop = StopSignal()

    def show(self, source: DeltaSource, chunk: bytes) -> None:
        with self._drawing:
            self._screens[source].add(chunk)

    def take_output(self, mask: Mask | None = None) -> list[str]:
        """Returns the new stdout and stderr. A `mask` holds back what may begin a secret."""
        texts = []
        with self._drawing:
            for screen in self._screens.values():
                text = screen.take(is_final=mask is None)
                safe = mask.safe_length(text) if mask else len(text)
                screen.put_back(text[safe:])
                texts.append(text[:safe])
        return texts

    def detach(self, cleanup: ExitStack) -> None:
        """Follows the job in a thread, which closes `cleanup` when its last process ends."""
        self.ending = start_thread(lambda: self._follow(cleanup), daemon=True)

    def request_stop(self) -> None:
        self._stop.request("stopped")

    def _follow(self, cleanup: ExitStack) -> str:
        with cleanup:
            try:
                if self.process.returncode is None:
                    code = self.pipes.read_to_exit(self.show, math.inf, self._stop)
                    if not self._has_processes():
                        self.has_failed = bool(code)
                        return f"has ended with exit code {code}"
                while self._has_processes():
                    self._stop.check()
                    self.pipes.read(self.show)
                return "has ended, with an unknown exit code, since its shell did not wait for it"
            except Halt:
                return self._kill()

    def _has_processes(self) -> bool:
        if self.process.poll() is None or self.pipes.are_open:
            return True
        # A sandbox holds the pipes open for as long as anything runs in it.
        return not self.sandbox and bool(find_groups(self.process.pid))

    def _kill(self) -> str:
        for number in (signal.SIGTERM, signal.SIGKILL):
            signal_session(self.process.pid, number)
            deadline = time.monotonic() + GRACE_SECONDS
            while self._has_processes() and time.monotonic() < deadline:
                self.pipes.read(self.show, 0.01)
        self.has_failed = self.pipes.are_open
        rest = ", but a process that left its session still runs" if self.has_failed else ""
        return f"was stopped{rest}"


class Jobs:
    """This process's jobs for a run. Only an agent whose state has a job's handle can reach it."""

    def __init__(self) -> None:
        self._jobs: dict[str, Job] = {}
        self._room = threading.Semaphore(MAX_JOBS)

    def reserve(self, cleanup: ExitStack) -> bool:
        """Takes a place for a job until `cleanup` closes. Returns False if there is none."""
        has_room = self._room.acquire(blocking=False)
        if has_room:
            cleanup.callback(self._room.release)
        return has_room

    def add(self, job: Job) -> str:
        """Returns a handle that no job of another process has, so a resumed run finds none."""
        handle = secrets.token_hex(8)
        self._jobs[handle] = job
        return handle

    def get(self, handle: str) -> Job | None:
        return self._jobs.get(handle)

    def remove(self, handles: Iterable[str]) -> int:
        """Stops these jobs and forgets them. Returns how many were running."""
        jobs = (self._jobs.pop(handle, None) for handle in handles)
        running = [job for job in jobs if job and not job.ending.done()]
        for job in running:
            job.request_stop()
        for job in running:
            wait_for_any([job.ending])
        return len(running)

    def close(self) -> None:
        self.remove(list(self._jobs))
