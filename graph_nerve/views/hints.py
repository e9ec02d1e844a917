"""How to go on with a run that has stopped, as a command and as Python."""

import re

from graph_nerve.core.run import FINAL, RunSummary

_RESUMABLE = ("paused", "limit", "failed", "interrupted", "cancelled")
_LIMIT = re.compile(r"limit of \$?([\d.e+-]+)[ a-z]* \(--max-(\w+)\)")


def suggest_command(run: RunSummary) -> str | None:
    if run.status not in _RESUMABLE:
        return None
    extra = ""
    if run.status == "limit":
        extra = " with a higher limit"
    elif run.question:
        extra = " -P 'your answer'"
    elif run.approvals and run.status == "paused":
        extra = " --approve (or --deny)"
    return f"graph-nerve resume {run.run_id}{extra}"


def suggest_python(run: RunSummary) -> str | None:
    """Returns code that runs as it stands. It doubles a limit that was reached."""
    if run.status not in _RESUMABLE:
        return None
    call = f'graph_nerve.resume("{run.run_id}"'
    if run.status == "limit" and (limit := _LIMIT.search(run.reason or "")):
        return f"{call}, max_{limit[2]}={2 * float(limit[1]):.15g})"
    if run.question:
        return f'{call}, prompt="your answer")'
    if run.approvals:  # With its key, a stale hint can't approve a later call.
        return f'{call}, approve=True, call="{run.approvals[0].key}")  # or False'
    return f"{call})"


def suggest_next(run: RunSummary, *, is_workflow: bool) -> list[tuple[str, str]]:
    """Returns what can be done with a run that has ended, each with its Python."""
    if run.status not in FINAL:
        return []
    message = f'graph_nerve.resume("{run.run_id}", prompt="your message")'
    again = ("To run it again", f'graph_nerve.fork("{run.run_id}", step=0)')
    return [again] if is_workflow else [("To send a message", message), again]


def explain_in_python(run: RunSummary) -> str | None:
    """Returns the run's reason, with the flag of a limit written as its keyword."""
    is_limit = run.status == "limit"
    return run.reason.replace("(--max-", "(max_") if run.reason and is_limit else run.reason
