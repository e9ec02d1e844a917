"""Real processes of the command, forked from a server that has done the slow imports.

A fork is a child of the tests' process, with its own environment, folder, streams and exit code.
It shares the server's hash seed, loaded modules and `/proc/PID/environ`, so a test of those, or of
memory, needs a cold start. COLD_STARTS=1 makes every start cold.
"""

import ctypes
import json
import os
import socket
import subprocess
import sys
import termios
import threading
from functools import cache
from pathlib import Path

import pexpect
from ptyprocess import PtyProcess

COMMAND = [sys.executable, "-m", "graph_nerve"]
_PR_SET_CHILD_SUBREAPER = 36
_one_order = threading.Lock()


def _read_at_start(environment):
    prefixes = "PYTHON", "LC_", "LD_"
    return {
        name: value
        for name, value in environment.items()
        if name.startswith(prefixes) or name in ("LANG", "TZ")
    }


_SERVER_ENVIRONMENT = _read_at_start(os.environ)


def can_fork(environment):
    """Checks that a fork would behave as a new interpreter with this environment does."""
    if sys.platform != "linux" or os.environ.get("COLD_STARTS"):
        return False
    return _read_at_start(environment) == _SERVER_ENVIRONMENT


@cache
def _server():
    """Starts the server, which ends when this process does. Returns its socket and process."""
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    program = Path(__file__).with_name("fork_server.py")
    with theirs:
        process = subprocess.Popen(
            [sys.executable, "-P", program, str(theirs.fileno())],
            env=_SERVER_ENVIRONMENT,
            cwd="/",
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            pass_fds=[theirs.fileno()],
        )
    assert ours.recv(32) == b"ready", "the fork server has failed: see its error output"
    return ours, process


def _fork(words, descriptors, environment, owns_terminal=False):
    status = Path("/proc/self/status").read_text()
    order = {
        "words": words,
        "folder": str(Path.cwd()),
        "umask": int(status.partition("Umask:")[2].split()[0], 8),
        "environment": {name: os.fspath(value) for name, value in environment.items()},
        "owns_terminal": owns_terminal,
    }
    prctl = ctypes.CDLL(None).prctl
    with _one_order:
        orders, _ = _server()
        prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # Adopts orphans, for this moment only.
        try:
            socket.send_fds(orders, [json.dumps(order).encode()], descriptors)
            return int(orders.recv(32))
        finally:
            prctl(_PR_SET_CHILD_SUBREAPER, 0, 0, 0, 0)


class ForkedProcess(subprocess.Popen):
    """A `Popen` of `COMMAND`. It follows only the options in `OPTIONS`."""

    OPTIONS = frozenset({"stdin", "stdout", "stderr", "env"})

    def __init__(self, words, env, **options):
        self._words, self._environment = words, env
        super().__init__([*COMMAND, *words], **options)

    def _get_handles(self, *streams):
        self._ends = super()._get_handles(*streams)
        return self._ends

    def _execute_child(self, *_):
        stdin, _, _, stdout, _, stderr = self._ends
        given = enumerate([stdin, stdout, stderr])
        descriptors = [own if end == -1 else end for own, end in given]
        self.pid = _fork(self._words, descriptors, self._environment)
        self._child_created = True
        self._close_pipe_fds(*self._ends)


class ForkedTerminal(pexpect.spawn):
    """A `pexpect.spawn` of `COMMAND`."""

    def _spawnpty(self, args, dimensions, **_):
        ours, theirs = os.openpty()
        words = [os.fsdecode(word) for word in args[len(COMMAND) :]]
        termios.tcsetwinsize(theirs, dimensions)
        pid = _fork(words, [theirs] * 3, os.environ, owns_terminal=True)
        os.close(theirs)
        return PtyProcess(pid, ours)
