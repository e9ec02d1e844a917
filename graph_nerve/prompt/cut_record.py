"""What the system prompt keeps of the history that is cut: the user's words, and the calls.

It is written from the public messages at each cut, so it needs no help from the model, and never
becomes a copy of a copy.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from langchain_core.messages import AnyMessage

from graph_nerve.core.archive import Entry, list_entries
from graph_nerve.core.conversation import is_steering
from graph_nerve.core.text import as_text, clip, count_tokens, shorten
from graph_nerve.prompt.draft import Draft
from graph_nerve.prompt.notes import last_lines
from graph_nerve.prompt.window import is_from_user

_IN_HAND = "the request in hand, unless the user writes again below"
_SHORTEST_MESSAGE = 130
_OVERFLOW_LINE = 60


class Section(NamedTuple):
    """A section of the system prompt, and how many entries it holds and lacks."""

    text: str = ""
    kept: int = 0
    moved: int = 0


@dataclass(frozen=True)
class _Said:
    id: str
    label: str
    text: str

    def line(self, tokens: int) -> str:
        if _IN_HAND in self.label:
            tokens *= 2
        text = clip(self.text, tokens, lambda offset: f": read_output with id {self.id} shows them")
        return f"[{self.id}{self.label}] {text}"


def record_cut(draft: Draft, kept: Sequence[AnyMessage], free: int) -> tuple[Section, Section]:
    """Returns the user's words and the calls that come before `kept`, in shares of `free`."""
    entries = _entries_of_task(draft)
    kept_ids = {message.id for message in kept if message.id}
    places = (place for place, entry in enumerate(entries) if entry.message.id in kept_ids)
    cut = entries[: next(places, len(entries))]
    said = _find_said(draft, entries, cut, still_shown=sum(map(is_from_user, kept)))
    calls = [entry for entry in cut if entry.call]
    return _fit_said(said, min(free // 4, 16000)), _fit_calls(draft, calls, min(free // 4, 8000))


def _entries_of_task(draft: Draft) -> list[Entry]:
    """A compiled graph's thread may hold earlier tasks, whose requests no longer count."""
    entries = list_entries(draft.state["messages"])
    first = draft.window.get("first_message")
    places = (place for place, entry in enumerate(entries) if entry.message.id == first)
    return entries[next(places, 0) :]


def _find_said(
    draft: Draft, entries: list[Entry], cut: list[Entry], still_shown: int
) -> list[_Said]:
    """Returns the user's messages and answers. The first message alone needs no record."""
    mask = draft.agent.run.mask
    messages = [entry for entry in entries if entry.message.type == "human"]
    requests = [entry.id for entry in messages if not is_steering(entry.message)]
    gone = {entry.id for entry in messages[: len(messages) - still_shown]}
    cut_ids = {entry.id for entry in cut}
    said = []
    for entry in entries:
        if entry.call and entry.is_from_user and entry.id in cut_ids:
            question = shorten(mask(" ".join(map(as_text, entry.call["args"].values()))), 200)
            said.append(_Said(entry.id, f', answering "{question}"', mask(entry.text)))
        elif entry.id in gone:
            label, text = "", mask(entry.text)
            if entry.id in requests[-1:]:
                label = f", {_IN_HAND}"
            elif is_steering(entry.message):
                label = ", while you worked"
            if entry is entries[0] and count_tokens(text) > _SHORTEST_MESSAGE:
                text = "(It is the first message below.)"
            said.append(_Said(entry.id, label, text))
    if len(said) == 1 and said[0].id == entries[0].id:
        return []
    return said


def _fit_said(said: list[_Said], tokens: int) -> Section:
    """Shortens the longest messages first. Only then do whole ones go, from the middle."""
    if not said:
        return Section()
    closing = []
    if not any(_IN_HAND in words.label for words in said):
        closing = ["The request in hand is the user's latest, below."]
    elif _IN_HAND not in said[0].label:
        closing = ["The first message below is how this began. It is not a new request."]
    longest = tokens
    while longest > _SHORTEST_MESSAGE and _size([words.line(longest) for words in said]) > tokens:
        longest = max(longest * 4 // 5, _SHORTEST_MESSAGE)
    lines = [words.line(longest) for words in said]
    if _size(lines) <= tokens:
        return Section("\n".join(lines + closing), len(lines))

    # A repeat, such as "Go on.", says nothing new. Standing rules tend to come early.
    latest = {words.text: words for words in said}
    lines = [
        words.line(longest)
        for words in said
        if latest[words.text] is words or _IN_HAND in words.label
    ]
    tokens -= _OVERFLOW_LINE
    late = last_lines(lines, tokens * 2 // 3)
    earlier = lines[: len(lines) - len(late)]
    early = last_lines(earlier[::-1], tokens - _size(late))[::-1]
    moved = len(said) - len(early) - len(late)
    note = f"({moved} more are not shown: read_output with id user has them all.)"
    return Section("\n".join([*early, note, *late, *closing]), len(said) - moved, moved)


def _fit_calls(draft: Draft, calls: list[Entry], tokens: int) -> Section:
    lines = [entry.describe_call(draft.agent.run.mask) for entry in calls]
    if _size(lines) <= tokens:
        return Section("\n".join(lines), len(lines))
    lines = last_lines(lines, tokens - _OVERFLOW_LINE)
    moved = calls[: len(calls) - len(lines)]
    names = Counter(entry.call["name"] for entry in moved if entry.call)
    most = ", ".join(f"{count} of {name}" for name, count in names.most_common(3))
    note = f"({len(moved)} earlier calls, with {most}: read_output with id calls lists them.)"
    return Section("\n".join([note, *lines]), len(lines), len(moved))


def _size(lines: list[str]) -> int:
    return sum(count_tokens(line) + 1 for line in lines)
