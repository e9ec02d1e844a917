"""Calling the actions of a Python file. A call that times out is killed with its process."""

import json
import subprocess
import sys
import threading
from collections.abc import Collection, Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from graph_nerve.actions.action import Action, Args, CallContext
from graph_nerve.actions.process import supervise
from graph_nerve.actions.sandbox.policy import Sandbox
from graph_nerve.core.errors import TaskletError
from graph_nerve.core.outcome import Outcome, failure
from graph_nerve.machine.pipes import LogTail
from graph_nerve.machine.stop import StopSignal

_IMPORT_SECONDS = 120


class PythonFile:
    """A Python file or module, loaded in a process of its own."""

    def __init__(
        self,
        source: str,
        folder: Path,
        start: Path,
        env: Mapping[str, str],
        settings: Mapping[str, str],
        sandbox: Sandbox | None,
        withheld: Collection[str],
    ) -> None:
        self._settings = dict(settings)
        self._sandbox = sandbox
        self._withheld = withheld
        self._source = source
        self._start_folder = start
        self._folder = folder
        self._env = env
        self._running = ExitStack()
        self._worker: subprocess.Popen[bytes] | None = None
        self._one_call = threading.Lock()

    def action(self, name: str, stop: StopSignal, *, is_picture: bool) -> Action:
        def handler(args: Args, context: CallContext) -> Outcome:
            order = {
                "name": name,
                "args": args,
                "is_picture": is_picture,
                "keep": context.output_bytes,
            }
            try:
                answer = self._ask(order, context.timeout, context.stop)
            except TimeoutError:
                return failure(f"[stopped at its time limit of {context.timeout:.3g} s]", "timeout")
            return failure(answer["broken"]) if "broken" in answer else Outcome(**answer)

        traits = self._load({"name": name}, f"'{name}'", stop)
        return Action(name=name, handler=handler, **traits)

    def public_functions(self, stop: StopSignal) -> list[str]:
        names: list[str] = self._load({}, "its functions", stop)["functions"]
        if not names:
            cure = "define one, or list those that it imports in __all__"
            raise TaskletError(f"{self._source} has no public function: {cure}")
        return names

    def _load(self, order: dict[str, Any], subject: str, stop: StopSignal) -> dict[str, Any]:
        try:
            answer = self._ask(order, _IMPORT_SECONDS, stop)
        except TimeoutError as error:
            answer = {"broken": f"{self._source}: importing it gave {error}"}
        if "is_refusal" in answer:
            raise TaskletError(answer["broken"])
        if "broken" in answer:
            raise TaskletError(f"{answer['broken']}: mend it, so that {subject} can be loaded")
        return answer

    def close(self) -> None:
        self._worker = None
        self._running.close()

    def _ask(self, order: dict[str, Any], seconds: float, stop: StopSignal) -> dict[str, Any]:
        """Sends the worker an order, and returns its answer. A dead worker is started again."""
        with self._one_call:
            if self._worker is None or self._worker.poll() is not None:
                self._start()
            worker = self._worker
            assert worker
            try:
                order = order | {"settings": self._settings}
                line = stop.run_with_timeout(seconds, lambda: _exchange(worker, order))
                if line:
                    return dict(json.loads(line))
                last_line = self._log.last_line()
            except BaseException:
                self.close()
                raise
            self.close()
            cause = last_line or worker.returncode
            return {"broken": f"{self._source}: its process died ({cause})"}

    def _start(self) -> None:
        self.close()
        words = [sys.executable, "-P", "-m", "graph_nerve.actions.python.worker"]
        words += [self._source, str(self._folder)]
        self._log = self._running.enter_context(closing(LogTail()))
        pipes = {"stdin": subprocess.PIPE, "stderr": self._log.file}
        self._worker = self._running.enter_context(
            supervise(words, self._start_folder, self._env, self._sandbox, self._withheld, **pipes)
        )


def _exchange(worker: subprocess.Popen[bytes], order: dict[str, Any]) -> bytes:
    assert worker.stdin and worker.stdout
    try:
        worker.stdin.write(json.dumps(order).encode() + b"\n")
        worker.stdin.flush()
    except BrokenPipeError:
        return b""
    return worker.stdout.readline()
