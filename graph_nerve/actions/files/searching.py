"""Finding files by their names, and lines by a regular expression."""

import codecs
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import re2
from pathspec import GitIgnoreSpec

from graph_nerve.actions.action import CallContext
from graph_nerve.actions.credentials import credential_test
from graph_nerve.actions.files.access import (
    MAX_FILE_BYTES,
    access_path,
    decode,
    is_binary,
    open_file,
    read_whole,
    require_text,
)
from graph_nerve.actions.files.walk import IGNORED, UNREADABLE, Found, Walk
from graph_nerve.core.outcome import Outcome, Refusal, failure
from graph_nerve.core.text import count_tokens, make_encodable
from graph_nerve.documents.convert import DOCUMENTS, is_document
from graph_nerve.machine.paths import real_path

MAX_RESULTS = 200
_SHOWN_LINE = 240
_FIRST_READ = 65536
_NAMES_PER_CAUSE = 3
_SHOWN_NAME = 60
_NOT_UTF8 = "searched for ASCII text only: not UTF-8"
_FILE = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK


def find(pattern: str, context: CallContext) -> Outcome:
    """Lists the files that match a glob. The walk starts below the glob's leading plain folders."""
    *folders, last = pattern.strip().rstrip("/").split("/")
    literal: list[str] = []
    for part in folders:
        path = real_path(context.workspace.folder, "/".join([*literal, part]).replace("\0", ""))
        has_wildcard = re.search(r"[*?]", part)
        # A real folder may look like a glob, as `app/[id]` does.
        has_choice = re.search(r"[\[{]", part) and not os.path.isdir(path)  # noqa: PTH112
        if has_wildcard or has_choice:
            break
        literal.append(part)
    glob = "/".join(["" if folders else "**", *folders[len(literal) :], last or "*"])
    try:
        spec = _compile_glob(glob)
    except ValueError:
        raise Refusal(f"'{pattern}' is not a pattern such as *.py or src/**/test_*.") from None
    with access_path("/".join([*literal, ""]) or ".", context.workspace) as root:
        walk = Walk(root, context)
        start = len(str(root).removesuffix("/")) + 1
        paths = (
            found.path for found in walk if spec.match_file(make_encodable(found.path[start:]))
        )
        return _collect((_shorten_path(path, context) for path in paths), walk.skipped, context)


def _compile_glob(glob: str) -> GitIgnoreSpec:
    """Matches by the glob, and also with its brackets and braces as plain characters."""
    globs = _expand_braces(glob)
    plain = [re.sub(r"(?<!\\)[\[\]]", r"\\\g<0>", variant) for variant in (glob, *globs)]
    with suppress(ValueError, re.error):  # A name such as `[user-id]` is no valid range.
        return GitIgnoreSpec.from_lines(dict.fromkeys([*globs, *plain]))
    return GitIgnoreSpec.from_lines(plain)


def _expand_braces(glob: str) -> list[str]:
    globs = [glob]
    while found := re.search(r"\{([^{}]*,[^{}]*)\}", globs[0]):
        globs = [
            variant.replace(found[0], choice, 1)
            for variant in globs
            for choice in found[1].split(",")
        ]
        if len(globs) > MAX_RESULTS:
            raise ValueError("too many alternatives")
    return globs


def search(name: str, pattern: str, context: CallContext) -> Outcome:
    """Returns `path:line: text` for each line that matches, in a file or under a folder."""
    regex = _compile(pattern)
    with access_path(name, context.workspace) as root:
        if root.is_dir():
            walk = Walk(root, context)
            return _collect(_search_folder(walk, regex, context), walk.skipped, context)
        with open_file(root) as file:
            data = read_whole(file, name)
    if is_document(root.name, data):
        raise Refusal(
            f"{name} is a PDF or Office document, which can't be searched: use read_file."
        )
    require_text(data, name)
    skipped = {} if _is_utf8(data) else {_NOT_UTF8: [str(root)]}
    return _collect(_match_lines(str(root), data, regex, context), skipped, context)


def _compile(pattern: str) -> Any:
    """Compiles with RE2, whose time is linear, so that no pattern can hang the run."""
    options = re2.Options()
    options.log_errors = False
    options.never_nl = True
    options.never_capture = True
    try:
        # Files with CRLF are searched as they are, so `$` alone would miss the end of their lines.
        return re2.compile(
            b"(?m)" + re.sub(r"(?<!\\)\$(?=\Z|[|)])", r"\\r?$", pattern).encode(), options
        )
    except re2.error as error:
        cause = decode(error.args[0]).replace("(?m)", "")
        raise Refusal(
            f"The pattern is not a regular expression ({cause}). "
            "Put a backslash before a character that you mean literally."
        ) from None


