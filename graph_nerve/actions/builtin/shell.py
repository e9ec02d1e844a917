"""Any shell command, with a person's approval, and jobs: commands that go on after their call."""

import os
import shutil
import subprocess
from contextlib import ExitStack, suppress
from functools import cache, partial

from graph_nerve.actions.action import Args, CallContext, Catalog, builtin
from graph_nerve.actions.arguments import object_schema, text
from graph_nerve.actions.command import format_env, not_started, process_outcome
from graph_nerve.actions.process import ProcessResult, supervise
from graph_nerve.actions.sandbox.loopback import sandbox_with_jobs
from graph_nerve.context.jobs import MAX_JOBS, Job, Jobs
from graph_nerve.core.changes import KnownJob, SetJob
from graph_nerve.core.events import DeltaSource
from graph_nerve.core.outcome import Outcome, Refusal
from graph_nerve.core.state import known_jobs
from graph_nerve.core.text import shorten
from graph_nerve.core.values import MAX_BYTES
from graph_nerve.machine.pipes import Capture
from graph_nerve.spec.references import fill_all

START_SECONDS = 1
"""How long a call waits for a job that it starts, so that an early failure shows at once."""
GONE = "is gone, since jobs don't survive a restart of the run"
_FULL = f"{MAX_JOBS} jobs are running, which is the limit: end one with job_stop."
_BACKGROUND = {"type": "boolean", "description": "Keep it running as a job.", "default": False}
# The environment in which no program waits for a person.
_UNATTENDED = {
    **dict.fromkeys(["EDITOR", "VISUAL", "GIT_SEQUENCE_EDITOR"], "false"),
    # Git refuses an empty message and keeps a prepared one, so `rebase --continue` works.
    "GIT_EDITOR": "true",
    **dict.fromkeys(["PAGER", "GIT_PAGER", "MANPAGER"], "cat"),
    "GIT_TERMINAL_PROMPT": "0",
    "GCM_INTERACTIVE": "never",
    "DEBIAN_FRONTEND": "noninteractive",
    "PYTHONUNBUFFERED": "1",  # Or a server's first lines would wait in a buffer.
}


@builtin(
    "command",
    command=text(),
    confirm=True,
    idempotent=False,
    runs_command=True,
    states_timeout=True,
    preview=lambda args, context: format_env(context.workspace.env, {}, context) + args["command"],
)
def shell(args: Args, context: CallContext) -> Outcome:
    """Run a shell command and get its output."""
    return _run(args, context, None)


@builtin("job", job={"type": "integer"}, wait={"type": "number", "default": 0}, polls=True)
def job_output(args: Args, context: CallContext) -> Outcome:
    """Get a job's new output, after up to `wait` seconds for it to end."""
    known, job = _find(args, context)
    if job:
        _wait(job, args.get("wait", 0), context)
    return _report(known, job, context)


@builtin("job", job={"type": "integer"})
def job_stop(args: Args, context: CallContext) -> Outcome:
    """End a job."""
    known, job = _find(args, context)
    if job:
        job.request_stop()
        context.stop.wait_for(job.ending)
    return _report(known, job, context)


def offer_jobs(catalog: Catalog) -> None:
    """Gives `shell` its `background` argument, if it and both job actions are the built-in ones.

    Otherwise the job actions are removed: an author's wrapper, or an alias with `store_to`, counts
    on a command that has finished.
    """
    ours = {
        action.name
        for action in (shell, job_output, job_stop)
        if action.name in catalog and catalog[action.name].handler is action.handler
    }
    if len(ours) < 3:
        for name in ours - {shell.name}:
            del catalog[name]
        return
    catalog[shell.name] = catalog[shell.name].model_copy(
        update={
            "args_schema": object_schema(command=text(), background=_BACKGROUND),
            "handler": lambda args, context: _run(args, context, _jobs(context)),
            "modes": {"background": "in the background, with no time limit"},
        }
    )


def _run(args: Args, context: CallContext, jobs: Jobs | None) -> Outcome:
    """Runs a command. `jobs` is None if the agent is not offered jobs."""
    command = args["command"]
    in_background = args.get("background")
    with ExitStack() as cleanup:
        if in_background and not (jobs and jobs.reserve(cleanup)):
            raise Refusal(_FULL)
        try:
            job = start_shell(command, context, cleanup)
        except (OSError, ValueError) as error:
            return process_outcome(not_started(find_shell(), error), context)
        if in_background:
            job.detach(cleanup.pop_all())
            return _report_new_job(job, command, context)
        outcome = _run_to_exit(job, context)
        has_left_processes = job.process.returncode is not None and job.pipes.are_open
        if not has_left_processes:
            return outcome
        if not (jobs and jobs.reserve(cleanup)):
            fate = "was killed" if job.sandbox else "may die at its next output"
            if jobs:
                fate += f". {_FULL}"
            return _add_note(outcome, f"what it left running {fate}")
        job.detach(cleanup.pop_all())
        known = _register(job, command, context)
        outcome = _add_note(outcome, f"what it left running is now job {known['number']}")
        return outcome.with_fields(changes=[SetJob(job=known)])


