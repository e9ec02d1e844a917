"""Reopening a stopped run, with the approval, the answer or the message that a caller brings.

The command, Python, a chat, MCP, the runs API and the page each describe what they bring as a
`Reply`, and `reopen` checks and stores it. They differ only in who executes the run afterwards.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from graph_nerve.context.config import EarlierHooks, RunConfig
from graph_nerve.context.run import RunContext
from graph_nerve.core import events
from graph_nerve.core.allow import starts_with
from graph_nerve.core.errors import SetupError, UsageError
from graph_nerve.core.events import Answer
from graph_nerve.core.run import FINAL, RunSummary
from graph_nerve.core.secrets import Mask
from graph_nerve.core.settings import flag_for
from graph_nerve.core.text import did_you_mean, shorten
from graph_nerve.machine.home import config_file, config_folder
from graph_nerve.models.generators import parse_generator
from graph_nerve.models.headers import headers_for
from graph_nerve.models.run_models import generators_in
from graph_nerve.runs.execution.attach import read_attachments, save_attachments
from graph_nerve.runs.execution.waiting import describe_answer, find_waiting
from graph_nerve.runs.options import Options, check_prompt, refuse_secret_in_hooks
from graph_nerve.spec.user_config import read_user_config
from graph_nerve.spec.workflow import Workflow
from graph_nerve.store.stored_run import StoredRun
from graph_nerve.store.tokens import digest_of


class Stale(UsageError):
    """An answer has come for something that no longer waits."""


@dataclass(frozen=True)
class Reply:
    """What a caller brings to a stopped run. With nothing in it, the run just goes on."""

    approve: bool | None = None
    text: str | None = None
    """The answer to the run's question, or else a new message."""
    call: str | None = None
    """The key of the call that is answered. By default it is the first that waits."""
    reason: str = ""
    """Why the call is denied."""
    command_digest: str | None = None
    """The digest of the command that the approver was shown, which must not have changed."""
    always: bool = False
    first_words: Sequence[str] = ()
    """These two widen an approval to the rest of the run, as in `ApprovalAnswered`."""
    only_stopped: bool = False
    """Whether it is refused unless the run has stopped and waits for no answer."""
    steps_seen: int | None = None
    """With `only_stopped`, the steps that the run must still have, so that a repeat is refused."""
    limits: Mapping[str, float] = field(default_factory=dict)
    """With `only_stopped`, the limits that the caller has changed, for the record."""
    only_answers: bool = False
    """Whether it is refused unless the run is paused for it, so that it never starts a turn."""
    pause: RunSummary | None = None
    """The paused run as the caller saw it. The reply is refused if the run has gone on since."""
    on_accepted: Callable[[], None] | None = None
    """Called once the reply has passed every check, just before it is stored."""

    @property
    def is_empty(self) -> bool:
        return self.approve is None and self.text is None


def reopen(
    stored: StoredRun,
    config: RunConfig,
    reply: Reply,
    options: Options,
    mask: Mask,
    opening: events.RunResumed | events.RunQueued,
) -> tuple[list[events.Event], Answer | None]:
    """Checks a reply and stores it after `opening`. The caller must hold the run.

    `opening` is `RunResumed` if this process executes the run next, and `RunQueued` if a worker
    or a server does. Returns the events that were stored, and the answer to an approval.
    """
    run = stored.summary()
    refuse_stale(stored, run, reply)
    answer = _answer_approval(run, reply, options, mask)
    if isinstance(opening, events.RunQueued):
        opening.answer = answer
    new_events: list[events.Event] = [opening]
    if reply.only_stopped:
        text = _describe_request(reply, options.approver or "someone")
        new_events.append(events.Notice(level="info", text=text, run_id=stored.id))
    if reply.text is not None and (question := find_question(stored, run)):
        new_events.append(_answer_question(question, reply.text, options, mask, stored.id))
    else:
        new_events += make_message(config, reply.text, options, mask, stored)
    if not config.queue and (reply.approve or isinstance(opening, events.RunQueued)):
        require_keys(config)
    if reply.on_accepted:
        reply.on_accepted()
    if config.queue:
        from graph_nerve.runs.queue.temporal import open_queue

        with open_queue(config.queue, stored.database) as call_worker:
            call_worker(stored.id)
            stored.reopen(config, new_events)
    else:
        stored.reopen(config, new_events)
    return new_events, answer


