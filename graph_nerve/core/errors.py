"""Errors, classed by who must fix them. What the model can fix is an outcome, not an error."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

from graph_nerve.core.text import first_line

HaltStatus = Literal["limit", "interrupted", "paused", "cancelled"]


class GraphNerveError(Exception):
    """Base of every error whose message is written for a person."""


class UsageError(GraphNerveError):
    """The caller asked for something wrong, and nothing ran."""

    def _render_traceback_(self) -> list[str]:
        """Has IPython show the message, which names the cure, in place of our frames."""
        return [f"{type(self).__name__}: {self}"]


class TaskletError(UsageError):
    """A file is wrong. The message has one line for each problem: `file:line: how to fix it`."""


class SetupError(GraphNerveError):
    """The operator must mend something: a key, a server, a missing package."""


class UnreadableFile(Exception):
    """A file can't be read. The message says why, and whoever catches it adds the file's name."""


class Halt(BaseException):
    """Unwinds a run, through any depth of sub-agents, and leaves it resumable.

    It is not an `Exception`, so that an action's `except Exception` can't swallow it.
    """

    def __init__(self, status: HaltStatus, reason: str) -> None:
        super().__init__(reason)
        self.status = status


def explain_disk_error(error: BaseException) -> str | None:
    """Returns a message if `error` means that a disk is full or failing, else None."""
    codes = errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EIO
    if not isinstance(error, OSError) or error.errno not in codes:
        return None
    where = error.filename or "a file in the data folder or in TMPDIR"
    return f"can't write {where} ({error.strerror}): check that its disk has space"


@contextmanager
def needs_extra(extra: str, purpose: str) -> Iterator[None]:
    """Turns a missing optional dependency into a `SetupError` that names the extra to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise SetupError(
            f"{purpose} needs the '{extra}' extra ({error.name} is missing): "
            f"run pip install '.[{extra}]' in a checkout of graph-nerve"
        ) from error


@contextmanager
def explain_hub_errors(name: str) -> Iterator[None]:
    """Turns the many kinds of error that Hugging Face's client raises into a short `SetupError`."""
    try:
        yield
    except GraphNerveError:
        raise
    except Exception as error:
        cause = first_line(error)
        raise SetupError(
            f"{name}: can't fetch it from Hugging Face: check the name and the network, "
            f"and set HF_TOKEN if it is gated ({cause})"
        ) from error


class JournalMismatch(SetupError):
    """A replay has not found what the run's events say. Going on could repeat an action."""

    def __init__(self, problem: str) -> None:
        super().__init__(
            f"the run does not match its journal, as {problem}. Nothing was run: "
            "fork it at an earlier step, or start a new run"
        )
