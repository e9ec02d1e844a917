"""What the runs API and the web page let a caller do. Every method reads the store, and blocks.

A request is stored as a queued run before it is answered, so a crash loses none that was accepted.
"""

import hashlib
import json
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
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
from graph_nerve.runs.execution.reopening import (
    Reply,
    Stale,
    config_to_resume,
    refuse_stale,
    reopen,
    require_keys,
)
from graph_nerve.runs.execution.waiting import find_waiting
from graph_nerve.runs.options import Options, check_prompt, read_secrets, revise_config
from graph_nerve.runs.queue.follow import cancel_all
from graph_nerve.runs.start import new_run_id
from graph_nerve.server.answers import (
    check_early_answer,
    has_lapsed,
    may_yet_be_covered,
    read_reply,
    refuse_second_answer,
    reply_of,
)
from graph_nerve.server.background import Background
from graph_nerve.server.callers import Caller
from graph_nerve.server.messages import (
    Accepted,
    KeyReused,
    MissingKey,
    Resume,
    Start,
    UnknownRun,
)
from graph_nerve.server.served import PROMPT, ServedTasklet, TaskRequest
from graph_nerve.server.service import Busy, Service
from graph_nerve.server.site import Site
from graph_nerve.store.database import RunIsHeld
from graph_nerve.store.early_answers import EarlyAnswer, drop_answer, keep_answer, read_answers
from graph_nerve.store.listing import Listed, Selection
from graph_nerve.store.runs import Store, open_store
from graph_nerve.store.stored_run import StoredRun
from graph_nerve.store.tokens import digest_of

Uploaded = Sequence[tuple[str, bytes]]
"""Files, each a name with its content."""
Authorise = Callable[[StoredRun, RunConfig], RunConfig]
_HOOK_SECONDS = 30
_TURN_SECONDS = 5


