"""Errors, typed by who acts next. What the model can fix is an outcome, not an error."""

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


class TaskletError(UsageError):
    """A file is wrong. The message has one `file:line: cure` line a problem."""


class SetupError(GraphNerveError):
    """The operator must mend something: a key, a server, a missing package."""


class UnreadableFile(Exception):
    """What is wrong with a file, and the cure. Whoever catches it names the file."""


class Halt(BaseException):
    """Unwinds a run, through any depth of sub-agents, and leaves it resumable.

    Not an `Exception`, so that no tool's catch-all can swallow it.
    """

    def __init__(self, status: HaltStatus, reason: str) -> None:
        super().__init__(reason)
        self.status = status


def explain_disk_error(error: BaseException) -> str | None:
    """The line for a disk that is full or failing, whichever write found that out."""
    codes = errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EIO
    if not isinstance(error, OSError) or error.errno not in codes:
        return None
    where = error.filename or "a file in the data folder or in TMPDIR"
    return f"can't write {where} ({error.strerror}): check that its disk has space"


@contextmanager
def needs_extra(extra: str, purpose: str) -> Iterator[None]:
    """Wraps the imports of an optional dependency."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise SetupError(
            f"{purpose} needs the '{extra}' extra ({error.name} is missing): "
            f"run pip install '.[{extra}]' in a checkout of graph-nerve"
        ) from error


@contextmanager
def explain_hub_errors(name: str) -> Iterator[None]:
    """Wraps calls to Hugging Face, whose client raises many kinds of error, of many lines."""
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
