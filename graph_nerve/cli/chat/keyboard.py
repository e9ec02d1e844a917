"""Reading what the user types: in the editor between turns, and key by key during one."""

import select
import sys
import termios
import threading
import time
import tty
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import ExitStack

from prompt_toolkit import PromptSession
from prompt_toolkit.completion import WordCompleter
from prompt_toolkit.history import FileHistory
from prompt_toolkit.input import create_input
from prompt_toolkit.input.typeahead import get_typeahead
from prompt_toolkit.key_binding import KeyBindings, KeyPress
from prompt_toolkit.keys import Keys
from prompt_toolkit.output import create_output

from graph_nerve.core.secrets import Mask
from graph_nerve.machine.home import data_folder

_POLL_SECONDS = 0.05
_PAUSE_SECONDS = 1
_MARK_PASTES, _STOP_MARKING_PASTES = "\x1b[?2004h", "\x1b[?2004l"


class Keyboard:
    """Collects lines from a thread, between `start` and `stop`. Ctrl-C stays a signal."""

    def __init__(self) -> None:
        self.lines: deque[str] = deque()
        self.draft = ""
        """The line that is being typed."""
        self.on_line: Callable[[], None] = lambda: None
        self._input = create_input()
        self._undo = ExitStack()
        self._last_key = ""
        self._last_time = 0.0

    @property
    def is_in_use(self) -> bool:
        """Whether the next keys are likely to be more of what the user is typing."""
        is_recent = time.monotonic() - self._last_time < _PAUSE_SECONDS
        return (bool(self.draft) or is_recent) and not self._input.closed

    def start(self) -> None:
        self.stop()
        undo = self._undo
        stopped = threading.Event()
        # The default, TCSAFLUSH, would discard what has been typed.
        undo.callback(termios.tcsetattr, sys.stdin, termios.TCSANOW, termios.tcgetattr(sys.stdin))
        tty.setcbreak(sys.stdin, termios.TCSANOW)
        undo.callback(print, _STOP_MARKING_PASTES, end="", file=sys.stderr, flush=True)
        print(_MARK_PASTES, end="", file=sys.stderr, flush=True)
        self._press(get_typeahead(self._input))  # The editor may have read past its Enter.
        reader = threading.Thread(target=self._listen, args=[stopped], daemon=True)
        reader.start()
        undo.callback(lambda: self._press(self._input.read_keys()))
        undo.callback(reader.join)
        undo.callback(stopped.set)

    def stop(self) -> None:
        self._undo.close()

    def _listen(self, stopped: threading.Event) -> None:
        while not (stopped.is_set() or self._input.closed):
            is_ready = select.select([sys.stdin], [], [], _POLL_SECONDS)[0]
            self._press(self._input.read_keys() if is_ready else self._input.flush_keys())

    def _press(self, presses: list[KeyPress]) -> None:
        for press in presses:
            if press.key == Keys.CPRResponse:
                continue
            is_alt = self._last_key == Keys.Escape and press is not presses[0]
            self._last_key = press.key
            self._last_time = time.monotonic()
            match press.key:
                case Keys.ControlM | Keys.ControlJ if is_alt:
                    self.draft += "\n"
                case Keys.ControlM | Keys.ControlJ:
                    if self.draft.strip():
                        self.lines.append(self.draft.strip())
                    self.draft = ""
                    self.on_line()
                case Keys.Backspace:
                    self.draft = self.draft[:-1]
                case Keys.ControlW:
                    kept, space, _ = self.draft.rstrip().rpartition(" ")
                    self.draft = kept + space
                case Keys.ControlU:
                    self.draft = ""
                case Keys.BracketedPaste:
                    self.draft += press.data.replace("\r\n", "\n").replace("\r", "\n")
                case key if key == Keys.Tab or not isinstance(key, Keys):
                    self.draft += press.data


class _MaskedHistory(FileHistory):
    """The input history, saved with its secrets masked."""

    def __init__(self, mask: Mask) -> None:
        file = data_folder() / "chat-history"
        file.touch(mode=0o600)
        super().__init__(file)
        self._mask = mask

    def store_string(self, string: str) -> None:
        super().store_string(self._mask(string))


def make_editor(commands: Iterable[str], mask: Mask) -> PromptSession[str]:
    """Enter sends the message. Alt-Enter, or a line break in pasted text, starts a new line."""
    keys = KeyBindings()
    keys.add("enter")(lambda event: event.current_buffer.validate_and_handle())
    keys.add("escape", "enter")(lambda event: event.current_buffer.insert_text("\n"))
    return PromptSession(
        [("bold", "> ")],
        multiline=True,
        prompt_continuation="  ",
        key_bindings=keys,
        history=_MaskedHistory(mask),
        completer=WordCompleter(list(commands), sentence=True),
        complete_while_typing=False,
        reserve_space_for_menu=0,
        output=create_output(sys.stderr),
    )
