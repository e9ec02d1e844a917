"""The view of a run on stderr: styled, with a status line, in a terminal; plain lines if piped."""

import sys
import termios
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Self

from graph_nerve.cli.approvals import format_request, read_verdict
from graph_nerve.core import events
from graph_nerve.core.outcome import Verdict
from graph_nerve.core.run import RunSummary
from graph_nerve.core.text import make_printable
from graph_nerve.views.event_lines import StreamTail, UnstartedCalls, format_event
from graph_nerve.views.text import StyledLine, format_usage

if TYPE_CHECKING:
    from rich.console import RenderableType

QUIET_SECONDS = 10


class PlainView:
    """Prints events as plain lines. The caller keeps `run` up to date."""

    def __init__(self, run: RunSummary) -> None:
        self.run = run
        self._doing = "starting"
        self._last_event_time = time.monotonic()
        self._last_line_time = time.monotonic()
        self._closed = threading.Event()
        self._unstarted = UnstartedCalls()

    def __enter__(self) -> Self:
        threading.Thread(target=self._heartbeat, daemon=True).start()
        return self

    def __exit__(self, *error: object) -> None:
        self._closed.set()

    def __call__(self, event: events.Event) -> None:
        self._last_event_time = time.monotonic()
        if isinstance(event, events.ModelAsked):
            self._doing = "waiting for the model"
        elif isinstance(event, events.ActionStarted):
            self._doing = f"running {event.name}"
        elif isinstance(event, events.RunQueued):
            self._doing = "waiting for a worker"
        elif isinstance(event, events.RunStarted | events.RunResumed):
            self._doing = "getting the model ready"
        self.write(self._unstarted.lines_before(event))
        self.show(event)

    def show(self, event: events.Event) -> None:
        self.write(format_event(event))

    def write(self, lines: Iterable[StyledLine]) -> None:
        for style, text in lines:
            self._last_line_time = time.monotonic()
            self._print(style, make_printable(text))

    def status(self) -> str:
        waited = time.monotonic() - self._last_event_time
        return f"{self._doing}, {waited:.0f} s ({format_usage(self.run.usage)})"

    def _print(self, style: str, text: str) -> None:
        print(text, file=sys.stderr, flush=True)

    def _heartbeat(self) -> None:
        while not self._closed.wait(1):
            if time.monotonic() - self._last_line_time >= QUIET_SECONDS:
                self.write([("", f"... {self.status()}")])


class TerminalView(PlainView):
    """The view of a run in a terminal, which can also ask the person."""

    def __init__(self, run: RunSummary) -> None:
        from rich.console import Console
        from rich.spinner import Spinner

        from graph_nerve.cli.status_area import StatusArea

        super().__init__(run)
        self._console = Console(stderr=True, markup=False, highlight=False, emoji=False)
        self._spinner = Spinner("dots")
        self._tail = StreamTail()
        self._area = StatusArea(self._console, self._rows)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._area.stop()

    def _rows(self, width: int) -> "list[RenderableType]":
        from rich.text import Text

        self._spinner.update(text=Text(self.status(), "dim"))
        return [*self._preview(width), self._spinner]

    def _preview(self, width: int) -> "list[RenderableType]":
        """Returns what is shown above the status line while it streams."""
        from rich.text import Text

        tail = make_printable(self._tail.text.rstrip())
        return [Text(tail, "dim italic")] if tail else []

    def add_to_tail(self, event: events.Event) -> None:
        self._tail.add(event)

    def __call__(self, event: events.Event) -> None:
        self.add_to_tail(event)
        super().__call__(event)
        if isinstance(event, events.ModelAsked | events.ActionStarted | events.RunQueued):
            self._area.start()
        elif isinstance(event, events.RunStarted | events.RunResumed | events.RunFinished):
            self._area.stop()  # A model download may follow, with its own progress bars.

    def ask(self, request: events.ApprovalRequested) -> Verdict:
        with self._asking():
            self.write(format_request(request))
            while True:
                verdict = read_verdict(self._read("Allow it? [y/N] ") or "", request)
                if isinstance(verdict, Verdict):
                    return verdict
                self.write([("red", verdict)])

    def ask_user(self, question: str) -> str | None:
        """Reads the answer to a question that has just been shown. Ctrl-D pauses the run."""
        with self._asking():
            return self._read("Your answer: ")

    @contextmanager
    def _asking(self) -> Iterator[None]:
        self._area.stop()
        yield

    def _read(self, prompt: str) -> str | None:
        """Returns the line that is typed after the prompt, or None for Ctrl-D."""
        termios.tcflush(sys.stdin, termios.TCIFLUSH)  # Discard typed-ahead text: it is no answer.
        print(prompt, end="", file=sys.stderr, flush=True)
        line = sys.stdin.readline()
        return line.strip() if line else None

    def _print(self, style: str, text: str) -> None:
        with self._area.hidden():
            self._console.print(text, style=style, soft_wrap=True)


def can_ask() -> bool:
    return sys.stdin is not None and sys.stdin.isatty() and sys.stderr.isatty()


def read_answer(text: str) -> str:
    print(text, end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip()
