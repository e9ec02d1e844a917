"""What the runs API and the web page let a caller do. Every method reads the store, and blocks.

A request is stored as a queued run before it is answered, so a crash loses none that was accepted.
"""

import hashlib
import json
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import islice

from graph_nerve.context.config import RunConfig
from graph_nerve.context.masking import mask_event
from graph_nerve.core import events
from graph_nerve.core.errors import UsageError
from graph_nerve.core.run import UNDER_WAY, RunSummary
from graph_nerve.core.secrets import Mask
from graph_nerve.machine.threads import POLL_SECONDS
from graph_nerve.runs.execution.attach import read_attachments, save_attachments
from graph_nerve.runs.execution.execution import first_event
from graph_nerve.runs.execution.reopening import Reply, config_to_resume, refuse_stale, reopen
from graph_nerve.runs.execution.waiting import find_waiting
from graph_nerve.runs.options import Options, check_prompt, read_secrets, revise_config
from graph_nerve.runs.queue.follow import cancel_all
from graph_nerve.runs.start import new_run_id
from graph_nerve.server.background import Background
from graph_nerve.server.callers import Caller
from graph_nerve.server.messages import (
    Accepted,
    Forbidden,
    KeyReused,
    Resume,
    Start,
    UnknownRun,
)
from graph_nerve.server.served import PROMPT, ServedTasklet, TaskRequest
from graph_nerve.server.service import Service
from graph_nerve.server.site import Site
from graph_nerve.store.database import RunIsHeld
from graph_nerve.store.listing import Listed, Selection
from graph_nerve.store.runs import Store, open_store
from graph_nerve.store.stored_run import StoredRun
from graph_nerve.store.tokens import digest_of

Uploaded = Sequence[tuple[str, bytes]]
"""Files, each a name with its content."""
_HOOK_SECONDS = 30
_TURN_SECONDS = 5


class Submissions:
    """One server's runs, as each caller may see, start, answer and cancel them."""

    def __init__(self, service: Service, site: Site) -> None:
        self.service, self.site = service, site
        self._names = [served.tasklet.name for served in service.tasklets.values()]
        self.background = Background(service, Selection(site.name, tasklets=self._names))

    def _visible_to(self, caller: Caller) -> Selection:
        if self.site.shows_all:
            return Selection()
        return Selection(self.site.name, None if caller.is_approver else caller.name, self._names)

    @contextmanager
    def open_run(self, caller: Caller, run_id: str) -> Iterator[StoredRun]:
        """Yields the run with this whole id. Another caller's run is refused as unknown."""
        with open_store(self.service.options.store) as store:
            stored = StoredRun(store.database, run_id)
            if not self._visible_to(caller).includes(stored):
                raise UnknownRun(f"there is no run '{run_id[:100]}' that {caller.name} may see")
            yield stored

    def select(self, caller: Caller, tasklet: str | None = None) -> Selection:
        """Returns the runs that the caller may see, of one tasklet if it is named."""
        selection = self._visible_to(caller)
        if not tasklet:
            return selection
        served = self.service.tasklets.get(tasklet)
        name = served.tasklet.name if served else tasklet
        is_visible = selection.tasklets is None or name in selection.tasklets
        return replace(selection, tasklets=[name] if is_visible else [])

    def list_runs(
        self,
        caller: Caller,
        limit: int,
        statuses: Collection[str] = (),
        tasklet: str | None = None,
        cursor: str | None = None,
    ) -> tuple[list[Listed], str | None]:
        """Returns some runs, and the cursor for the rest if there are more."""
        selection = self.select(caller, tasklet)
        with open_store(self.service.options.store) as store:
            found = list(islice(selection.list_runs(store.database, statuses, cursor), limit + 1))
        if len(found) <= limit:
            return found, None
        return found[:limit], found[limit - 1].cursor

    def start(
        self, caller: Caller, body: Start, key: str | None, attach: Uploaded = ()
    ) -> Accepted:
        """Stores a run. Its id comes from the idempotency `key`, so a repeat finds the same run."""
        request = digest_of(json.dumps(body.model_dump(), sort_keys=True))
        for name, data in attach:
            request = digest_of(f"{request} {name} {hashlib.sha256(data).hexdigest()}")
        scoped = json.dumps([self.site.name, caller.name, key])
        run_id = digest_of(scoped)[:20] if key else new_run_id()
        with open_store(self.service.options.store) as store:
            stored = StoredRun(store.database, run_id)
            if not (key and stored.exists()):
                served = self.service.find(body.tasklet)
                prompt = {PROMPT: body.prompt} if body.prompt else {}
                task = replace(served.read_task(body.inputs | prompt), caller=caller)
                self.queue_run(stored, served, task, attach, request)
            config = stored.config()
        if not config.origin or config.origin.request != request:
            raise KeyReused("this Idempotency-Key came with another request: use a new key")
        return Accepted(run_id=run_id, page=config.page_of(run_id))

    def queue_run(
        self,
        stored: StoredRun,
        served: ServedTasklet,
        task: TaskRequest,
        attach: Uploaded,
        request: str | None = None,
    ) -> None:
        """Stores a run, which goes on in its turn. Raises `Busy` if too many wait."""
        with self.service.admission(stored.id):
            self._create(stored, self._configure(served, task, attach, request), attach)

    def _configure(
        self, served: ServedTasklet, task: TaskRequest, attach: Uploaded, request: str | None
    ) -> RunConfig:
        config = self.service.configure(served, task, attach)
        hidden = {name.lower() for name in task.inputs} & {name.lower() for name in config.secrets}
        if hidden:
            raise UsageError(
                f"the input {min(hidden)} is or holds a secret, which can't be stored for a run "
                "that outlives its request: set it on the server"
            )
        assert config.origin
        update = {"owner": task.caller.name, "request": request, "outlives_request": True}
        return config.model_copy(update={"origin": config.origin.model_copy(update=update)})

    def _create(self, stored: StoredRun, config: RunConfig, attach: Uploaded) -> None:
        try:
            if self.service.queue:
                from graph_nerve.runs.queue.submit import submit

                [_] = submit({stored.id: config}, attach, self.service.queue, lambda note: None)
                return
            files = read_attachments(attach, self._mask(config))
            config = config.model_copy(update={"attachments": list(files)})
            started = mask_event(first_event(config, config.generator or ""), self._mask(config))
            with Store(stored.database).reserve(stored.id):
                save_attachments(files, stored)
                stored.create(config, [started, events.RunQueued(queue=self.site.name)])
            self.background.take(stored.id)
        except UsageError:
            if not stored.exists():  # Else the same key has come twice at once.
                raise

    def answer(
        self, caller: Caller, run_id: str, body: Resume, command_digest: str | None = None
    ) -> Accepted:
        """Stores an answer. The page passes the digest of the command that it has shown."""
        check_prompt(body.prompt)
        with self.open_run(caller, run_id):  # Another's run is unknown, whatever is sent to it.
            reply = _read_reply(caller, body, command_digest)
        return self.reopen(caller, run_id, reply)

    def reopen(
        self,
        caller: Caller,
        run_id: str,
        reply: Reply,
        authorise: Callable[[StoredRun, RunConfig], RunConfig] = lambda stored, config: config,
    ) -> Accepted:
        """Queues a run with a reply. `authorise` may refuse or revise it, while it is held."""
        with self.open_run(caller, run_id) as stored:
            _wait_for_turn(stored, reply)
            _wait_for_hooks(stored)
            with stored.database.hold(run_id):
                config = authorise(stored, self._configure_again(stored, reply))
                queued = events.RunQueued(run_id=run_id, queue=config.queue or self.site.name)
                options = Options(approver=caller.name)
                reply = replace(reply, on_accepted=partial(self.require_runnable, config))
                reopen(stored, config, reply, options, self._mask(config), queued)
        if not config.queue:
            self.background.take(run_id)
        return Accepted(run_id=run_id, page=config.page_of(run_id))

    def _configure_again(self, stored: StoredRun, reply: Reply) -> RunConfig:
        config = config_to_resume(stored.config(), stored, self.service.options, reply.text)
        if not config.origin:
            return config
        # If a chat request started the run, its caller has had a reply and no longer waits.
        origin = config.origin.model_copy(update={"outlives_request": True})
        return config.model_copy(update={"origin": origin})

    def require_runnable(self, config: RunConfig) -> None:
        """Raises if this server lacks a model, a tool or a secret, before the answer is used up."""
        if not config.queue:
            revise_config(config, Options())
            read_secrets(config, self.service.options)
            config.with_written_secrets(self.service.options.variables)

    def cancel(self, caller: Caller, run_id: str) -> RunSummary:
        with self.open_run(caller, run_id) as stored:
            was_open = stored.summary().status in (*UNDER_WAY, "paused")
            [run] = cancel_all([stored], caller.name)
            if was_open and run.status in (*UNDER_WAY, "cancelled"):
                text = f"{caller.name} cancelled the run"
                stored.add(events.Notice(level="info", text=text, run_id=run_id))
            return run

    def _mask(self, config: RunConfig) -> Mask:
        return config.mask(self.service.options.variables)


