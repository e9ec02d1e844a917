"""Opening a path that a model named, inside the fence."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from graph_nerve.actions.files.lookalikes import fold, name_difference
from graph_nerve.actions.workspace import Workspace
from graph_nerve.core.outcome import Refusal
from graph_nerve.machine.paths import open_without_links

MAX_FILE_BYTES = 50_000_000
"""The largest file that is searched, edited, converted or read by lines."""
SNIFFED_BYTES = 8000


@contextmanager
def access_path(name: str, workspace: Workspace, *, to_write: bool = False) -> Iterator[Path]:
    """Yields the checked path of `name`, and turns an `OSError` in the block into a `Refusal`."""
    try:
        path = workspace.path(name, to_write=to_write)
        if path.exists() and not (path.is_file() or path.is_dir()):
            raise Refusal(f"{name} is a device or a pipe, not a file.")
        yield path
    except FileNotFoundError:
        raise Refusal(explain_missing(name, workspace)) from None
    except OSError as error:
        raise Refusal(f"{name}: {error.strerror}") from None


def explain_missing(name: str, workspace: Workspace) -> str:
    """Says that there is no such file, and how a name that looks the same differs from it."""
    problem = f"{name}: No such file or directory"
    with suppress(OSError, Refusal):
        path = workspace.path(name)
        for missing in (path, *path.parents):
            if missing.parent.exists():
                break
        for entry in workspace.path(str(missing.parent)).iterdir():
            if entry != missing and fold(entry.name) == fold(missing.name):
                workspace.path(str(entry))  # Refuses one that is hidden.
                difference = name_difference(entry.name, missing.name) or "is spelt otherwise"
                spelling = json.dumps(entry.name)
                return f"{problem}. A name that looks the same {difference}: in JSON, {spelling}"
    return problem


def open_file(path: Path, mode: str = "rb") -> BinaryIO:
    file: BinaryIO = open(path, mode, opener=open_without_links)  # type: ignore[assignment]  # noqa: SIM115
    return file


def read_whole(file: BinaryIO, name: str) -> bytes:
    if os.fstat(file.fileno()).st_size > MAX_FILE_BYTES:
        raise Refusal(f"{name} is larger than 50 MB, too large for this action.")
    file.seek(0)
    return file.read(MAX_FILE_BYTES)


def is_binary(data: bytes) -> bool:
    """Checks for a NUL byte near the start, as git and grep do."""
    return data.find(0, 0, SNIFFED_BYTES) >= 0


def require_text(data: bytes, name: str) -> None:
    if data.startswith((b"\xff\xfe", b"\xfe\xff")):
        raise Refusal(f"{name} is UTF-16 text, which can't be read: it must be saved as UTF-8.")
    if is_binary(data):
        raise Refusal(f"{name} is a binary file, not text.")


def decode(data: bytes) -> str:
    return data.decode("utf-8-sig", errors="replace")


def split_lines(text: str) -> list[str]:
    """Splits at line feeds alone, so that the numbers agree with an editor's and a compiler's."""
    return text.replace("\r\n", "\n").removesuffix("\n").split("\n") if text else []
