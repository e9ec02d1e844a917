"""The events for what a caller brings to a stopped run: an approval, an answer or a message."""

from dataclasses import replace

from graph_nerve.context.config import RunConfig
from graph_nerve.context.run import RunContext
from graph_nerve.core import events
from graph_nerve.core.errors import UsageError
from graph_nerve.core.events import Answer
from graph_nerve.core.run import FINAL, RunSummary
from graph_nerve.core.secrets import Mask
from graph_nerve.core.text import did_you_mean
from graph_nerve.runs.execution.attach import read_attachments, save_attachments
from graph_nerve.runs.options import Options, check_prompt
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