def _search_folder(walk: Walk, regex: Any, context: CallContext) -> Iterator[str]:
    is_credential = credential_test()
    for found in walk:
        if is_credential(found.path):
            walk.skipped["not searched: may hold credentials"].append(found.path)
            continue
        data, cause = _read_text(found)
        if cause:
            walk.skipped[cause].append(found.path)
        if len(data) > _FIRST_READ:
            walk.check_time()
        if data and regex.search(data):
            yield from _match_lines(found.path, data, regex, context)


def _read_text(found: Found) -> tuple[bytes, str | None]:
    """Returns the bytes to search, and why a match may be missed. Most files take one read."""
    try:
        file = os.open(found.name, _FILE, dir_fd=found.folder)
        try:
            data = os.read(file, _FIRST_READ)
            if kind := _why_not_text(found.name, data):
                return b"", f"not searched: {kind}"
            if len(data) == _FIRST_READ:
                if os.fstat(file).st_size > MAX_FILE_BYTES:
                    return b"", "not searched: over 50 MB"
                data += os.read(file, MAX_FILE_BYTES)
        finally:
            os.close(file)
    except OSError:
        return b"", UNREADABLE
    return data, None if _is_utf8(data) else _NOT_UTF8


def _why_not_text(name: str, start: bytes) -> str | None:
    # `is_document` parses the name, which is slow enough to show over thousands of files.
    if name.lower().endswith(DOCUMENTS) or start.startswith(b"%PDF-"):
        return "PDF, Office or e-mail, which read_file reads"
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "UTF-16 text"
    return "binary" if is_binary(start) else None


def _is_utf8(data: bytes) -> bool:
    try:
        return data.isascii() or bool(data.decode())
    except UnicodeDecodeError:
        return False


def _match_lines(path: str, data: bytes, regex: Any, context: CallContext) -> Iterator[str]:
    # Match the masked text, or the matches would let a model test guesses at a secret.
    data = context.mask(decode(data)).encode()
    shown = _shorten_path(path, context)
    number = 1
    start = 0
    while start < len(data):
        found = regex.search(data, start)
        if not found:
            return
        begin = data.rfind(b"\n", 0, found.start()) + 1
        if begin == len(data):
            return
        end = data.find(b"\n", found.start())
        if end < 0:
            end = len(data)
        number += data.count(b"\n", start, begin)
        yield f"{shown}:{number}:{_clip_line(data[begin:end], found.start() - begin)}"
        number += 1
        start = end + 1


def _clip_line(line: bytes, match_start: int) -> str:
    """Returns a line's text, or for a long line the part around its match."""
    first = 0
    if len(line) > _SHOWN_LINE:
        first = max(0, match_start - _SHOWN_LINE // 3)
    last = first + _SHOWN_LINE
    text = line[first:last].decode(errors="ignore").removesuffix("\r")
    if first > 0:
        text = "…" + text
    if last < len(line):
        text += "…"
    return text


def _shorten_path(path: str, context: CallContext) -> str:
    return make_encodable(path.removeprefix(os.path.realpath(context.workspace.folder) + "/"))


def _describe_skipped(cause: str, paths: list[str], context: CallContext) -> str:
    names = []
    for path in paths[:_NAMES_PER_CAUSE]:
        # Masked first, as a secret that is cut in two would not be recognised.
        name = context.mask(_shorten_path(path, context))
        if len(name) > _SHOWN_NAME:
            name = "…" + name[-_SHOWN_NAME:]
        names.append(name)
    if len(paths) > _NAMES_PER_CAUSE:
        names.append("…")
    return f"[{len(paths)} {cause} ({', '.join(names)})]"


def _collect(
    results: Iterator[str], skipped: Mapping[str, list[str]], context: CallContext
) -> Outcome:
    """Takes as many results as the model is shown at once, and says what was left out."""
    lines: list[str] = []
    room = context.page_tokens - 100
    has_more = False
    timed_out = False
    try:
        for line in results:
            cost = count_tokens(line) + 1
            is_full_page = len(lines) == MAX_RESULTS and not context.is_handed_on
            if lines and (cost > room or is_full_page):
                has_more = True
                break
            lines.append(line)
            room -= cost
    except TimeoutError:
        timed_out = True
    # Nearly every repository ignores something, which matters when nothing else is found.
    causes = [cause for cause in skipped if cause != IGNORED or not lines]
    notes = [_describe_skipped(cause, skipped[cause], context) for cause in causes]
    room -= sum(map(count_tokens, notes))
    while room < 0 and len(lines) > 1:
        room += count_tokens(lines.pop()) + 1
        has_more = True
    if has_more:
        lines.append("[there are more: narrow the search]")
    if timed_out:
        lines.append(f"[stopped at its time limit of {context.timeout:.3g} s]")
    content = "\n".join((lines or ["Nothing matches."]) + notes)
    return failure(content, "timeout") if timed_out else Outcome(content=content)
