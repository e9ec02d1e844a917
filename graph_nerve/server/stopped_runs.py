"""What a caller may do with a run that has stopped: have it go on, or run it again.

Neither gives the caller more than a run of its own would have. Every method blocks.
"""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from graph_nerve.context.config import Origin, RunConfig
from graph_nerve.context.masking import mask_event
from graph_nerve.context.run import DEFAULT_STEP_LIMIT
from graph_nerve.core import events
from graph_nerve.core.errors import UsageError
from graph_nerve.core.run import FINAL, UNDER_WAY, RunSummary
from graph_nerve.runs.execution.attach import save_attachments
from graph_nerve.runs.execution.execution import first_event
from graph_nerve.runs.execution.reopening import Reply, Stale, config_to_run_again
from graph_nerve.runs.options import check_prompt
from graph_nerve.runs.start import new_run_id
from graph_nerve.server.callers import Caller
from graph_nerve.server.messages import LIMITS, Accepted, Continue, Forbidden
from graph_nerve.server.served import PROMPT, ServedTasklet
from graph_nerve.server.submissions import Submissions
from graph_nerve.spec.limits import Limits
from graph_nerve.spec.references import look_up
from graph_nerve.spec.workflow import Workflow
from graph_nerve.store.runs import Store
from graph_nerve.store.stored_run import StoredRun
from graph_nerve.store.tokens import digest_of


class StoppedRuns:
    """The actions that the page and the runs API share."""

    def __init__(self, submissions: Submissions) -> None:
        self._runs, self._service, self._site = submissions, submissions.service, submissions.site

    def go_on(self, caller: Caller, run_id: str, body: Continue) -> Accepted:
        """Queues a stopped run again, with any follow-up message and any new limits."""
        check_prompt(body.prompt)
        if body.prompt is not None and not body.prompt.strip():
            raise UsageError("the follow-up message is empty: write one")
        limits = body.model_dump(include=set(LIMITS), exclude_none=True)

        def authorise(stored: StoredRun, config: RunConfig) -> RunConfig:
            refusal = self._forbid(caller, stored, config, has_message=body.prompt is not None)
            if refusal:
                raise Forbidden(refusal)
            if limits and not caller.is_approver:
                raise Forbidden("only an approver may change a run's limits")
            if limits and body.prompt is None and stored.summary().status == "limit":
                _require_higher_limit(config, limits)
            settings = config.settings
            if body.prompt is not None and not caller.is_approver:
                # A limit that an approver has raised was for the earlier task.
                unset: dict[str, Any] = dict.fromkeys(LIMITS)
                settings = replace(settings, **unset)
                settings = settings.update(
                    **{name: self._service.options.settings.get(name) for name in LIMITS}
                )
            return config.model_copy(update={"settings": settings.update(**limits)})

        reply = Reply(text=body.prompt, only_stopped=True, steps_seen=body.steps, limits=limits)
        return self._runs.reopen(caller, run_id, reply, authorise)

    def list_offers(self, caller: Caller, stored: StoredRun, run: RunSummary) -> set[str]:
        """Returns what this caller could do now, of "go_on", "follow_up" and "again"."""
        is_asking = run.status == "paused" and (run.approvals or run.question)
        if run.status in UNDER_WAY or is_asking:
            return set()
        config = stored.config()
        offers = {"again"}
        if run.status not in FINAL and not self._forbid(caller, stored, config, has_message=False):
            offers.add("go_on")
        takes_message = not isinstance(config.tasklet, Workflow) and not run.question
        if takes_message and not self._forbid(caller, stored, config, has_message=True):
            offers.add("follow_up")
        return offers

    def _forbid(
        self, caller: Caller, stored: StoredRun, config: RunConfig, *, has_message: bool
    ) -> str | None:
        """Returns why the caller may not have the run go on, if there is a reason."""
        if has_message and not self._site.shows_all and not self._find_served(config).takes_prompt:
            return f"{config.tasklet.name} takes no task from a caller, and so no follow-up"
        if caller.is_approver:
            return None
        if stored.summary().status == "cancelled":
            return "only an approver may go on with a cancelled run: run it again"
        answers = (event for event in stored.events() if isinstance(event, events.ApprovalAnswered))
        if has_message and any(answer.always for answer in answers):
            return (
                "calls are approved for the rest of this run, so only an approver may give it "
                "another task: start a new run"
            )
        return None

    def _find_served(self, config: RunConfig) -> ServedTasklet:
        """A server shows only the runs of the tasklets that it serves."""
        by_name = {served.tasklet.name: served for served in self._service.tasklets.values()}
        return by_name[config.tasklet.name]

    def run_again(self, caller: Caller, run_id: str, key: str | None) -> Accepted:
        """Starts a new run of the caller's, with this one's task, inputs and attachments."""
        scoped = json.dumps([self._site.name, caller.name, "again", run_id, key])
        new_id = digest_of(scoped)[:20] if key else new_run_id()
        with self._runs.open_run(caller, run_id) as original, self._service.admission(new_id):
            stored = StoredRun(original.database, new_id)
            if original.summary().status in UNDER_WAY:
                raise Stale(f"run {run_id} has not stopped yet: wait for it, or cancel it")
            try:
                if not (key and stored.exists()):
                    self._create(stored, self._configure(caller, original), original)
            except UsageError:
                if not (key and stored.exists()):  # Else the same key has come twice at once.
                    raise
            return Accepted(run_id=stored.id, page=stored.config().page_of(stored.id))

    def _configure(self, caller: Caller, original: StoredRun) -> RunConfig:
        """`serve` uses the tasklet and the flags that it has now, and `ui` those of the run."""
        earlier = original.config()
        if self._site.shows_all:
            config = config_to_run_again(earlier, original, self._service.options)
        else:
            served = self._find_served(earlier)
            task = replace(served.read_task(_read_inputs(served, earlier)), caller=caller)
            attached = [(attachment.name, b"") for attachment in earlier.attachments]
            config = self._service.configure(served, task, attached)
        name = caller.name
        origin = Origin(server=self._site.name, by=name, owner=name, outlives_request=True)
        same = {key: getattr(earlier, key) for key in ("attachments", "history", "is_chat")}
        return config.model_copy(update={"origin": origin, "site": self._site.url, **same})

    def _create(self, stored: StoredRun, config: RunConfig, original: StoredRun) -> None:
        files = {each: original.read_file(each.file) or b"" for each in config.attachments}
        if self._service.queue:
            from graph_nerve.runs.queue.submit import submit

            queue = self._service.queue
            [_] = submit({stored.id: config}, (), queue, lambda note: None, lambda *_: files)
            return
        self._runs.require_runnable(config)
        mask = config.mask(self._service.options.variables)
        started = mask_event(first_event(config, config.generator or ""), mask)
        note = events.Notice(level="info", text=f"this repeats run {original.id}")
        with Store(stored.database).reserve(stored.id):
            save_attachments(files, stored)
            stored.create(config, [started, note, events.RunQueued(queue=self._site.name)])
        self._runs.background.take(stored.id)


