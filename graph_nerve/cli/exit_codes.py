"""The exit code for each run status and each error."""

from typing import TYPE_CHECKING

from graph_nerve.core.errors import UsageError

if TYPE_CHECKING:
    from graph_nerve.core.run import RunSummary

_BY_STATUS = {
    "complete": 0,
    "skipped": 0,
    "failed": 3,
    "paused": 4,
    "interrupted": 130,
    "cancelled": 130,
}


class Terminated(KeyboardInterrupt):
    """SIGTERM, handled as Ctrl-C is."""


def of_status(status: str) -> int:
    return _BY_STATUS.get(status, 1)


def of_run(run: "RunSummary") -> int:
    return 5 if run.failed_gate else of_status(run.status)


def of_error(error: BaseException) -> int:
    if isinstance(error, KeyboardInterrupt):
        return 143 if isinstance(error, Terminated) else 130
    return 2 if isinstance(error, UsageError) else 3
