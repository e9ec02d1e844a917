"""Keeping a sandboxed program from the Unix sockets of others, while its own still work.

Landlock forbids mounts, so it must come after bubblewrap. This file therefore runs as a script
inside the sandbox, and imports nothing of ours. It restricts itself and executes its arguments.
"""

import ctypes
import os
import signal
import struct
import sys

# See landlock(7). The system calls have the same numbers on x86_64 and aarch64.
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION = 1
_FIRST_VERSION_WITH_SOCKETS = 9
_RULE_PATH_BENEATH = 1
_ACCESS_REFER = 1 << 13
_ACCESS_RESOLVE_UNIX = 1 << 16
_SCOPE_ABSTRACT_UNIX_SOCKET = 1


def is_available() -> bool:
    try:
        return _call(_CREATE_RULESET, None, 0, _ASK_VERSION) >= _FIRST_VERSION_WITH_SOCKETS
    except OSError:
        return False


def _call(*arguments: int | bytes | None) -> int:
    words = [ctypes.c_long(word) if isinstance(word, int) else word for word in arguments]
    result: int = ctypes.CDLL(None, use_errno=True).syscall(*words)
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def _restrict_self() -> None:
    handled = _ACCESS_RESOLVE_UNIX | _ACCESS_REFER
    attributes = struct.pack("=QQQ", handled, 0, _SCOPE_ABSTRACT_UNIX_SOCKET)
    ruleset = _call(_CREATE_RULESET, attributes, len(attributes), 0)
    # Any ruleset forbids moving a file to another folder, unless a rule allows it.
    everywhere = struct.pack("=Qi", _ACCESS_REFER, os.open("/", os.O_RDONLY))
    _call(_ADD_RULE, ruleset, _RULE_PATH_BENEATH, everywhere, 0)
    _call(_RESTRICT_SELF, ruleset, 0)


def _execute(words: list[str]) -> None:
    """Executes a program without the ignored signals and the locale that Python's start sets."""
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    with open("/proc/self/environ", "rb") as file:  # noqa: PTH123
        entries = [entry.partition(b"=") for entry in file.read().split(b"\0")]
    os.execve(words[0], words, {name: value for name, _, value in entries if name})


if __name__ == "__main__":
    _restrict_self()
    _execute(sys.argv[1:])
