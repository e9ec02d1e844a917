"""What the runs API and the web page let a caller do. Every method reads the store, and blocks.

A request is stored as a queued run before it is answered, so a crash loses none that was accepted.
"""

import json
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice

from graph_nerve.context.config import RunConfig
from graph_nerve.context.masking import mask_event
from graph_nerve.core import events
from graph_nerve.core.errors import UsageError
from graph_nerve.core.run import RunSummary
from graph_nerve.core.secrets import Mask
from graph_nerve.core.text import shorten
from graph_nerve.machine.threads import POLL_SECONDS
from graph_nerve.runs.execution.execution import first_event
from graph_nerve.runs.execution.reopening import config_to_resume, make_reply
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
    Stale,
    Start,
    UnknownRun,
)
from graph_nerve.server.served import PROMPT
from graph_nerve.server.service import Service
from graph_nerve.server.site import Site
from graph_nerve.store.listing import Listed, Selection
from graph_nerve.store.runs import Store, open_store
from graph_nerve.store.stored_run import StoredRun
from graph_nerve.store.tokens import digest_of

_HOOK_SECONDS = 30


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
        """Yields the run with this whole id. Another's run is as unknown as one that never was."""
        with open_store(self.service.options.store) as store:
            stored = StoredRun(store.database, run_id)
            if not self._visible_to(caller).includes(stored):
                raise UnknownRun(f"there is no run '{run_id[:100]}' that {caller.name} may see")
            yield stored

    def list_runs(
        self,
        caller: Caller,
        limit: int,
        statuses: Collection[str] = (),
        tasklet: str | None = None,
        cursor: str | None = None,
    ) -> tuple[list[Listed], str | None]:
        """Returns some runs, and the cursor for the rest if there are more."""
        selection = self._visible_to(caller)
        if tasklet:
            served = self.service.tasklets.get(tasklet)
            name = served.tasklet.name if served else tasklet
            is_visible = selection.tasklets is None or name in selection.tasklets
            selection = replace(selection, tasklets=[name] * is_visible)
        with open_store(self.service.options.store) as store:
            found = list(islice(selection.list_runs(store.database, statuses, cursor), limit + 1))
        return found[:limit], found[limit - 1].cursor if len(found) > limit else None

    def start(self, caller: Caller, asked: Start, key: str | None) -> Accepted:
        """Stores a run. Its id comes from the idempotency `key`, so that no second can be made."""
        request = digest_of(json.dumps(asked.model_dump(), sort_keys=True))
        scoped = json.dumps([self.site.name, caller.name, key])
        run_id = digest_of(scoped)[:20] if key else new_run_id()
        with open_store(self.service.options.store) as store:
            stored = StoredRun(store.database, run_id)
            if not (key and stored.exists()):
                with self.service.admission():
                    self._create(store, stored, self._configure(caller, asked, request))
            config = stored.config()
        if not config.origin or config.origin.request != request:
            raise KeyReused("this Idempotency-Key came with another request: use a new key")
        return Accepted(run_id=run_id, page=config.page_of(run_id))

    def _configure(self, caller: Caller, asked: Start, request: str) -> RunConfig:
        served = self.service.find(asked.tasklet)
        task = served.read_task(asked.inputs | ({PROMPT: asked.prompt} if asked.prompt else {}))
        config = self.service.configure(served, replace(task, caller=caller))
        if hidden := {name.lower() for name in task.inputs} & {*map(str.lower, config.secrets)}:
            raise UsageError(
                f"the input {min(hidden)} is or holds a secret, which can't be stored for a run "
                "that outlives its request: set it on the server"
            )
        assert config.origin
        own = {"owner": caller.name, "request": request, "outlives_request": True}
        return config.model_copy(update={"origin": config.origin.model_copy(update=own)})

    def _create(self, store: Store, stored: StoredRun, config: RunConfig) -> None:
        try:
            if self.service.queue:
                from graph_nerve.runs.queue.submit import submit

                [_] = submit({stored.id: config}, (), self.service.queue, lambda note: None)
                return
            started = mask_event(first_event(config, config.generator or ""), self._mask(config))
            with store.reserve(stored.id):
                stored.create(config, [started, events.RunQueued(queue=self.site.name)])
            self.background.take(stored.id)
        except UsageError:
            if not stored.exists():  # Else the same key has come twice at once.
                raise

    def resume(
        self, caller: Caller, run_id: str, asked: Resume, shown: str | None = None
    ) -> Accepted:
        """Stores an answer. `shown` is the digest of the command that an approval is for."""
        check_prompt(asked.prompt)
        shown = shown if asked.command is None else digest_of(asked.command)
        with self.open_run(caller, run_id) as stored:
            _check_answer(caller, asked)
            _wait_for_hooks(stored)
            with stored.database.hold(run_id):
                config = config_to_resume(stored.config(), stored, self.service.options, None)
                if config.origin:  # A chat's caller has had its reply, and won't wait for the rest.
                    origin = config.origin.model_copy(update={"outlives_request": True})
                    config = config.model_copy(update={"origin": origin})
                opening = self._make_opening(caller, stored, config, asked, shown)
                self._queue_again(stored, config, opening)
        if not config.queue:
            self.background.take(run_id)
        return Accepted(run_id=run_id, page=config.page_of(run_id))

    def _make_opening(
        self, caller: Caller, stored: StoredRun, config: RunConfig, asked: Resume, shown: str | None
    ) -> list[events.Event]:
        run, mask = stored.summary(), self._mask(config)
        if run.status != "paused":
            raise Stale(f"run {run.run_id} is {run.status}, and waits for no answer")
        queued = events.RunQueued(run_id=stored.id, queue=config.queue or self.site.name)
        if asked.approve is None:
            question = find_question(stored, run)
            if not question or asked.call not in (None, question.key):
                raise _explain_stale(run, "an answer to that question")
            reply = make_reply(stored, run, asked.prompt, Options(approver=caller.name), mask)
            return [queued, *reply]
        request = next((one for one in run.approvals if one.key == asked.call), None)
        if not request:
            raise _explain_stale(run, "approval of that call")
        if shown not in (None, digest_of(request.command)):
            raise Stale("the call has changed since it was shown: read it again")
        reason = mask(asked.prompt or "")
        queued.answer = events.Answer(
            question=request, approved=asked.approve, by=caller.name, reason=reason
        )
        return [queued]

    def _queue_again(
        self, stored: StoredRun, config: RunConfig, opening: list[events.Event]
    ) -> None:
        if config.queue:
            from graph_nerve.runs.queue.temporal import open_queue

            with open_queue(config.queue, stored.database) as call_worker:
                call_worker(stored.id)
                stored.reopen(config, opening)
        else:  # These raise if the run can't go on here, before the answer is used up.
            revise_config(config, Options())
            read_secrets(config, self.service.options)
            config.with_written_secrets(self.service.options.variables)
            stored.reopen(config, opening)

    def cancel(self, caller: Caller, run_id: str) -> RunSummary:
        with self.open_run(caller, run_id) as stored:
            return cancel_all([stored])[0]

    def _mask(self, config: RunConfig) -> Mask:
        return config.mask(self.service.options.variables)


