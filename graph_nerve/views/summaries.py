"""A run's summary as text: how it ended, its state, and how to go on with it."""

import re
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

from graph_nerve.core import changes
from graph_nerve.core.run import FINAL, UNDER_WAY, RunSummary
from graph_nerve.core.settings import UNCHOSEN
from graph_nerve.core.text import as_text, shorten
from graph_nerve.views.text import (
    MAX_LISTED,
    StyledLine,
    format_gate,
    format_table,
    format_usage,
    quote,
)

AWAITING_ANSWER = "waiting for an answer"
_RESUMABLE = ("paused", "limit", "failed", "interrupted", "cancelled")
_LIMIT = re.compile(r"limit of \$?([\d.e+-]+)[ a-z]* \(--max-(\w+)\)")


class Unstored(NamedTuple):
    """What Python code must pass again to go on with a run."""

    keywords: str
    """The end of the call's arguments, such as `, tools=[count]`."""
    missing: list[str]
    """What no code could be written for."""

    @property
    def note(self) -> str:
        if not self.missing:
            return ""
        return f"Add what a run does not store: {'; '.join(self.missing)}."


def format_ending(run: RunSummary) -> Iterator[StyledLine]:
    if run.status in UNDER_WAY:
        yield "bold", f"run {run.run_id} goes on without you: `resume` follows it, `cancel` ends it"
        return
    style = {"complete": "bold green", "paused": "bold yellow"}.get(run.status, "bold red")
    reason = AWAITING_ANSWER if run.question and run.status == "paused" else run.reason
    headline = f"{run.status}: {reason}" if reason else run.status
    yield style, quote(headline)
    yield from format_gate(run.gate)
    yield from format_actions(run)
    yield "dim", f"{format_usage(run.usage)}, {run.usage.seconds:.1f} s"
    if len(run.approvals) > 1:
        yield "", f"{len(run.approvals)} calls wait for approval; choose one with --call KEY:"
        for approval in run.approvals[:MAX_LISTED]:
            yield "", quote(f"    {approval.key}  {shorten(approval.command, 300)}")
        if len(run.approvals) > MAX_LISTED:
            yield "dim", f"    `graph-nerve show {run.run_id} --json` lists them all"
    command = suggest_command(run)
    if command:
        label = "once that is mended" if run.status == "failed" else "to go on"
        yield "dim", f"{label}: {command}"
        if command.endswith(" --approve"):
            yield "dim", f"to refuse: graph-nerve resume {run.run_id} --deny"


def format_actions(run: RunSummary) -> Iterator[StyledLine]:
    if run.actions and run.actions_text:
        style = "yellow" if run.actions.failed or run.actions.unknown else ""
        yield style, run.actions_text


def format_generator(run: RunSummary) -> str:
    """Names the run's model. If none was chosen, its stages may all have had their own."""
    is_unchosen = run.generator == UNCHOSEN and run.usage.requests
    return ", ".join(run.usage.requests) if is_unchosen else run.generator


def format_state(run: RunSummary) -> str:
    def pairs(values: dict[str, str]) -> str:
        return "\n".join(f"{key} = {value}" for key, value in values.items())

    sections = {
        "run": f"{run.run_id}: {run.tasklet} on {format_generator(run)}",
        "status": f"{run.status} ({format_usage(run.usage)})",
        "reason": run.reason,
        "result": as_text(run.result) if run.status == "complete" else "",
        "actions": run.actions_text,
        "gate": str(run.gate or ""),
        "goal": run.goal,
        "plan": changes.format_plan(run.plan),
        "memory": pairs(run.memory),
        "variables": pairs(run.variables),
    }
    return "\n".join(
        f"{name + ':':<11}" + text.replace("\n", "\n" + " " * 11)
        for name, text in sections.items()
        if text
    )


def format_runs(runs: Sequence[RunSummary]) -> str:
    rows = [
        (
            run.run_id,
            f"{datetime.fromtimestamp(run.started):%Y-%m-%d %H:%M}",
            run.status,
            run.steps,
            run.tasklet,
            _format_goal(run),
        )
        for run in runs
    ]
    return format_table([("RUN", "STARTED", "STATUS", "STEPS", "TASKLET", "GOAL"), *rows])


def _format_goal(run: RunSummary) -> str:
    goal = shorten(" ".join(run.goal.split()), 40)
    return f"[gate failed] {goal}" if run.failed_gate else goal


def suggest_command(run: RunSummary) -> str | None:
    """Returns a command that runs as it stands. It doubles a limit that was reached."""
    if run.status not in _RESUMABLE:
        return None
    command = f"graph-nerve resume {run.run_id}"
    if limit := _double_limit(run):
        return f"{command} --max-{limit[0]} {limit[1]}"
    if run.question:
        return f"{command} -P 'your answer'"
    if run.approvals and run.status == "paused":
        return f"{command} --approve"
    return command


def _double_limit(run: RunSummary) -> tuple[str, str] | None:
    """Returns the name of the limit that stopped the run, and twice its value."""
    limit = _LIMIT.search(run.reason or "")
    if run.status != "limit" or not limit:
        return None
    return limit[2], f"{2 * float(limit[1]):.15g}"


def suggest_python(run: RunSummary, unstored: Unstored) -> str | None:
    """Returns code that runs as it stands. It doubles a limit that was reached."""
    if run.status not in _RESUMABLE:
        return None
    call = f'graph_nerve.resume("{run.run_id}"{unstored.keywords}'
    if limit := _double_limit(run):
        return f"{call}, max_{limit[0]}={limit[1]})"
    if run.question:
        return f'{call}, prompt="your answer")'
    if run.approvals:  # With its key, a stale hint can't approve a later call.
        return f'{call}, approve=True, call="{run.approvals[0].key}")  # or False'
    return f"{call})"


def suggest_next(
    run: RunSummary, unstored: Unstored, *, is_workflow: bool
) -> list[tuple[str, str]]:
    """Returns what can be done with a run that has ended, each with its Python."""
    if run.status not in FINAL:
        return []
    message = f'graph_nerve.resume("{run.run_id}", prompt="your message"{unstored.keywords})'
    again = ("To run it again", f'graph_nerve.fork("{run.run_id}", step=0{unstored.keywords})')
    return [again] if is_workflow else [("To send a message", message), again]


def explain_in_python(run: RunSummary) -> str | None:
    """Returns the run's reason, with the flag of a limit written as its keyword."""
    is_limit = run.status == "limit"
    return run.reason.replace("(--max-", "(max_") if run.reason and is_limit else run.reason
