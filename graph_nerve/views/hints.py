"""How to go on with a run that has stopped, as a command and as Python."""

import re

from graph_nerve.core.run import RunSummary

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
    elif run.approval and run.status == "paused":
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
    return f"{call}, approve=True)  # or False" if run.approval else f"{call})"


def explain_in_python(run: RunSummary) -> str | None:
    """Returns the run's reason, with the flag of a limit written as its keyword."""
    is_limit = run.status == "limit"
    return run.reason.replace("(--max-", "(max_") if run.reason and is_limit else run.reason