def require_keys(config: RunConfig) -> None:
    """Raises if this process lacks the key of one of the run's models. It sends no request."""
    tasklet = config.tasklet
    names = [config.judge, *generators_in(tasklet)]
    if not isinstance(tasklet, Workflow) or any(
        not (stage.generator or tasklet.tasks[name].generator)
        for name, stage in tasklet.children.items()
    ):
        names.append(config.generator)
    for name in filter(None, names):
        try:
            with suppress(UsageError):  # Whatever uses a malformed name reports it.
                generator = parse_generator(name)
                if generator.provider.client in ("openai", "anthropic", "groq"):
                    generator.key()
                    headers_for(generator)
        except SetupError as error:
            raise UsageError(f"nothing ran, as {error}") from None


def _describe_request(reply: Reply, by: str) -> str:
    text = f"{by} had the run go on" if reply.text is None else f"{by} sent a follow-up"
    flags = [f"{flag_for(name)} {value:.15g}" for name, value in reply.limits.items()]
    return f"{text}, with {' '.join(flags)}" if flags else text


def find_question(stored: StoredRun, run: RunSummary) -> events.QuestionAsked | None:
    """Returns the question that the run waits on, if there is one."""
    if run.question is None:
        return None
    *_, last = (event for event in stored.events() if isinstance(event, events.QuestionAsked))
    return last


def refuse_stale(stored: StoredRun, run: RunSummary, reply: Reply) -> None:
    seen = reply.pause
    if seen and (run.status, run.question, run.usage) != ("paused", seen.question, seen.usage):
        raise Stale(f"run {run.run_id} has its answer already")
    if reply.only_stopped:
        _require_stopped(run, reply)
    if not reply.only_answers:
        return
    if reply.call and all(call.asked.key != reply.call for call in find_waiting(stored, run)):
        earlier = describe_answer(stored, reply.call)
        if earlier:
            raise Stale(f"{earlier}; run {run.run_id} is {run.status}")
    if run.status != "paused":
        raise Stale(f"run {run.run_id} is {run.status}, and waits for no answer")
    if reply.approve is None:
        question = find_question(stored, run)
        if not question or reply.call not in (None, question.key):
            raise _explain_stale(run, "an answer to that question")
    elif all(request.key != reply.call for request in run.approvals):
        raise _explain_stale(run, "approval of that call")


def _require_stopped(run: RunSummary, reply: Reply) -> None:
    """The caller holds the run, so one that reads as `running` has lost its process."""
    if run.status == "queued" or reply.steps_seen not in (None, run.steps):
        raise Stale(f"run {run.run_id} has gone on already, and is {run.status}")
    if run.status == "paused" and (run.approvals or run.question):
        raise _explain_stale(run, "that")
    if reply.text is None and run.status in FINAL:
        raise Stale(f"run {run.run_id} is {run.status}: send a follow-up, or run it again")
    if reply.text is not None and run.question:
        raise Stale(f"run {run.run_id} has asked a question: have it go on, and answer that")


def _explain_stale(run: RunSummary, sent: str) -> Stale:
    """Returns the refusal of an answer, with what the run does wait for."""
    awaited = []
    if run.approvals:
        keys = ", ".join(request.key for request in run.approvals)
        awaited.append(f"approval of call {shorten(keys, 200)}")
    if run.question:
        awaited.append(f"an answer to: {shorten(run.question, 200)}")
    message = f"run {run.run_id} doesn't wait for {sent}"
    if awaited:
        message += f": it waits for {', and '.join(awaited)}"
    return Stale(message)


def _answer_approval(run: RunSummary, reply: Reply, options: Options, mask: Mask) -> Answer | None:
    if reply.approve is None:
        return None
    if not run.approvals:
        cure = f"it is {run.status} already" if run.status in FINAL else "resume it without one"
        raise UsageError(f"run {run.run_id} waits for no approval: {cure}")
    if reply.text is not None:
        if reply.approve:
            raise UsageError("a message skips the waiting call: approve it first, without -P")
        return None
    if not reply.approve and options.settings.get("yes"):
        raise UsageError("--yes approves every call, and --deny refuses this one: deny it first")
    if reply.approve and options.settings.get("deny_all"):
        raise UsageError("--deny-all would deny the call that --approve allows: approve it first")
    request = _find_request(run, reply.call)
    if reply.command_digest not in (None, digest_of(request.command)):
        raise Stale("the call has changed since it was shown: read it again")
    words = list(reply.first_words)
    if words and not (request.runs_command and starts_with(request.command, words)):
        raise UsageError("those are not the first words of a plain command that waits")
    return Answer(
        question=request,
        approved=reply.approve,
        by=options.approver,
        reason=mask(reply.reason),
        always=reply.always or bool(words),
        first_words=words,
    )


