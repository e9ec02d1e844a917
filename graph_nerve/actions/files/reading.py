"""Reading a file as what it is: text, a range of lines, a picture or a document."""

import io
import os
import re
from contextlib import suppress
from typing import BinaryIO

from graph_nerve.actions.action import CallContext
from graph_nerve.actions.files import sightings
from graph_nerve.actions.files.access import (
    SNIFFED_BYTES,
    access_path,
    decode,
    open_file,
    read_whole,
    require_text,
    split_lines,
)
from graph_nerve.actions.files.content import Content
from graph_nerve.actions.files.sightings import View
from graph_nerve.actions.pictures import MAX_BASE64, picture_file, save_picture
from graph_nerve.core.errors import SetupError, UnreadableFile
from graph_nerve.core.outcome import Excerpt, Outcome, Refusal, failure
from graph_nerve.core.text import count_tokens
from graph_nerve.core.values import MAX_BYTES, MIDDLE_NOT_READ
from graph_nerve.documents.convert import is_document, read_document
from graph_nerve.documents.encoding import declared, decode_as
from graph_nerve.documents.process import TooSlow


def read(name: str, context: CallContext, offset: int = 0, limit: int = 0) -> Outcome:
    """Returns a file's content. With an `offset` or a `limit`, it returns numbered lines."""
    with access_path(name, context.workspace) as path, open_file(path) as file:
        # The digest is taken first, so that a change during the read counts as unseen.
        digest = Content.of(file).digest
        file.seek(0)
        try:
            outcome, view = _read_open_file(file, name, context, offset, limit)
        except TooSlow as error:
            return failure(f"{name} can't be read: {error}", "timeout")
        except (UnreadableFile, SetupError) as error:
            raise Refusal(f"{name} can't be read: {error}") from None
    seen = sightings.after_read(name, digest, outcome.content, view, context)
    return outcome.with_fields(seen=seen)


def _read_open_file(
    file: BinaryIO, name: str, context: CallContext, offset: int, limit: int
) -> tuple[Outcome, View]:
    start = file.read(SNIFFED_BYTES)
    by_lines = bool(offset or limit)
    if picture_file(start):
        return _show_picture(read_whole(file, name), name, context), View(is_converted=True)
    if is_document(name, start):
        outcome = _show_document(read_whole(file, name), name, context, offset, limit)
        return outcome, View(is_converted=True)
    text, warning = _read_text(file, start, name, is_whole=by_lines)
    masked = context.mask(text)  # Masked first: line numbers would break up a secret of many lines.
    if by_lines:
        output, excerpt = _number(masked, warning, offset, limit, context)
        return Outcome(content=output), View(excerpt, len(masked))
    outcome = Outcome(content=warning + text)
    if len(outcome.content.encode()) > MAX_BYTES:  # Its middle is not even stored.
        return outcome, View()
    return outcome, View(Excerpt(lead=len(warning), start=0, end=len(masked)), len(masked))


def _read_text(file: BinaryIO, start: bytes, name: str, is_whole: bool) -> tuple[str, str]:
    """Returns a text, and a line to put before it if the file is not UTF-8."""
    if (encoding := declared(start, name)) not in (None, "utf-8"):
        with suppress(UnreadableFile):
            whole = read_whole(file, name)
            text = decode_as(whole, encoding)
            shown = text if is_whole else decode(_read_ends(io.BytesIO(text.encode()), b""))
            return shown, "" if whole.isascii() else f"[decoded from {encoding}]\n"
        file.seek(len(start))
    require_text(start, name)
    data = read_whole(file, name) if is_whole else _read_ends(file, start)
    text = decode(data)
    if text.count("\ufffd") == data.count("\ufffd".encode()):
        return text, ""
    return text, "[this file is not UTF-8: \ufffd stands for bytes that could not be read]\n"


def _show_picture(data: bytes, name: str, context: CallContext) -> Outcome:
    if len(data) > MAX_BASE64 * 3 // 4:
        raise Refusal(f"{name} is a picture larger than 15 MB, too large to show.")
    saved = str(save_picture(data, context.log))
    return Outcome(content=f"[{saved}]", pictures=[saved], show_pictures=True)


def _show_document(
    data: bytes, name: str, context: CallContext, offset: int, limit: int
) -> Outcome:
    """The scanned pages are listed first. A range of lines shows those that it lists."""
    text, scans = read_document(data, name, context.stop, context.timeout)
    saved = [(page, str(save_picture(picture, context.log))) for page, picture in scans]
    text = "".join(f"[{page} is {picture}]\n" for page, picture in saved) + text
    if offset or limit:
        text = _number(context.mask(text), "", offset, limit, context)[0]
    pictures = [picture for _, picture in saved if picture in text]
    return Outcome(content=text, pictures=pictures, show_pictures=bool(pictures))


def _read_ends(file: BinaryIO, start: bytes) -> bytes:
    data = start + file.read(MAX_BYTES - len(start))
    if not file.read(1):
        return data
    half = MAX_BYTES // 2
    skipped = file.seek(-half, os.SEEK_END) - half
    # Drop any character that a cut has split, or the file would seem not to be UTF-8.
    head = re.sub(rb"[\xc0-\xff][\x80-\xbf]{0,3}\Z", b"", data[:half])
    tail = re.sub(rb"\A[\x80-\xbf]{1,3}", b"", file.read(half))
    return head + MIDDLE_NOT_READ % (skipped + 2 * half - len(head) - len(tail)) + tail


def _number(
    text: str, warning: str, offset: int, limit: int, context: CallContext
) -> tuple[str, Excerpt]:
    """Numbers as many of the wanted lines as the model is shown at once, and at least one.

    So an output that must be shortened has only one line, and the excerpt is exact for it.
    """
    lines = split_lines(text)
    first = max(offset, 1)
    if first > len(lines):
        raise Refusal(f"There is no line {first}: the file has {len(lines)}.")
    shown: list[str] = []
    room = context.page_tokens - 40 - count_tokens(warning)
    for number, line in enumerate(lines[first - 1 :][: limit or None], first):
        numbered = f"{number}\t{line}"
        room -= count_tokens(numbered) + 1
        if room < 0 and shown:
            break
        shown.append(numbered)
    last = first + len(shown) - 1
    output = warning + "\n".join([*shown, f"[lines {first} to {last} of {len(lines)}]"])
    lead = len(f"{warning}{first}\t")
    return output, Excerpt(lead=lead, start=_line_end(text, first - 1), end=_line_end(text, last))


def _line_end(text: str, number: int) -> int:
    """Returns the offset just after the line with this number."""
    rest = text.split("\n", number)[number:]
    return len(text) - sum(map(len, rest))
