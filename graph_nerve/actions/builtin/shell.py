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
    """Gives `shell` its `background` if all three actions are ours, else takes the others away.

    An author's wrapper, or an alias with `store_to`, counts on a command that has finished.
    """
    ours = [
        one.name
        for one in (shell, job_output, job_stop)
        if one.name in catalog and catalog[one.name].handler is one.handler
    ]
    if len(ours) < 3:
        for name in {*ours} - {shell.name}:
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
    command = args["command"]
    with ExitStack() as cleanup:
        if args.get("background") and not (jobs and jobs.reserve(cleanup)):
            raise Refusal(_FULL)
        try:
            job = start_shell(command, context, cleanup)
        except (OSError, ValueError) as error:
            return process_outcome(not_started(find_shell(), error), context)
        if jobs and args.get("background"):
            job.detach(cleanup.pop_all())
            known = _register(job, command, context)
            try:
                _wait(job, START_SECONDS, context)
            except BaseException:
                jobs.remove([known["handle"]])  # The model will never hear of it.
                raise
            return _report(known, job, context)
        outcome = _run_to_exit(job, context)
        if job.process.returncode is None or not job.pipes.are_open:
            return outcome
        if not (jobs and jobs.reserve(cleanup)):
            fate = "was killed" if job.sandbox else "may die at its next output"
            return _add_note(outcome, f"what it left running {fate}{f'. {_FULL}' if jobs else ''}")
        job.detach(cleanup.pop_all())
        known = _register(job, command, context)
        outcome = _add_note(outcome, f"what it left running is now job {known['number']}")
        return outcome.with_fields(changes=[SetJob(job=known)])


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
    number, handle = len(known_jobs(context.state)) + 1, _jobs(context).add(job)
    line = shorten(" ".join(context.mask(command).split()), 80)
    return KnownJob(number=number, handle=handle, command=line, is_running=True)


def _find(args: Args, context: CallContext) -> tuple[KnownJob, Job | None]:
    """Returns the job as the model knows it, and as it is, unless it was another process's."""
    jobs = known_jobs(context.state)
    for known in jobs:
        if known["number"] == args["job"]:
            return known, _jobs(context).get(known["handle"])
    running = ", ".join(str(one["number"]) for one in jobs if one["is_running"]) or "none"
    raise Refusal(f"There is no job {args['job']}. Running: {running}.")


def _wait(job: Job, seconds: float, context: CallContext) -> None:
    context.stop.note_wait()
    with suppress(TimeoutError):
        context.stop.wait_for(job.ending, min(seconds, context.timeout))


def _report(known: KnownJob, job: Job | None, context: CallContext) -> Outcome:
    """Returns a job's new output, and says how it stands."""
    if job is None:
        outcome, news, is_running = Outcome(error="failed"), GONE, False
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
    place, shell = context.workspace, find_shell()
    # Bash reads ~/.bashrc, even for one command, if it finds that it runs under ssh.
    words = [shell, *["--norc"] * shell.endswith("bash"), "-c", "--", command]
    # With no terminal, ssh would ask in a window. Whoever has set this has a program that answers.
    env = {"SSH_ASKPASS_REQUIRE": os.environ.get("SSH_ASKPASS_REQUIRE", "never"), **_UNATTENDED}
    env |= fill_all(place.env, context.variables)
    sandbox, withheld = sandbox_with_jobs(context, cleanup), context.variables.withheld
    pipes = {"stdin": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    process = cleanup.enter_context(supervise(words, place.folder, env, sandbox, withheld, **pipes))
    return Job(process, place.sandbox)