def _check_answer(caller: Caller, asked: Resume) -> None:
    if asked.approve is None:
        if asked.prompt is None:
            raise UsageError("send 'approve' and 'call', or the answer to a question as 'prompt'")
    elif not caller.is_approver:
        raise Forbidden("only an approver may approve or deny: `token add NAME --approver`")
    elif asked.call is None:
        raise UsageError("'approve' needs 'call': the 'key' of one of the run's 'approvals'")
    elif asked.approve and asked.prompt:
        raise UsageError("only a denial takes a reason: deny the call, or leave the reason out")


def _explain_stale(run: RunSummary, sent: str) -> Stale:
    """Returns the refusal of an answer, with what the run does wait for."""
    keys = ", ".join(one.key for one in run.approvals)
    awaited = [f"approval of call {shorten(keys, 200)}"] * bool(keys)
    awaited += [f"an answer to: {shorten(run.question, 200)}"] if run.question else []
    instead = f": it waits for {', and '.join(awaited)}" * bool(awaited)
    return Stale(f"run {run.run_id} doesn't wait for {sent}{instead}")


def _wait_for_hooks(stored: StoredRun) -> None:
    """A paused run is held while `on_pause` runs, and its link may be answered before that ends."""
    deadline = time.monotonic() + _HOOK_SECONDS
    while stored.final_summary() and stored.database.is_held(stored.id):
        if time.monotonic() > deadline:
            return
        time.sleep(POLL_SECONDS)


def find_question(stored: StoredRun, run: RunSummary) -> events.QuestionAsked | None:
    if run.question is None:
        return None
    *_, last = (event for event in stored.events() if isinstance(event, events.QuestionAsked))
    return last
