"""What one chat request does: it starts a run, answers its question, or is told where it stands."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial

from graph_nerve.context.config import History
from graph_nerve.core.errors import UsageError
from graph_nerve.core.run import RunSummary
from graph_nerve.core.text import as_text, make_encodable
from graph_nerve.runs.execution.attach import Attachable
from graph_nerve.server.callers import Caller
from graph_nerve.server.chat_request import CompletionRequest
from graph_nerve.server.conversation import Conversation, OpenRun
from graph_nerve.server.served import ServedTasklet, TaskRequest
from graph_nerve.server.service import Progress, Service
from graph_nerve.spec.tasklet import Tasklet
from graph_nerve.store.chat_notes import run_id_for

_UNREAD = (
    "(This comes from the earlier task, which went on elsewhere. Your last message was not read.)"
)


class Exchange:
    """A request of the chat API, and the run that replies to it."""

    def __init__(
        self,
        service: Service,
        served: ServedTasklet,
        asked: CompletionRequest,
        caller: Caller,
        chat_id: str | None,
        progress: Progress | None,
    ) -> None:
        self._service, self._served, self._asked = service, served, asked
        self._caller, self._progress = caller, progress
        server = service.site.name if service.site else None
        identity: list[object] = [server, served.name, caller.name, asked.user, chat_id]
        self._conversation = Conversation(asked, identity, service.options.store)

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
            task = replace(self._asked.to_task(self._served), caller=self._caller)
            is_chat = bool(task.prompt) and isinstance(self._served.tasklet, Tasklet)
            whole = self._asked.to_conversation(is_chat=is_chat)
            work = partial(self._start, task, whole, is_chat)
        self._service.check_room()
        return work

    async def _start(
        self, task: TaskRequest, whole: tuple[list[Attachable], History | None], is_chat: bool
    ) -> RunSummary:
        async def start(attach: list[Attachable], history: History | None) -> RunSummary:
            run_id = run_id_for(self._conversation.last)
            return await self._service.run(
                self._served, task, self._progress, attach, history=history, run_id=run_id
            )

        try:
            run = await start(*whole)
        except UsageError:
            # Nothing ran. A front end sends a file that we refused again with each message.
            fewer = self._asked.to_conversation(is_chat=is_chat, keeps_documents=False)
            if fewer == whole:
                raise
            run = await start(*fewer)
        if run.status == "paused":
            await asyncio.to_thread(self._conversation.note_reply, run)
        return run

    def _read_answer(self, found: OpenRun) -> TaskRequest:
        """Returns the answer, with the run's secret inputs, since those were not stored."""
        message = self._asked.messages[-1]
        if message.files:
            raise UsageError("the answer to a question takes no attachment: send only its text")
        secrets = {name.lower() for name in found.secrets}
        inputs: dict[str, str] = {}
        if any(name.lower() in secrets for name in self._served.inputs):
            opening = self._asked.messages[: found.started_at + 1]
            task = self._asked.model_copy(update={"messages": opening}).to_task(self._served)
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
