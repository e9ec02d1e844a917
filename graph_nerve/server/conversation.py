"""Finding the run that a chat's next message belongs to. Every method reads the store, and blocks.

The chat API has no conversation id: a caller sends all the messages again. So a request is known
by a digest of them, and a run that waits keeps a note of what each request was told.
"""

import json
from dataclasses import dataclass
from typing import Literal

from graph_nerve.core.errors import UsageError
from graph_nerve.core.events import QuestionAnswered
from graph_nerve.core.run import FINAL, UNDER_WAY, RunSummary
from graph_nerve.server.chat_request import CompletionRequest
from graph_nerve.store.chat_notes import Note, Turn, add_note, find_newest_run, read_notes
from graph_nerve.store.runs import Store, open_store
from graph_nerve.store.stored_run import StoredRun
from graph_nerve.store.tokens import digest_of

_ANSWERED = "answered"
_ENDED = "ended"
_WAITING = "waiting"
_ENDED_BY_ITSELF = (*FINAL, "limit", "failed")


class AnsweredElsewhere(UsageError):
    """The question of this conversation's run has had another answer."""


@dataclass(frozen=True)
class OpenRun:
    """A run that waited or was cut off, whose ending this conversation has not been told."""

    run: RunSummary
    started_at: int
    """The index of the message that started it."""
    secrets: list[str]
    message_is: Literal["answer", "repeat", "unread"]
    """What the last message is to it: the answer that it waits for, one that it has, or neither."""


class Conversation:
    """One request's messages, and the run that they have left open."""

    def __init__(self, asked: CompletionRequest, identity: list[object], store: Store | None):
        """Only requests with the same `identity` can belong to one conversation."""
        self._store = store
        self._turns: dict[int, Turn] = {}
        said, whole = digest_of(json.dumps(identity)), digest_of(json.dumps(asked.inputs))
        for index, message in enumerate(asked.messages):
            content = json.dumps([message.text, [part.model_dump() for part in message.files]])
            whole = digest_of(whole + ascii(message.role) + content)
            if message.role == "user":
                said = digest_of(said + content)
                self._turns[index] = Turn(said, whole)
        *self._earlier, self.last = self._turns.values()

    def find_open_run(self) -> OpenRun | None:
        """Returns None if the last message is to start a run."""
        with open_store(self._store) as store:
            for index, turn in reversed(self._turns.items()):
                runs = read_notes(store.database, turn)
                if turn == self.last:
                    found = self._find_repeated(store, runs, index)
                    if found:
                        return found
                elif runs:
                    run_id = self._choose_run(runs)
                    return self._follow_up(StoredRun(store.database, run_id), runs[run_id], index)
        return None

    def find_cut_off_run(self) -> OpenRun | None:
        """For a client's automatic retry: returns the run of the attempt that it has given up."""
        with open_store(self._store) as store:
            stored = find_newest_run(store.database, self.last)
            if not stored:
                return None
            run, notes = stored.summary(), read_notes(store.database, self.last).get(stored.id, [])
            if run.status in _ENDED_BY_ITSELF or any(note.fact == _ENDED for note in notes):
                return None
            return OpenRun(run, max(self._turns), stored.config().secrets, "repeat")

    def note_answer(self, run: RunSummary) -> None:
        with open_store(self._store) as store:
            add_note(StoredRun(store.database, run.run_id), Note(self.last, _ANSWERED))

    def note_reply(self, run: RunSummary) -> None:
        """Notes that the reply to this request says where the run stands."""
        with open_store(self._store) as store:
            stored = StoredRun(store.database, run.run_id)
            add_note(stored, Note(self.last, _describe_state(stored, run)))

    def _find_repeated(
        self, store: Store, runs: dict[str, list[Note]], index: int
    ) -> OpenRun | None:
        """Finds a run that this very request has started, and that still waits for its reply."""
        for run_id, notes in runs.items():
            facts = {note.fact for note in notes}
            if facts & {_ANSWERED, _ENDED} or all(note.turn != self.last for note in notes):
                continue
            stored = StoredRun(store.database, run_id)
            run = stored.summary()
            if run.status in ("paused", *UNDER_WAY):
                return OpenRun(run, index, stored.config().secrets, "repeat")
        return None

    def _choose_run(self, runs: dict[str, list[Note]]) -> str:
        """Of runs that began with the same words, returns the one that followed ours furthest."""
        places = {turn.said: place for place, turn in enumerate(self._earlier)}
        ranks: dict[str, tuple[int, bool]] = {}
        for run_id, notes in runs.items():
            answers = {note.turn.said for note in notes if note.fact == _ANSWERED}
            ours = [note.turn for note in notes if note.turn.said in places]
            if ours and answers <= {*places, self.last.said}:
                ranks[run_id] = max((places[turn.said], turn in self._earlier) for turn in ours)
        if not ranks:
            raise AnsweredElsewhere(
                f"the question of run {next(iter(runs))} has had another answer, so nothing was "
                "done with this message: go on from that answer, or start a new chat"
            )
        return max(ranks, key=ranks.__getitem__)  # Of equals, the first, which is the newest.

    def _follow_up(self, stored: StoredRun, notes: list[Note], index: int) -> OpenRun | None:
        earlier = {turn.said for turn in self._earlier}
        told = {note.fact for note in notes if note.turn.said in earlier}
        if _ENDED in told:
            return None
        run, secrets = stored.summary(), stored.config().secrets
        if run.question and run.status == "paused" and _describe_state(stored, run) in told:
            return OpenRun(run, index, secrets, "answer")
        if any(note.turn.said == self.last.said and note.fact == _ANSWERED for note in notes):
            return OpenRun(run, index, secrets, "repeat")
        return OpenRun(run, index, secrets, "unread")


def _describe_state(stored: StoredRun, run: RunSummary) -> str:
    """Names where the run stands. Two questions in the same words get different names."""
    if run.status == "paused" and run.question:
        answers = sum(isinstance(event, QuestionAnswered) for event in stored.events())
        return f"question {answers + 1} {digest_of(json.dumps(run.question))}"
    if run.status in ("paused", *UNDER_WAY):
        return _WAITING
    return _ENDED
