"""Reading what a program prints, in bounded memory."""

import codecs
import os
import selectors
import subprocess
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from graph_nerve.core.events import DeltaSource
from graph_nerve.core.values import MIDDLE_NOT_KEPT
from graph_nerve.machine.stop import StopSignal
from graph_nerve.machine.threads import POLL_SECONDS, start_thread

GRACE_SECONDS = 1
_CHUNK = 1 << 16
_LINE = 2000

Sink = Callable[[DeltaSource, bytes], None]


class Capture:
    """Keeps the first and last bytes of a stream, up to `limit` in all."""

    def __init__(self, limit: int, show: Callable[[str], None] | None = None) -> None:
        self._show = show
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._half = limit // 2
        self._kept = bytearray()
        self._total = 0

    def add(self, chunk: bytes) -> None:
        if self._show:
            self._show(self._decoder.decode(chunk))
        self._kept += chunk
        self._total += len(chunk)
        if len(self._kept) > 4 * self._half:
            del self._kept[self._half : -self._half]

    def text(self) -> str:
        data = bytes(self._kept)
        if self._total > 2 * self._half:
            note = MIDDLE_NOT_KEPT % (self._total - 2 * self._half)
            data = data[: self._half] + note + data[-self._half :]
        return data.decode(errors="replace").replace("\0", "\N{REPLACEMENT CHARACTER}")


class Pipes:
    """A program's stdout and stderr."""

    def __init__(self, process: subprocess.Popen[bytes]) -> None:
        assert process.stdout and process.stderr
        self._process = process
        self._open = selectors.PollSelector()
        self._open.register(process.stdout, selectors.EVENT_READ, "stdout")
        self._open.register(process.stderr, selectors.EVENT_READ, "stderr")

    @property
    def are_open(self) -> bool:
        """Whether the program, or a process that it started, could still print."""
        return bool(self._open.get_map())

    def read(self, sink: Sink, seconds: float = POLL_SECONDS) -> None:
        """Passes on what has been printed, or waits up to `seconds` for something."""
        for pipe, _ in self._open.select(seconds):
            if chunk := os.read(pipe.fd, _CHUNK):
                sink(pipe.data, chunk)
            else:
                self._open.unregister(pipe.fileobj)

    def read_to_exit(self, sink: Sink, seconds: float, stop: StopSignal) -> int | None:
        """Returns the program's exit code, or None if it still runs after `seconds`."""
        deadline = time.monotonic() + seconds
        stop.note_wait()
        while (left := deadline - time.monotonic()) > 0:
            stop.check()
            if not self.are_open:
                with suppress(subprocess.TimeoutExpired):
                    return self._process.wait(min(POLL_SECONDS, left))
                continue
            if self._process.poll() is not None:
                # A daemon that it started may hold the pipes open for good.
                deadline = min(deadline, time.monotonic() + GRACE_SECONDS)
            self.read(sink, min(POLL_SECONDS, left))
        return self._process.poll()


class LogTail:
    """A pipe for a server's log. A thread empties it, and keeps only the end."""

    def __init__(self) -> None:
        reader, writer = os.pipe()
        os.set_blocking(reader, False)
        self._reader = os.fdopen(reader, "rb", 0)
        self.file = os.fdopen(writer, "w")
        self._tail = b""
        self._reading = threading.Lock()
        start_thread(self._follow, daemon=True)

    def last_line(self) -> str:
        self._read()  # The thread may not have got to a dying program's last words.
        tail = self._tail
        if len(tail) == _LINE and b"\n" not in tail.strip():
            return "a very long line"  # Cutting it could leave half a secret, which isn't masked.
        return tail.strip().rpartition(b"\n")[2].decode(errors="replace")

    def close(self) -> None:
        self.file.close()

    def _follow(self) -> None:
        with selectors.PollSelector() as pipe:
            pipe.register(self._reader, selectors.EVENT_READ)
            while not self._reader.closed:
                pipe.select(GRACE_SECONDS)
                self._read()

    def _read(self) -> None:
        with self._reading:
            chunk = None if self._reader.closed else self._reader.read(_CHUNK)
            if chunk == b"":
                self._reader.close()
            self._tail = (self._tail + (chunk or b""))[-_LINE:]
