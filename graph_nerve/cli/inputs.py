"""What a command reads besides its flags: stdin, and answers at the terminal."""

import fcntl
import os
import struct
import sys
import termios
from argparse import Namespace
from typing import TYPE_CHECKING, cast

from graph_nerve.core.errors import UsageError
from graph_nerve.core.text import decode_text
from graph_nerve.core.values import MAX_INPUT_BYTES

if TYPE_CHECKING:
    from graph_nerve.spec.workflow import Runnable

UNREAD_INPUT = (
    "nothing reads the piped input: pass -P - or --attach -, or put $STDIN in the tasklet; "
    "if it is not meant for this run, add < /dev/null"
)
_BLANK_LINES = (b"", b"\n", b"\r\n")


def read_prompt(arguments: Namespace) -> str | None:
    """Returns the text of `-P`, which for `-` is stdin."""
    if arguments.prompt != "-":
        return cast(str | None, arguments.prompt)
    if "-" in arguments.attach:
        raise UsageError("stdin can be read once: pass - to either -P or --attach")
    text = _read_stdin("-P -").strip()
    if not text:
        raise UsageError("-P - reads the prompt from stdin, which is empty: pipe some text in")
    return text


def read_stdin_variable(
    tasklet: "Runnable", arguments: Namespace, variables: dict[str, str]
) -> None:
    """Sets `$STDIN` from a pipe or a file, if the tasklet reads it and nothing else has set it."""
    from graph_nerve.spec.references import look_up
    from graph_nerve.spec.tasklet import STDIN

    wanted = tasklet.references(own_prompt=not arguments.prompt)
    is_taken = "-" in (arguments.prompt, *arguments.attach) or STDIN in os.environ
    if is_taken or look_up(STDIN, variables) is not None or not sys.stdin or sys.stdin.isatty():
        return
    if any(reference.name.upper() == STDIN for reference in wanted):
        text = _read_stdin("$STDIN")
        if text.strip():  # A blank line is what `echo "$DIFF"` gives for nothing.
            variables[STDIN] = text.removesuffix("\n")


def _read_stdin(reader: str) -> str:
    data = sys.stdin.buffer.read(MAX_INPUT_BYTES + 1) if sys.stdin else b""
    if len(data) > MAX_INPUT_BYTES:
        raise UsageError(f"{reader} takes 20 MB at most: split the input")
    try:
        return decode_text(data)
    except ValueError:
        raise UsageError(f"{reader} takes UTF-8 text: for a file, use --attach -") from None


def refuse_unread_input(arguments: Namespace) -> None:
    """Refuses a task whose piped input would be dropped. Call it after stdin has been read."""
    if has_unread_input(arguments):
        raise UsageError(UNREAD_INPUT)


def has_unread_input(arguments: Namespace) -> bool:
    """Tells, without waiting, whether stdin holds more than a blank line that no flag reads."""
    files = {*arguments.attach, getattr(arguments, "each", None)}
    if files & {"-", "/dev/stdin"} or not sys.stdin or sys.stdin.isatty():
        return False
    try:
        stdin = sys.stdin.buffer
        if stdin.seekable():
            # A file that is partly read belongs to the caller, as in a `while read` loop.
            return stdin.tell() == 0 and stdin.read(3) not in _BLANK_LINES
        [waiting] = struct.unpack("i", fcntl.ioctl(stdin, termios.FIONREAD, bytes(4)))
        return waiting > 2 or stdin.read(waiting) not in _BLANK_LINES
    except (OSError, ValueError):
        return False


def ask_for_variables(tasklet: "Runnable", variables: dict[str, str], *, own_prompt: bool) -> None:
    """Asks at the terminal for each variable that is missing. A secret is not echoed."""
    from getpass import getpass

    from graph_nerve.cli.terminal import read_answer
    from graph_nerve.models.keys import secret_names
    from graph_nerve.spec.references import MissingVariables, resolve

    try:
        resolve(tasklet.references(own_prompt=own_prompt), variables)
    except MissingVariables as missing:
        for name in missing.names:
            ask = getpass if name.lower() in secret_names(tasklet.secrets) else read_answer
            answer = ask(f"Value for ${name}: ")
            if answer:
                variables[name] = answer
