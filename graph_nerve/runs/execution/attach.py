"""Reading the files that the user attaches to a message."""

import sys
from collections.abc import Sequence
from pathlib import Path

from graph_nerve.actions.builtin.output import output_file
from graph_nerve.actions.pictures import picture_file
from graph_nerve.core.errors import Halt, UnreadableFile, UsageError
from graph_nerve.core.events import Attachment
from graph_nerve.core.secrets import Mask
from graph_nerve.documents.convert import MAX_SCANS, read_document
from graph_nerve.machine.paths import expand_user, read_start
from graph_nerve.machine.run_log import RunLog
from graph_nerve.machine.stop import StopSignal

MAX_ATTACHED_BYTES = 20_000_000
MAX_ATTACHMENTS = 20

Attachable = str | Path | tuple[str, bytes]
"""A path, or a name with its content."""
Files = dict[Attachment, bytes]
"""Attachments, each with what is stored for it."""


def read_attachments(
    names: Sequence[Attachable],
    mask: Mask,
    stop: StopSignal | None = None,
    seconds: float | None = None,
) -> Files:
    """Keeps a picture as it is, and any other file as its masked text and scans. `-` is stdin."""
    if len(names) > MAX_ATTACHMENTS:
        raise UsageError(f"a message takes {MAX_ATTACHMENTS} attachments at most: attach fewer")
    files: Files = {}
    room, scan_count = MAX_ATTACHED_BYTES, 0
    for source in names:
        name = source[0] if isinstance(source, tuple) else source
        shown_name = "stdin" if name == "-" else str(name)
        try:
            data = source[1] if isinstance(source, tuple) else _read(source, room + 1)
            room -= len(data)
            if room < 0:
                raise UnreadableFile("a message's attachments may hold 20 MB in all: attach less")
            file = picture_file(data)
            scans: list[tuple[str, bytes]] = []
            if not file:
                text, scans = read_document(data, shown_name, stop, seconds)
                text = mask(text)
                if not text.strip():
                    raise UnreadableFile("it is empty")
                file, data = output_file(text), text.encode()
            scan_count += len(scans)
            if scan_count > MAX_SCANS:
                raise UnreadableFile(f"a message takes {MAX_SCANS} scanned pages: attach fewer")
        except (OSError, UnreadableFile, Halt) as error:
            cause = getattr(error, "strerror", None) or error
            raise UsageError(f"can't attach {shown_name}: {cause}") from None
        files[Attachment(name=mask(shown_name), file=file)] = data
        for page, picture in scans:
            files[Attachment(name=mask(page), file=str(picture_file(picture)))] = picture
    return files


def _read(name: str | Path, size: int) -> bytes:
    return sys.stdin.buffer.read(size) if name == "-" else read_start(expand_user(name), size)


def save_attachments(files: Files, log: RunLog) -> None:
    for attachment, data in files.items():
        log.save_file(attachment.file, data)
