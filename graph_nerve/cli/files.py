"""The files that flags name: `--record-to`, `--save-to` and `--junit`."""

from pathlib import Path

from graph_nerve.core import events
from graph_nerve.core.errors import SetupError, UsageError
from graph_nerve.core.lines import state_text
from graph_nerve.core.paths import expanded
from graph_nerve.core.requests import Requests
from graph_nerve.core.run import Run
from graph_nerve.core.text import printable


def writable(name: str) -> Path:
    """Checked without emptying it: the run may yet be refused, or be a replay of this file."""
    path = expanded(name)
    try:
        path.open("a").close()
    except OSError as error:
        raise UsageError(f"can't write {name}: {error.strerror}") from None
    return path


def write(path: Path, mode: str, text: str) -> None:
    try:
        with path.open(mode, encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise SetupError(
            f"can't write {path} ({error.strerror}): make room, or leave it out"
        ) from None


class Recorder:
    """Leaves the file alone until the run has begun, and appends for one that goes on."""

    def __init__(self, name: str) -> None:
        self._path = writable(name)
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
            self._held, self._mode = [], "a"


class Saver:
    def __init__(self, name: str, run: Run) -> None:
        self._path, self._run, self._requests = writable(name), run, Requests()

    def __call__(self, event: events.Event) -> None:
        if isinstance(event, events.ModelAsked):
            self._requests.add(event)
        if isinstance(event, events.ModelAsked | events.RunFinished):
            text = f"{state_text(self._run)}\n\n--- last request ---\n\n{self._requests.last}\n"
            write(self._path, "w", printable(text))
