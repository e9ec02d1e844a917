"""The inbox: a card for each call that waits, oldest first."""

import shlex
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from graph_nerve.core.allow import split_plain_command, suggest_first_words
from graph_nerve.core.errors import UsageError
from graph_nerve.core.events import ApprovalRequested
from graph_nerve.core.run import UNDER_WAY, RunSummary
from graph_nerve.runs.execution.waiting import Asked, find_waiting
from graph_nerve.server.answers import has_lapsed
from graph_nerve.server.callers import Caller
from graph_nerve.server.submissions import Submissions
from graph_nerve.store.early_answers import read_answers
from graph_nerve.store.runs import open_store
from graph_nerve.store.stored_run import StoredRun
from graph_nerve.store.tokens import digest_of
from graph_nerve.views.event_lines import format_cover
from graph_nerve.views.text import format_count

_RUNS_SHOWN = 100
_LINES_SHOWN = 12
_DIFF_MARKS = {"+": "added", "-": "removed", "@": "place"}
Line = tuple[str, str]
"""The class that colours a line, and its text."""


class Folded(NamedTuple):
    """What is to be approved. Only the middle of a long diff is folded, and never a command."""

    head: list[Line]
    middle: list[Line]
    tail: list[Line]


@dataclass(frozen=True)
class Card:
    """A call that waits, with what a person needs to answer it."""

    run: RunSummary
    asked: Asked
    since: float
    started_by: str | None
    folder: Path | None
    """None if it runs in a worker's copy."""

    @property
    def id(self) -> str:
        """Changes with what is asked, so a card on the page never comes to mean something else."""
        asked = self.asked
        text = asked.command if isinstance(asked, ApprovalRequested) else asked.question
        return "card-" + digest_of(f"{self.run.run_id} {asked.key} {text}")[:20]

    @property
    def waited(self) -> str:
        seconds = time.time() - self.since
        for unit, length in (("day", 86400), ("hour", 3600), ("minute", 60)):
            if seconds >= length:
                return format_count(int(seconds // length), unit)
        return "under a minute"

    @property
    def cover(self) -> str:
        """What an approval for the rest of the run would cover."""
        assert isinstance(self.asked, ApprovalRequested)
        return format_cover(self.asked.edits_in)

    @property
    def first_words(self) -> str | None:
        """The words to suggest, which may be empty. None unless the call is a plain command."""
        assert isinstance(self.asked, ApprovalRequested)
        words = self.asked.runs_command and split_plain_command(self.asked.command)
        return shlex.join(suggest_first_words(words)) if words else None

    @property
    def lines(self) -> Folded:
        assert isinstance(self.asked, ApprovalRequested)
        lines = []
        is_diff = False
        end_of_diff = 0  # A warning may follow the diff, and must stay in sight.
        for text in self.asked.command.replace("\r\n", "\n").removesuffix("\n").split("\n"):
            is_diff |= text.startswith("@@") and not self.asked.runs_command
            kind = _DIFF_MARKS.get(text[:1], "kept") if is_diff else "kept"
            lines.append((kind, text))
            if kind != "kept":
                end_of_diff = len(lines)
        if self.asked.edits_in and not is_diff:  # A new file's text, with no warning after it.
            end_of_diff = len(lines)
        if end_of_diff <= 2 * _LINES_SHOWN:
            return Folded(lines, [], [])
        return Folded(lines[:_LINES_SHOWN], lines[_LINES_SHOWN:end_of_diff], lines[end_of_diff:])


class Inbox(NamedTuple):
    """The cards on a screen."""

    cards: list[Card]
    later_runs: list[RunSummary]
    """The runs that wait too, and get their cards as older ones are answered."""

    @property
    def later_calls(self) -> int:
        return sum(len(run.approvals) + bool(run.question) for run in self.later_runs)

    @property
    def total(self) -> int:
        return len(self.cards) + self.later_calls


def read_inbox(submissions: Submissions, caller: Caller) -> Inbox:
    found, _ = submissions.list_runs(caller, sys.maxsize - 1, ["paused", *UNDER_WAY])
    runs = [listed.run for listed in found]
    paused = [run for run in runs if run.status == "paused" and (run.approvals or run.question)]
    paused.sort(key=lambda run: min((call.time for call in run.approvals), default=run.started))
    # A run that is doing one of its parallel calls still waits for the others.
    busy = [run for run in runs if run.status in UNDER_WAY and run.steps]
    cards = []
    with open_store(submissions.service.options.store) as store:
        for run in [*paused[:_RUNS_SHOWN], *busy]:
            with suppress(UsageError):  # It has just been removed.
                cards += list_cards(StoredRun(store.database, run.run_id), run)
    cards.sort(key=lambda card: card.since)
    return Inbox(cards, paused[_RUNS_SHOWN:])


def list_cards(stored: StoredRun, run: RunSummary) -> list[Card]:
    calls = find_waiting(stored, run)
    if not calls:
        return []
    answered = {key for key, early in read_answers(stored).items() if not has_lapsed(stored, early)}
    calls = [call for call in calls if call.asked.key not in answered]
    config = stored.config()
    started_by = config.origin.by if config.origin else None
    folder = None if config.queue else config.working_folder
    return [Card(run, call.asked, call.since, started_by, folder) for call in calls]
