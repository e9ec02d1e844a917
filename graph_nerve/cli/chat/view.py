"""The chat's view: replies as Markdown while they stream, and calls as a run shows them."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Self

from rich.console import Group, RenderableType
from rich.text import Text

from graph_nerve.cli.chat.keyboard import Keyboard
from graph_nerve.cli.chat.markdown import finished_blocks, render_markdown
from graph_nerve.cli.terminal import TerminalView
from graph_nerve.core import events
from graph_nerve.core.run import RunSummary, apply_event
from graph_nerve.core.text import as_text, make_printable
from graph_nerve.views.summaries import format_actions
from graph_nerve.views.text import format_gate

_PREVIEWED_CHARACTERS = 8000
_PREVIEWED_ROWS = 3
"""Kept small: when a resize wraps these rows, tmux scrolls them to where they can't be erased."""
_SHOWN_LINES = 2
_WAITING = "a question waits until you have finished typing: Enter queues the line, Ctrl-U drops it"


class ChatView(TerminalView):
    """The terminal's view of a chat. While it is entered, it reads the keyboard too."""

    def __init__(self, run: RunSummary) -> None:
        super().__init__(run)
        self.keyboard = Keyboard()
        self.on_message: Callable[[], None] = lambda: None
        self.take_command: Callable[[str], bool] = lambda line: False
        """Takes an answer that is a command of the chat, and says whether it was one."""
        self._printed = ""
        """The finished blocks of the reply that streams, which are printed already."""
        self._open = ""
        """The rest of that reply, which more text may still change."""
        self._answer = ""
        """The latest reply, if it is printed whole and may be the turn's answer."""
        self._is_plain_reply = False
        self._has_question = False

    def __enter__(self) -> Self:
        self.keyboard.start()
        return self

    def __exit__(self, *error: object) -> None:
        super().__exit__(*error)
        self.keyboard.stop()

    def __call__(self, event: events.Event) -> None:
        apply_event(self.run, event)
        if isinstance(event, events.UserMessage):
            self.on_message()
        super().__call__(event)

    def add_to_tail(self, event: events.Event) -> None:
        if isinstance(event, events.Delta) and event.source == "reply" and not event.scope:
            self._stream(event.text)
            return
        if not isinstance(event, events.Delta):
            self._open = ""
        if isinstance(event, events.ModelAsked) and not event.scope:
            # What streams may also be a summary, or a call that is written as text.
            self._is_plain_reply = event.call_format == "native"
            self._printed = ""
        elif isinstance(event, events.Notice) and not event.scope:
            self._printed = ""  # It may tell of a retry, which starts the reply again.
        super().add_to_tail(event)

    def _stream(self, text: str) -> None:
        self._open += text
        if not (self._is_plain_reply and "\n" in text):
            return
        finished = finished_blocks(self._open)
        if finished:
            with self._area.hidden():
                self._open = self._open.removeprefix(finished)
                self._printed += finished
                self.show_markdown(finished)
                if not finished.splitlines()[-1].strip():
                    self._console.print()

    def show(self, event: events.Event) -> None:
        """Leaves out what the user has just typed, and what the turn's answer will say."""
        match event:
            case events.UserMessage(steers=True):
                self.show_typed(event.text)
            case events.RunStarted(scope=[]) | events.RunResumed() | events.UserMessage():
                pass
            case events.ModelReplied(scope=[], purpose=None):
                self._show_reply(event)
            case events.ActionStarted(
                scope=[], name="task_complete" | "task_impossible" | "ask_user"
            ):
                pass
            case events.RunFinished(scope=[], status="complete"):
                answer = as_text(event.result)
                if answer.strip() != self._answer:
                    self.show_markdown(answer)
                self.write(format_gate(event.gate))
                self.write(format_actions(self.run))
            case events.RunFinished(scope=[]):
                self.write([("bold red", f"{event.status}: {event.reason}")])
                self.write(format_actions(self.run))
            case _:
                super().show(event)

    def _show_reply(self, reply: events.ModelReplied) -> None:
        """Prints the rest of a reply.

        A reply with no calls may be the answer, so it is held back, unless part of it is printed.
        """
        text = reply.text
        printed = self._printed.strip()
        self._printed = ""
        self._answer = ""
        if printed:
            self.show_markdown(text.strip().removeprefix(printed))
            self._answer = text.strip()
        elif reply.is_partial or any(call["name"] for call in reply.calls):
            self.show_markdown(text)

    def show_markdown(self, text: str) -> None:
        rows = render_markdown(text, self._console)
        if rows:
            with self._area.hidden():
                self._console.print(Group(*rows))

    def show_typed(self, text: str) -> None:
        self.write([("bold", "> " + text.replace("\n", "\n  "))])

    def show_output(self, text: str) -> None:
        """Prints a piece of the output of the user's own command."""
        self._area.stop()
        shown = "\r".join(map(make_printable, text.split("\r")))  # A progress bar may redraw.
        print(shown, end="", file=sys.stderr, flush=True)

    def _preview(self, width: int) -> list[RenderableType]:
        rows = render_markdown(self._open[-_PREVIEWED_CHARACTERS:], self._console, width)
        return [*rows[-_PREVIEWED_ROWS:]] or super()._preview(width)

    def _rows(self, width: int) -> list[RenderableType]:
        rows: list[RenderableType]
        rows = [Text(_WAITING, "bold yellow")] if self._has_question else super()._rows(width)
        for line in [*self.keyboard.lines.copy()][-_SHOWN_LINES:]:
            queued = make_printable(f"queued: {' '.join(line.split())}")
            rows.append(Text(queued, "dim", no_wrap=True, overflow="ellipsis"))
        draft = make_printable(self.keyboard.draft[-2 * width :])
        if draft:
            rows.append(Text(f"> {draft}▏"))
        return rows

    def _wait_for_typing(self) -> None:
        """Lets the user finish a line, since its end must not be read as an answer."""
        self._area.start()
        self._has_question = True
        try:
            while self.keyboard.is_in_use:
                time.sleep(0.05)
        finally:
            self._has_question = False

    @contextmanager
    def _asking(self) -> Iterator[None]:
        self._wait_for_typing()
        self.keyboard.stop()
        while self.keyboard.is_in_use:  # A key came at the last moment.
            self.keyboard.start()
            self._wait_for_typing()
            self.keyboard.stop()
        with super()._asking():
            yield
        self.keyboard.start()

    def _read(self, prompt: str) -> str | None:
        while True:
            line = super()._read(prompt)
            if not (line and self.take_command(line)):
                return line