def _find_request(run: RunSummary, call: str | None) -> events.ApprovalRequested:
    if call is None:
        return run.approvals[0]
    waiting = {request.key: request for request in run.approvals}
    if call not in waiting:
        raise UsageError(f"no call '{call}' waits for approval: {did_you_mean(call, waiting)}")
    return waiting[call]


def _answer_question(
    question: events.QuestionAsked, text: str, options: Options, mask: Mask, run_id: str
) -> events.QuestionAnswered:
    check_prompt(text)
    if options.attach:
        raise UsageError("the answer to a question takes no attachment: send its text with -P")
    return events.QuestionAnswered(
        text=mask(text), by=options.approver, run_id=run_id, **question.place
    )


def take_steering(
    stored: StoredRun, run: RunContext, options: Options
) -> events.UserMessage | None:
    """Stores the message that the user has sent since the last step, if there is one."""
    sent = options.steer and options.steer()
    if not sent:
        return None
    text, attach = sent
    try:
        [message] = make_message(
            run.config, text, replace(options, attach=attach), run.mask, stored
        )
    except UsageError as error:  # It is no reason to end the turn.
        run.warn(f"your message was not sent: {error}")
        return None
    return run.emit(message.model_copy(update={"steers": True}), flush=True)


def make_message(
    config: RunConfig, prompt: str | None, options: Options, mask: Mask, stored: StoredRun
) -> list[events.UserMessage]:
    """Returns the event of a new user message, if there is one, and stores its attachments."""
    if prompt is None:
        if options.attach:
            raise UsageError("an attachment comes with a message: add one with -P")
        return []
    check_prompt(prompt)
    if not prompt.strip():
        raise UsageError("the message is empty: write one, or leave -P out")
    if isinstance(config.tasklet, Workflow):
        raise UsageError("a workflow takes no message, unless a stage has asked a question")
    files = read_attachments(options.attach, mask, options.stop, config.settings.max_time)
    save_attachments(files, stored)
    return [events.UserMessage(text=mask(prompt), attachments=list(files), run_id=stored.id)]


def end_yes(config: RunConfig, options: Options) -> RunConfig:
    """Returns the configuration for a new task, which has `--yes` only if it is given again."""
    settings = replace(
        config.settings, yes=config.settings.yes and bool(options.settings.get("yes"))
    )
    return config.model_copy(update={"settings": settings})


def config_to_resume(
    config: RunConfig, stored: StoredRun, options: Options, prompt: str | None
) -> RunConfig:
    """Returns the configuration with which a stopped run goes on.

    `--yes` holds for one task. It ends with a new message, which begins another task, and with
    the terminal chat that it was given to. An answer to a question keeps it.
    """
    if config.in_terminal or (prompt is not None and stored.summary().question is None):
        config = end_yes(config, options)
    return take_current_hooks(config, stored, options)


def config_to_run_again(config: RunConfig, stored: StoredRun, options: Options) -> RunConfig:
    """Returns the configuration of a new run, in this process, with a stored one's inputs."""
    config = take_current_hooks(end_yes(config, options), stored, options)
    return config.model_copy(update={"queue": None, "in_terminal": False, "earlier_hooks": []})


def take_current_hooks(config: RunConfig, stored: StoredRun, options: Options) -> RunConfig:
    """Puts the config file's hooks in place of those that it had when the run last went on.

    The hooks of a config file in another folder stay, so that a colleague who answers a run
    lifts none of its guards.
    """
    current = read_user_config().hooks
    file = config_file()
    folder = file.parent if file else config_folder()
    before = [*config.other_users_hooks, *filter(None, [config.user_hooks])]
    others = [hooks for hooks in before if hooks.folder != folder]
    after = [*others, current] if current else others
    if before == after:
        return config
    if current:
        refuse_secret_in_hooks(current, config.mask(options.variables))
    until = max(event.time for event in stored.events())
    earlier = [*config.earlier_hooks, EarlierHooks(hooks=config.operators_hooks, until=until)]
    return config.model_copy(
        update={"user_hooks": current, "other_users_hooks": others, "earlier_hooks": earlier}
    )
