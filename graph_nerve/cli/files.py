"""The files that flags name: `--record-to`, `--save-to` and `--junit`."""

from pathlib import Path

from graph_nerve.core import events
from graph_nerve.core.errors import SetupError, UsageError
from graph_nerve.core.requests import RequestHistory
from graph_nerve.core.run import RunSummary
from graph_nerve.core.text import make_printable
from graph_nerve.machine.outputs import append_output, open_output, resolve_output
from graph_nerve.views.summaries import format_state


def require_writable(name: str) -> Path:
    """Checks that a file is writable, without emptying it.

    The run may yet be refused, or may read this very file as its replay script.
    """
    try:
        path = resolve_output(name)
        append_output(path, b"")
    except OSError as error:
        raise UsageError(f"can't write {name}: {error.strerror}") from None
    return path


def write(path: Path, mode: str, text: str) -> None:
    """Writes to a path from `require_writable`. The mode `a` appends, and `w` replaces."""
    try:
        if mode == "a":
            append_output(path, text.encode())
        else:
            with open_output(path) as file:
                file.write(text.encode())
    except OSError as error:
        cure = "mend that, or name another file"
        raise SetupError(f"can't write {path} ({error.strerror}): {cure}") from None


class EventRecorder:
    """Writes events for `--record-to`, but only once the run has begun. A resumed run appends."""

    def __init__(self, name: str) -> None:
        self._path = require_writable(name)
        self._held: list[events.Event] = []
        self._mode = "w"

    def __call__(self, event: events.Event) -> None:
        resumed = isinstance(event, events.RunResumed) and not event.forked_from
        if resumed or isinstance(event, events.RunQueued):
            self._mode = "a"
        self._held.append(event)
        if not isinstance(event, events.RunStarted | events.Notice) or self._mode == "a":
            lines = "".join(f"{held.model_dump_json()}\n" for held in self._held)
            write(self._path, self._mode, lines)
            self._held = []
            self._mode = "a"


class StateSaver:
    """Keeps the `--save-to` file up to date."""

    def __init__(self, name: str, run: RunSummary) -> None:
        self._path = require_writable(name)
        self._run = run
        self._requests = RequestHistory()

    def __call__(self, event: events.Event) -> None:
        if isinstance(event, events.ModelAsked):
            self._requests.add(event)
        if isinstance(event, events.ModelAsked | events.RunFinished):
            text = f"{format_state(self._run)}\n\n--- last request ---\n\n{self._requests.last}\n"
            write(self._path, "w", make_printable(text))