class Submissions:
    """One server's runs, as each caller may see, start, answer and cancel them."""

    def __init__(self, service: Service, site: Site) -> None:
        self.service, self.site = service, site
        self._names = [served.tasklet.name for served in service.tasklets.values()]
        own = Selection(site.name, tasklets=self._names)
        self.background = Background(service, own, self.pass_on_answer)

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
            try:
                require_keys(config)
            except UsageError as error:
                raise MissingKey(str(error)) from None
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
        deadline = time.monotonic() + _TURN_SECONDS
        with self.open_run(caller, run_id) as stored:
            reply = read_reply(caller, body, command_digest)
            while True:
                refuse_second_answer(stored, reply)
                try:
                    if not self._keep_if_busy(caller, stored, reply):
                        self._reopen_in_turn(caller, stored, reply, _unchanged)
                    return Accepted(run_id=run_id, page=stored.config().page_of(run_id))
                except RunIsHeld:  # Another answer is being stored or applied, so look again.
                    if time.monotonic() > deadline:
                        raise
                    time.sleep(POLL_SECONDS)

    def _keep_if_busy(self, caller: Caller, stored: StoredRun, reply: Reply) -> bool:
        """A run that is doing one of its parallel calls gets the answer when it pauses again."""
        last_event, run = stored.last_event_number(), stored.summary()
        if run.status not in UNDER_WAY:
            return False
        waiting = {call.asked.key: call.asked for call in find_waiting(stored, run)}
        if reply.call not in waiting:
            refuse_stale(stored, run, reply)
        asked, config = waiting[reply.call or ""], stored.config()
        check_early_answer(asked, reply)
        if reply.approve is False and may_yet_be_covered(stored):
            raise RunIsHeld(stored.id)
        self.require_runnable(config)
        mask = self._mask(config)
        shown = digest_of(asked.command) if isinstance(asked, events.ApprovalRequested) else None
        early = EarlyAnswer(
            call=asked.key,
            by=caller.name,
            server=self.site.name,
            after_event=last_event,
            approve=reply.approve,
            text=mask(reply.text),
            reason=mask(reply.reason),
            command_digest=shown,
            always=reply.always,
            first_words=list(reply.first_words),
        )
        earlier = read_answers(stored).get(asked.key)
        if earlier and has_lapsed(stored, earlier):
            drop_answer(stored, earlier)
        if not keep_answer(stored, early):
            raise Stale("someone has answered that call already")
        self.pass_on_answer(stored.id)  # The run may have paused meanwhile.
        return True

    def pass_on_answer(self, run_id: str) -> None:
        """Gives a stopped run its next early answer. The sweep tries again if it can't now."""
        with suppress(RunIsHeld, Busy), open_store(self.service.options.store) as store:
            stored = StoredRun(store.database, run_id)
            if not self._list_due_answers(stored):
                return
            with self.service.admission(run_id):
                with stored.database.hold(run_id):
                    config = self._use_early_answer(stored)
                if config and not config.queue:
                    self.background.take(run_id)

    def _list_due_answers(self, stored: StoredRun) -> list[EarlyAnswer]:
        ours = [early for early in read_answers(stored).values() if early.server == self.site.name]
        # Denials go first, since an approval for the rest of the run may cover their calls.
        ours.sort(key=lambda early: early.approve is not False)
        return ours if ours and stored.final_summary() else []

    def _use_early_answer(self, stored: StoredRun) -> RunConfig | None:
        """Reopens the held run with the first answer that still holds, and notes any other."""
        for early in self._list_due_answers(stored):
            reply = reply_of(early)
            try:
                if has_lapsed(stored, early):
                    raise Stale("the run has stopped since")
                config = self._configure_again(stored, reply)
                self._reopen(stored, config, reply, early.by)
            except UsageError as error:
                text = f"the answer of {early.by} to call {early.call} was not used: {error}"
                stored.add(events.Notice(text=text, run_id=stored.id))
                drop_answer(stored, early)
            else:
                drop_answer(stored, early)
                return config
        return None

    def reopen(self, caller: Caller, run_id: str, reply: Reply, authorise: Authorise) -> Accepted:
        """Queues a run with a reply. `authorise` may refuse or revise it, while it is held."""
        with self.open_run(caller, run_id) as stored:
            if (run := stored.summary()).status in UNDER_WAY:
                refuse_stale(stored, run, reply)
            self._reopen_in_turn(caller, stored, reply, authorise)
            return Accepted(run_id=run_id, page=stored.config().page_of(run_id))

    def _reopen_in_turn(
        self, caller: Caller, stored: StoredRun, reply: Reply, authorise: Authorise
    ) -> None:
        """Raises `Busy` if too many runs wait, once the reply has passed every other check."""
        _wait_for_hooks(stored)
        with ExitStack() as place:
            admit = partial(place.enter_context, self.service.admission(stored.id))
            with stored.database.hold(stored.id):
                config = authorise(stored, self._configure_again(stored, reply))
                self._reopen(stored, config, replace(reply, on_accepted=admit), caller.name)
            if not config.queue:
                self.background.take(stored.id)

    def _reopen(self, stored: StoredRun, config: RunConfig, reply: Reply, by: str) -> None:
        def accept() -> None:
            self.require_runnable(config)
            if reply.on_accepted:
                reply.on_accepted()

        queued = events.RunQueued(run_id=stored.id, queue=config.queue or self.site.name)
        checked = replace(reply, on_accepted=accept)
        reopen(stored, config, checked, Options(approver=by), self._mask(config), queued)

    def _configure_again(self, stored: StoredRun, reply: Reply) -> RunConfig:
        config = config_to_resume(stored.config(), stored, self.service.options, reply.text)
        if not config.origin:
            return config
        # If a chat request started the run, its caller has had a reply and no longer waits.
        origin = config.origin.model_copy(update={"outlives_request": True})
        return config.model_copy(update={"origin": origin})

    def require_runnable(self, config: RunConfig) -> None:
        """Raises if this server lacks a key, a model, a tool or a secret that the run needs."""
        if not config.queue:
            require_keys(config)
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


def _unchanged(stored: StoredRun, config: RunConfig) -> RunConfig:
    return config


def _wait_for_hooks(stored: StoredRun) -> None:
    """A paused run is held while `on_pause` runs, and its link may be answered before that ends."""
    deadline = time.monotonic() + _HOOK_SECONDS
    while stored.final_summary() and stored.database.is_held(stored.id):
        if time.monotonic() > deadline:
            return
        time.sleep(POLL_SECONDS)