def _report_new_job(job: Job, command: str, context: CallContext) -> Outcome:
    known = _register(job, command, context)
    try:
        _wait(job, START_SECONDS, context)
    except BaseException:
        _jobs(context).remove([known["handle"]])  # The model will never hear of it.
        raise
    return _report(known, job, context)


def _run_to_exit(job: Job, context: CallContext) -> Outcome:
    """The model gets what a terminal would show. `store_to` and `then` get stdout as it was."""
    watch = context.on_output
    sources: list[DeltaSource] = ["stdout", "stderr"]
    raw = {source: Capture(MAX_BYTES, watch and partial(watch, source)) for source in sources}

    def add(source: DeltaSource, chunk: bytes) -> None:
        raw[source].add(chunk)
        job.show(source, chunk)

    code = job.pipes.read_to_exit(add, context.timeout, context.stop)
    shown = job.take_output(context.mask if job.pipes.are_open and code is not None else None)
    outcome = process_outcome(ProcessResult(code, *shown), context)
    if outcome.error:
        return outcome
    return outcome.with_fields(value=raw["stdout"].text().rstrip("\n"))


def _jobs(context: CallContext) -> Jobs:
    if not context.scope:
        raise Refusal("Jobs exist only in a run.")
    return context.scope.run.jobs


def _register(job: Job, command: str, context: CallContext) -> KnownJob:
    number = len(known_jobs(context.state)) + 1
    handle = _jobs(context).add(job)
    line = shorten(" ".join(context.mask(command).split()), 80)
    return KnownJob(number=number, handle=handle, command=line, is_running=True)


def _find(args: Args, context: CallContext) -> tuple[KnownJob, Job | None]:
    """Returns the state's record of a job, and the job itself unless a restart has lost it."""
    jobs = known_jobs(context.state)
    for known in jobs:
        if known["number"] == args["job"]:
            return known, _jobs(context).get(known["handle"])
    running = ", ".join(str(known["number"]) for known in jobs if known["is_running"]) or "none"
    raise Refusal(f"There is no job {args['job']}. Running: {running}.")


def _wait(job: Job, seconds: float, context: CallContext) -> None:
    context.stop.note_wait()
    with suppress(TimeoutError):
        context.stop.wait_for(job.ending, min(seconds, context.timeout))


def _report(known: KnownJob, job: Job | None, context: CallContext) -> Outcome:
    """Returns a job's new output, and says how it stands."""
    if job is None:
        outcome = Outcome(error="failed")
        news = GONE
        is_running = False
    else:
        is_running = not job.ending.done()  # Ask first, or its last lines could go unread.
        shown = job.take_output(context.mask if is_running else None)
        has_failed = not is_running and job.has_failed
        content = process_outcome(ProcessResult(0, *shown), context).content
        outcome = Outcome(content=content, error="failed" if has_failed else None)
        until = ", until your task ends" if context.scope and context.scope.names else ""
        news = f"is running{until}" if is_running else job.ending.result()
    change = SetJob(job=known | {"is_running": is_running})
    return _add_note(outcome, f"job {known['number']} {news}").with_fields(changes=[change])


def _add_note(outcome: Outcome, note: str) -> Outcome:
    return outcome.with_fields(content=f"{outcome.content}\n[{note}]".removeprefix("\n"))


@cache
def find_shell() -> str:
    return shutil.which("bash", path=os.defpath) or shutil.which("bash") or "/bin/sh"


def start_shell(command: str, context: CallContext, cleanup: ExitStack) -> Job:
    """Starts a command, which ends when `cleanup` closes. Raises `OSError` or `ValueError`."""
    workspace = context.workspace
    words = [find_shell()]
    if words[0].endswith("bash"):
        # Bash reads ~/.bashrc, even for one command, if it finds that it runs under ssh.
        words.append("--norc")
    words += ["-c", "--", command]
    # With no terminal, ssh would ask in a window. A user's own setting names a program to ask.
    env = {"SSH_ASKPASS_REQUIRE": os.environ.get("SSH_ASKPASS_REQUIRE", "never"), **_UNATTENDED}
    env |= fill_all(workspace.env, context.variables)
    sandbox = sandbox_with_jobs(context, cleanup)
    withheld = context.variables.withheld
    pipes = {"stdin": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    process = cleanup.enter_context(
        supervise(words, workspace.folder, env, sandbox, withheld, **pipes)
    )
    return Job(process, workspace.sandbox)
