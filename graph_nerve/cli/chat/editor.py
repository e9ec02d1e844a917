"""The chat's input line, with editing, history and multi-line paste."""

import sys
from collections.abc import Iterable

from prompt_toolkit import PromptSession
from prompt_toolkit.completion import WordCompleter
from prompt_toolkit.history import FileHistory
from prompt_toolkit.key_binding import KeyBindings
from prompt_toolkit.output import create_output

from graph_nerve.core.secrets import Mask
from graph_nerve.machine.home import data_folder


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
