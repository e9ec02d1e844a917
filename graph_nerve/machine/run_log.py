"""The interface through which a running graph stores its events and files."""

import base64
from pathlib import Path
from typing import Protocol, TypeVar

from graph_nerve.core.events import BaseEvent, Event
from graph_nerve.machine.home import data_folder
from graph_nerve.machine.paths import real_path
from graph_nerve.machine.writer import write_whole

E = TypeVar("E", bound=BaseEvent)


class RunLog(Protocol):
    """Where a run keeps its events and its files."""

    def add(self, event: Event, *, flush: bool = False) -> bool:
        """Stores `event`. Returns False if an earlier attempt at the step already stored it.

        With `flush`, it and all earlier events survive a power cut, and not only a crash.
        """

    def find(self, kind: type[E], key: str) -> E | None:
        """Looks in the journal for the event of this kind and key."""

    def load_memories(self, name: str) -> dict[str, str]: ...

    def save_file(self, name: str, data: bytes) -> None: ...

    def read_file(self, name: str) -> bytes | None: ...

    def path_of(self, name: str) -> Path:
        """Copies a saved file to this machine, for people and commands, and returns its path."""


class InMemoryLog:
    """The log of a graph from `compile`. It keeps no events, and only the latest files."""

    _KEPT_FILES = 32

    def __init__(self) -> None:
        self._files: dict[str, bytes] = {}

    def add(self, event: Event, *, flush: bool = False) -> bool:
        return True

    def load_memories(self, name: str) -> dict[str, str]:
        return {}

    def find(self, kind: type[E], key: str) -> E | None:
        return None

    def save_file(self, name: str, data: bytes) -> None:
        files = [*self._files.items(), (name, data)]
        self._files = dict(files[-self._KEPT_FILES :])

    def read_file(self, name: str) -> bytes | None:
        return self._files.get(name)

    def path_of(self, name: str) -> Path:
        path = data_folder("pictures") / name
        write_whole(real_path(path.parent) / name, self._files[name])
        return path


def data_url(name: str, log: RunLog) -> str:
    if "://" in name:  # A graph's input may name a picture for the provider to fetch.
        return name
    encoded = base64.b64encode(log.read_file(name) or b"").decode()
    return f"data:image/{name.rpartition('.')[2]};base64,{encoded}"
