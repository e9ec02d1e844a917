"""The rows under a run's output that are drawn again and again while it works.

Rich's `Live` erases by counting rows upward, which a resize makes wrong, as terminals then wrap
rows anew. Here the cursor rests on the first row, and all below it is erased.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console, Group, RenderableType
from rich.segment import SegmentLines

_MOST_ROWS = 10
_FRAME_SECONDS = 0.1
# The first row is erased by itself, because erasing from the top left corner of the screen makes
# tmux copy the screen to its history.
_ERASE = "\r \x1b[J\r\x1b[2K"
_HIDE_CURSOR, _SHOW_CURSOR = "\x1b[?25l", "\x1b[?25h"
_NO_WRAP, _WRAP = "\x1b[?7l", "\x1b[?7h"
_CURSOR_UP = "\x1b[A"


class StatusArea:
    """Draws the last rows of `content` from a thread, between `start` and `stop`."""

    def __init__(self, console: Console, content: Callable[[int], list[RenderableType]]) -> None:
        """`content` is given the width."""
        self._console = console
        self._content = content
        self._lock = threading.RLock()
        self._is_drawn = False
        self._width = console.width
        self._has_narrowed = False
        self._stopped = threading.Event()
        self._stopped.set()

    def start(self) -> None:
        with self._lock:
            if self._stopped.is_set() and not self._console.is_dumb_terminal:
                self._stopped = threading.Event()
                threading.Thread(target=self._refresh, args=[self._stopped], daemon=True).start()

    def stop(self) -> None:
        with self.hidden():
            self._stopped.set()

    @contextmanager
    def hidden(self) -> Iterator[None]:
        """Makes room for printing. The next frame is drawn below what was printed."""
        with self._lock:
            if self._is_drawn:
                self._write(_ERASE + _SHOW_CURSOR)
            self._is_drawn = self._has_narrowed = False
            yield

    def _refresh(self, stopped: threading.Event) -> None:
        while not stopped.wait(_FRAME_SECONDS):
            with self._lock:
                if not stopped.is_set():
                    self._draw()

    def _draw(self) -> None:
        console = self._console
        # Rows that a resize pushes over the top can't be erased, so most of the screen stays free.
        # In tmux, each narrowing moves our rows toward the top. After one, they are drawn at half
        # the width, so that further narrowing doesn't wrap them.
        if self._is_drawn and console.width < self._width:
            self._has_narrowed = True
        self._width = console.width
        width = max(self._width // 2, 1) if self._has_narrowed else self._width
        room = max(min(_MOST_ROWS, console.height // 3), 2)
        content = Group(*self._content(width))
        options = console.options.update_width(width)
        rows = console.render_lines(content, options, pad=False)[-room:]
        with console.capture() as captured:
            console.print(SegmentLines(rows, new_lines=True), end="")
        text = captured.get().removesuffix("\n")
        back = _CURSOR_UP * (len(rows) - 1)
        self._write(f"{_HIDE_CURSOR}{_ERASE}{_NO_WRAP}{text}{_WRAP}\r{back}")
        self._is_drawn = True

    def _write(self, text: str) -> None:
        self._console.file.write(text)
        self._console.file.flush()