def _read_reply(caller: Caller, body: Resume, command_digest: str | None) -> Reply:
    if (body.always or body.first_words) and not body.approve:
        raise UsageError("'always' and 'first_words' widen an approval: send 'approve': true")
    if body.approve is None:
        if body.prompt is None:
            raise UsageError("send 'approve' and 'call', or the answer to a question as 'prompt'")
        return Reply(text=body.prompt, call=body.call, only_answers=True)
    if not caller.is_approver:
        raise Forbidden("only an approver may approve or deny: `token add NAME --approver`")
    if body.call is None:
        raise UsageError("'approve' needs 'call': the 'key' of one of the run's 'approvals'")
    if body.approve and body.prompt:
        raise UsageError("only a denial takes a reason: deny the call, or leave the reason out")
    if body.command is not None:
        command_digest = digest_of(body.command)
    return Reply(
        approve=body.approve,
        call=body.call,
        reason=body.prompt or "",
        command_digest=command_digest,
        always=body.always,
        first_words=body.first_words,
        only_answers=True,
    )


def _wait_for_turn(stored: StoredRun, reply: Reply) -> None:
    """A run that is doing one of its parallel calls takes the next answer when it pauses again."""
    deadline = time.monotonic() + _TURN_SECONDS
    while (run := stored.summary()).status in UNDER_WAY:
        if all(call.asked.key != reply.call for call in find_waiting(stored, run)):
            refuse_stale(stored, run, reply)
            return
        if time.monotonic() > deadline:
            raise RunIsHeld(stored.id)
        time.sleep(POLL_SECONDS)


def _wait_for_hooks(stored: StoredRun) -> None:
    """A paused run is held while `on_pause` runs, and its link may be answered before that ends."""
    deadline = time.monotonic() + _HOOK_SECONDS
    while stored.final_summary() and stored.database.is_held(stored.id):
        if time.monotonic() > deadline:
            return
        time.sleep(POLL_SECONDS)