def limits_of(config: RunConfig) -> Limits:
    """Returns the run's limits. A workflow's default for steps grows with its items, so it is 0."""
    default_steps = 0 if isinstance(config.tasklet, Workflow) else DEFAULT_STEP_LIMIT
    return config.tasklet.limits.override(config.settings, default_steps)


def _require_higher_limit(config: RunConfig, given: Mapping[str, float]) -> None:
    """Refuses limits with which the run would stop again at once. Zero means no limit."""
    if isinstance(config.tasklet, Workflow):  # They also replace its stages' own, lower limits.
        return
    limits = limits_of(config)
    now = dict(zip(LIMITS, (limits.steps, limits.tokens, limits.cost, limits.time), strict=True))
    too_low = {name: now[name] for name, value in given.items() if 0 < value <= (now[name] or 0)}
    if len(too_low) == len(given):
        name, value = too_low.popitem()
        raise UsageError(
            f"that raises no limit: give more than {value:.15g} for {name}, or 0 for none"
        )


def _read_inputs(served: ServedTasklet, earlier: RunConfig) -> dict[str, Any]:
    """Returns what a caller would send to start the same run. It is checked as a caller's is."""
    inputs: dict[str, Any] = {PROMPT: earlier.prompt} if served.takes_prompt else {}
    for name, declared in served.inputs.items():
        text = look_up(name, earlier.variables)
        if text is None:
            continue
        try:
            inputs[name] = text if declared.type == "string" else json.loads(text)
        except ValueError:  # The input's type has changed since, and the check says so.
            inputs[name] = text
    return inputs
