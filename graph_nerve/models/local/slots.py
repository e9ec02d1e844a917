"""Handing out the engine's slots. Each holds one conversation, and takes a request at a time."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass


@dataclass
class Slot:
    """A slot, and digests of what it last held."""

    number: int
    prompt: str = ""
    """Of the system prompt and the tools."""
    conversation: str = ""


class Slots:
    """The slots of one engine."""

    def __init__(self, count: int) -> None:
        self.count = count
        self.prompts_seen: set[str] = set()
        self._free = [Slot(number) for number in range(count)]
        self._changed = threading.Condition()

    @contextmanager
    def take(self, conversation: str) -> Iterator[Slot]:
        """Waits for a free slot, and prefers the one that holds this conversation."""
        with self._changed:
            self._changed.wait_for(lambda: self._free)
            own = [slot for slot in self._free if slot.conversation == conversation]
            unused = [slot for slot in self._free if not slot.conversation]
            # A batch starts a row as another ends, so the last one freed is the least missed.
            slot = (own or unused or self._free)[-1]
            self._free.remove(slot)
        try:
            yield slot
        finally:
            slot.conversation = conversation
            with self._changed:
                self._free.append(slot)
                self._changed.notify()
