"""Signalling every process of a session.

A process group is not enough: `timeout` and a shell with job control start groups of their own.
A watchdog runs this file as a script once our process has died, so it imports nothing of ours.
"""

import os
import signal
import subprocess
import sys
from contextlib import suppress


def find_groups(session: int) -> set[int]:
    """Returns the process groups that the session has now."""
    groups = set()
    for pid in _list_processes():
        with suppress(ProcessLookupError, PermissionError):
            if os.getsid(pid) == session:
                groups.add(os.getpgid(pid))
    return groups


def signal_session(session: int, number: int) -> None:
    """Signals each group once. After SIGKILL it looks again, for groups started meanwhile."""
    signalled: set[int] = set()
    while groups := find_groups(session) - signalled:
        for group in groups:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(group, number)
        if number != signal.SIGKILL:
            return
        signalled |= groups


def _list_processes() -> list[int]:
    if sys.platform == "linux":
        names = os.listdir("/proc")  # noqa: PTH208
    else:
        names = subprocess.check_output(["/bin/ps", "-A", "-o", "pid="], text=True).split()
    # To `getsid`, the id 0 means the caller.
    return [int(name) for name in names if name.isdigit() and name != "0"]


if __name__ == "__main__":
    signal_session(int(sys.argv[1]), signal.SIGKILL)
