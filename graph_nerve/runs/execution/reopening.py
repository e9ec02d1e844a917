"""Reopening a stopped run."""

from dataclasses import replace

from graph_nerve.context.config import EarlierHooks, RunConfig
from graph_nerve.context.run import RunContext
from graph_nerve.core import events
from graph_nerve.core.errors import UsageError
from graph_nerve.core.events import Answer
from graph_nerve.core.run import FINAL, RunSummary
from graph_nerve.core.secrets import Mask
from graph_nerve.core.text import did_you_mean
from graph_nerve.machine.home import config_file, config_folder
from graph_nerve.runs.execution.attach import read_attachments, save_attachments
from graph_nerve.runs.options import Options, check_prompt
from graph_nerve.spec.user_config import read_user_config
from graph_nerve.spec.workflow import Workflow
from graph_nerve.store.stored_run import StoredRun


def make_answer(
    run: RunSummary, approve: bool | None, call: str | None, prompt: str | None, options: Options
) -> Answer | None:
    if approve is None:
        return None
    if not run.approvals:
        cure = f"it is {run.status} already" if run.status in FINAL else "resume it without one"
        raise UsageError(f"run {run.run_id} waits for no approval: {cure}")
    if prompt is not None:
        if approve:
            raise UsageError("a message skips the waiting call: approve it first, without -P")
        return None
    if not approve and options.settings.get("yes"):
        raise UsageError("--yes approves every call, and --deny refuses this one: deny it first")
    if approve and options.settings.get("deny_all"):
        raise UsageError("--deny-all would deny the call that --approve allows: approve it first")
    waiting = {request.key: request for request in run.approvals}
    if call is not None and call not in waiting:
        raise UsageError(f"no call '{call}' waits for approval: {did_you_mean(call, waiting)}")
    question = waiting[call] if call else run.approvals[0]
    return Answer(question=question, approved=approve, by=options.approver)


def make_reply(
    stored: StoredRun, before: RunSummary, prompt: str | None, options: Options, mask: Mask
) -> list[events.Event]:
    """Returns the event for `prompt`: the answer to an open question, or else a new message."""
    if prompt is None or before.question is None:
        return [*make_message(stored.config(), prompt, options, mask, stored)]
    check_prompt(prompt)
    if options.attach:
        raise UsageError("the answer to a question takes no attachment: send its text with -P")
    *_, asked = (event for event in stored.events() if isinstance(event, events.QuestionAsked))
    text, by = mask(prompt), options.approver
    return [events.QuestionAnswered(text=text, by=by, run_id=stored.id, **asked.place)]


def take_steering(
    stored: StoredRun, run: RunContext, options: Options
) -> events.UserMessage | None:
    """Stores the message that the user has sent since the last step, if there is one."""
    if not (sent := options.steer and options.steer()):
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
    """A message begins a new task, and an answer doesn't. A chat's `--yes` has ended with it."""
    if config.in_terminal or (prompt is not None and stored.summary().question is None):
        config = end_yes(config, options)
    return take_current_hooks(config, stored, options)


def take_current_hooks(config: RunConfig, stored: StoredRun, options: Options) -> RunConfig:
    """Puts the config file's hooks in place of those that it had when the run last went on.

    Those of a config file elsewhere stay: a colleague who answers a run lifts no guard of it.
    """
    current, file = read_user_config().hooks, config_file()
    folder = file.parent if file else config_folder()
    before = [*config.other_users_hooks, *filter(None, [config.user_hooks])]
    others = [hooks for hooks in before if hooks.folder != folder]
    if before == [*others, *filter(None, [current])]:
        return config
    if current:
        mask = config.mask(options.variables)
        if mask(text := current.model_dump_json()) != text:
            raise UsageError("hooks are stored with the run: write $NAME in place of the secret")
    until = max(event.time for event in stored.events())
    earlier = [*config.earlier_hooks, EarlierHooks(hooks=config.operators_hooks, until=until)]
    return config.model_copy(
        update={"user_hooks": current, "other_users_hooks": others, "earlier_hooks": earlier}
    )
