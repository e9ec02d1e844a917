"""Streaming a reply or a command's output as it arrives, with its secrets masked."""

import re
from collections import defaultdict
from typing import Any

from graph_nerve.context.run import RunContext
from graph_nerve.core.events import Delta, DeltaSource
from graph_nerve.models.replies import THOUGHT_TAGS

MAX_CHARACTERS = 1_000_000
_OPENINGS = [f"<{tag}>" for tag in THOUGHT_TAGS]


class Abandoned(Exception):
    """Raised to stop a reply that is still arriving after its stream was closed."""


class DeltaStream:
    """Emits the deltas of one reply or call. It holds back text that may begin a secret."""

    def __init__(self, run: RunContext, **place: Any) -> None:
        self._run, self._place = run, place
        self._held: dict[DeltaSource, str] = defaultdict(str)
        self._room = MAX_CHARACTERS
        self._is_open = True
        self._undecided: str | None = ""
        """Text that may yet turn out to be part of a reasoning tag. None once the reply is on."""
        self._closing_tag = ""
        self.reply: list[str] = []
        """The pieces of the reply's text that have been shown."""

    def __call__(self, source: DeltaSource, text: str) -> None:
        if not self._is_open:
            raise Abandoned
        if self._run.on_delta and self._room > 0:
            if source == "reply" and self._undecided is not None:
                self._split_reasoning(self._undecided + text)
            else:
                self._add(source, text)

    def finish(self) -> None:
        self._add("reasoning" if self._closing_tag else "reply", self._undecided or "")
        for source, text in self._held.items():
            self._send(source, text)

    def close(self) -> None:
        self._is_open = False

    def _split_reasoning(self, text: str) -> None:
        """Separates a leading block of reasoning, such as `<think>`, from the reply after it."""
        if not self._closing_tag:
            start = text.lstrip()
            opening = re.match("|".join(_OPENINGS), start)
            if opening:
                self._closing_tag = f"</{opening[0][1:]}"
                text = start[opening.end() :]
            elif any(tag.startswith(start) for tag in _OPENINGS):
                self._undecided = text
                return
            else:
                self._undecided = None
                self._add("reply", text)
                return
        thought, is_closed, reply = text.partition(self._closing_tag)
        if is_closed:
            self._undecided = None
            self._add("reasoning", thought)
        else:  # Hold the end back, since the closing tag may arrive in pieces.
            held = len(self._closing_tag)
            self._undecided = thought[-held:]
            self._add("reasoning", thought[:-held])
        self._add("reply", reply)

    def _add(self, source: DeltaSource, text: str) -> None:
        text = self._held[source] + text
        safe = self._run.mask.safe_length(text)
        self._held[source] = text[safe:]
        self._send(source, text[:safe])

    def _send(self, source: DeltaSource, text: str) -> None:
        if text and self._room > 0:
            self._room -= len(text)
            if source == "reply":
                self.reply.append(text)
            self._run.emit(Delta(source=source, text=text, **self._place))
