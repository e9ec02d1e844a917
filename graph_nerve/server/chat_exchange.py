"""What one chat request does: it starts a run, answers its question, or is told where it stands.

The chat API has no conversation id: a caller sends all the messages again. So a request is known
by a digest of them, and a run that waits keeps a note of what each request was told.
"""

import asyncio
import json
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

from graph_nerve.context.config import History
from graph_nerve.core.errors import UsageError
from graph_nerve.core.events import QuestionAnswered
from graph_nerve.core.run import FINAL, UNDER_WAY, RunSummary
from graph_nerve.core.text import as_text, make_encodable
from graph_nerve.runs.execution.attach import Attachable
from graph_nerve.server.callers import Caller
from graph_nerve.server.chat_request import CompletionRequest
from graph_nerve.server.served import ServedTasklet, TaskRequest
from graph_nerve.server.service import Progress, Service
from graph_nerve.spec.tasklet import Tasklet
from graph_nerve.store.chat_notes import (
    Note,
    Turn,
    add_note,
    find_newest_run,
    read_notes,
    run_id_for,
)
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
    """A request's messages, and the run that they have left open. Its methods block."""

    def __init__(self, completion: CompletionRequest, identity: list[object], store: Store | None):
        """Only requests with the same `identity` can belong to one conversation."""
        self._store = store
        self._turns: dict[int, Turn] = {}
        said = digest_of(json.dumps(identity))  # It takes in the user's messages only.
        whole = digest_of(json.dumps(completion.inputs))  # It takes in every message.
        for index, message in enumerate(completion.messages):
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
        places = {turn.user_digest: place for place, turn in enumerate(self._earlier)}
        ranks: dict[str, tuple[int, bool]] = {}
        for run_id, notes in runs.items():
            answers = {note.turn.user_digest for note in notes if note.fact == _ANSWERED}
            ours = [note.turn for note in notes if note.turn.user_digest in places]
            if ours and answers <= {*places, self.last.user_digest}:
                ranks[run_id] = max(
                    (places[turn.user_digest], turn in self._earlier) for turn in ours
                )
        if not ranks:
            raise AnsweredElsewhere(
                f"the question of run {next(iter(runs))} has had another answer, so nothing was "
                "done with this message: go on from that answer, or start a new chat"
            )
        return max(ranks, key=ranks.__getitem__)  # Of equals, the first, which is the newest.

    def _follow_up(self, stored: StoredRun, notes: list[Note], index: int) -> OpenRun | None:
        earlier = {turn.user_digest for turn in self._earlier}
        facts = {note.fact for note in notes if note.turn.user_digest in earlier}
        if _ENDED in facts:
            return None
        run, secrets = stored.summary(), stored.config().secrets
        if run.question and run.status == "paused" and _describe_state(stored, run) in facts:
            return OpenRun(run, index, secrets, "answer")
        if any(
            note.turn.user_digest == self.last.user_digest and note.fact == _ANSWERED
            for note in notes
        ):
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


_UNREAD = (
    "(This comes from the earlier task, which went on elsewhere. Your last message was not read.)"
)


class Exchange:
    """A request of the chat API, and the run that replies to it."""

    def __init__(
        self,
        service: Service,
        served: ServedTasklet,
        completion: CompletionRequest,
        caller: Caller,
        chat_id: str | None,
        progress: Progress | None,
    ) -> None:
        self._service, self._served, self._completion = service, served, completion
        self._caller, self._progress = caller, progress
        server = service.site.name if service.site else None
        identity: list[object] = [server, served.name, caller.name, completion.user, chat_id]
        self._conversation = Conversation(completion, identity, service.options.store)

    async def prepare(self, *, is_retry: bool) -> Callable[[], Awaitable[RunSummary]]:
        """Returns the work to do. It raises first if the request is wrong, or there is no room."""
        found = await asyncio.to_thread(self._conversation.find_open_run)
        if is_retry and not found:
            found = await asyncio.to_thread(self._conversation.find_cut_off_run)
        if found and found.message_is != "answer":
            return partial(self._report, found)
        if found:
            work = partial(self._answer, found.run, self._read_answer(found))
        else:
            task = replace(self._completion.to_task(self._served), caller=self._caller)
            is_chat = bool(task.prompt) and isinstance(self._served.tasklet, Tasklet)
            conversation = self._completion.to_conversation(is_chat=is_chat)
            work = partial(self._start, task, conversation, is_chat)
        self._service.check_room()
        return work

    async def _start(
        self,
        task: TaskRequest,
        conversation: tuple[list[Attachable], History | None],
        is_chat: bool,
    ) -> RunSummary:
        async def start(attach: list[Attachable], history: History | None) -> RunSummary:
            run_id = run_id_for(self._conversation.last)
            return await self._service.run(
                self._served, task, self._progress, attach, history=history, run_id=run_id
            )

        try:
            run = await start(*conversation)
        except UsageError:
            # Nothing ran. A front end sends a file that we refused again with each message.
            fewer = self._completion.to_conversation(is_chat=is_chat, keeps_documents=False)
            if fewer == conversation:
                raise
            run = await start(*fewer)
        if run.status == "paused":
            await asyncio.to_thread(self._conversation.note_reply, run)
        return run

    def _read_answer(self, found: OpenRun) -> TaskRequest:
        """Returns the answer, with the run's secret inputs, since those were not stored."""
        message = self._completion.messages[-1]
        if message.files:
            raise UsageError("the answer to a question takes no attachment: send only its text")
        secrets = {name.lower() for name in found.secrets}
        inputs: dict[str, str] = {}
        if any(name.lower() in secrets for name in self._served.inputs):
            opening = self._completion.messages[: found.started_at + 1]
            task = self._completion.model_copy(update={"messages": opening}).to_task(self._served)
            inputs = {name: text for name, text in task.inputs.items() if name.lower() in secrets}
        return TaskRequest(make_encodable(message.text), inputs, self._caller)

    async def _answer(self, run: RunSummary, answer: TaskRequest) -> RunSummary:
        note = partial(self._conversation.note_answer, run)
        run = await self._service.answer(run, answer, answer.prompt or "", self._progress, note)
        await asyncio.to_thread(self._conversation.note_reply, run)
        return run

    async def _report(self, found: OpenRun) -> RunSummary:
        """Says where the run stands, and runs nothing."""
        run = self._service.point_to_page(found.run)
        await asyncio.to_thread(self._conversation.note_reply, run)
        if found.message_is == "repeat":
            return run
        if run.status == "complete":
            return run.model_copy(update={"result": f"{as_text(run.result)}\n\n{_UNREAD}"})
        if run.status == "paused" and run.question:
            return run.model_copy(update={"question": f"{run.question}\n\n{_UNREAD}"})
        return run
