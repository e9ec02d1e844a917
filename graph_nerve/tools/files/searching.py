"""Finding files by their names, and lines by a regular expression."""

import os
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import takewhile
from typing import Any

import re2
from pathspec import GitIgnoreSpec

from graph_nerve.core.outcome import Outcome, Refusal, failure
from graph_nerve.core.text import count_tokens, make_encodable
from graph_nerve.tools.action import CallContext
from graph_nerve.tools.credentials import credential_test
from graph_nerve.tools.files.access import (
    MAX_FILE_BYTES,
    access_path,
    decode,
    is_binary,
    open_file,
    read_whole,
    require_text,
)
from graph_nerve.tools.files.walk import Found, Walk

MAX_RESULTS = 200
_SHOWN_LINE = 240
_FIRST_READ = 65536
_FILE = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK


def find(pattern: str, context: CallContext) -> Outcome:
    *folders, last = pattern.strip().rstrip("/").split("/")
    literal = list(takewhile(lambda part: not re.search(r"[*?\[{]", part), folders))
    glob = "/".join(["" if folders else "**", *folders[len(literal) :], last or "*"])
    try:
        spec = GitIgnoreSpec.from_lines(_expand_braces(glob))
    except ValueError:
        raise Refusal(f"'{pattern}' is not a pattern such as *.py or src/**/test_*.") from None
    with access_path("/".join([*literal, ""]) or ".", context.workspace) as root:
        walk, start = Walk(root, context), len(str(root).removesuffix("/")) + 1
        paths = (one.path for one in walk if spec.match_file(make_encodable(one.path[start:])))
        return _collect((_shorten_path(path, context) for path in paths), context)


def _expand_braces(glob: str) -> list[str]:
    globs = [glob]
    while found := re.search(r"\{([^{}]*,[^{}]*)\}", globs[0]):
        globs = [one.replace(found[0], way, 1) for one in globs for way in found[1].split(",")]
        if len(globs) > MAX_RESULTS:
            raise ValueError("too many alternatives")
    return globs


def search(name: str, pattern: str, context: CallContext) -> Outcome:
    """Returns `path:line: text` for each line that matches, in a file or under a folder."""
    regex = _compile(pattern)
    skipped: Counter[str] = Counter()
    with access_path(name, context.workspace) as root:
        if not root.is_dir():
            with open_file(root) as file:
                require_text(data := read_whole(file, name), name)
            return _collect(_match_lines(str(root), data, regex, context), context)
        walk = Walk(root, context)
        outcome = _collect(_search_folder(walk, regex, skipped, context), context)
    skipped["can't be opened"] += walk.unreadable
    notes = [f"[{count} not searched: {why}]" for why, count in skipped.items() if count]
    return outcome.with_fields(content="\n".join([outcome.content, *notes]))


def _compile(pattern: str) -> Any:
    """Compiles with RE2, whose time is linear, so that no pattern can hang the run."""
    options = re2.Options()
    options.log_errors, options.never_nl, options.never_capture = False, True, True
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


def _search_folder(
    walk: Walk, regex: Any, skipped: Counter[str], context: CallContext
) -> Iterator[str]:
    is_credential = credential_test()
    for found in walk:
        if is_credential(found.path):
            skipped["may hold credentials"] += 1
            continue
        try:
            data = _read_text(found)
        except OSError:
            skipped["can't be opened"] += 1
            continue
        if len(data) > _FIRST_READ:
            walk.check_time()
        if len(data) > MAX_FILE_BYTES:
            skipped["over 50 MB"] += 1
        elif data and regex.search(data):
            yield from _match_lines(found.path, data, regex, context)


def _read_text(found: Found) -> bytes:
    """Returns a file's bytes, or none if it is binary. Most files take one system call to read."""
    file = os.open(found.name, _FILE, dir_fd=found.folder)
    try:
        data = os.read(file, _FIRST_READ)
        if is_binary(data):
            return b""
        return data + os.read(file, MAX_FILE_BYTES) if len(data) == _FIRST_READ else data
    finally:
        os.close(file)


def _match_lines(path: str, data: bytes, regex: Any, context: CallContext) -> Iterator[str]:
    # Match the masked text, or the matches would let a model test guesses at a secret.
    data, shown = context.mask(decode(data)).encode(), _shorten_path(path, context)
    number, start = 1, 0
    while start < len(data) and (found := regex.search(data, start)):
        begin = data.rfind(b"\n", 0, found.start()) + 1
        if begin == len(data):
            return
        end = data.find(b"\n", found.start()) % (len(data) + 1)  # No line end: the file's end.
        first = (
            begin if end - begin <= _SHOWN_LINE else max(begin, found.start() - _SHOWN_LINE // 3)
        )
        last = min(end, first + _SHOWN_LINE)
        number += data.count(b"\n", start, begin)
        text = data[first:last].decode(errors="ignore").removesuffix("\r")
        yield f"{shown}:{number}:{'…' * (first > begin)}{text}{'…' * (last < end)}"
        number, start = number + 1, end + 1


def _shorten_path(path: str, context: CallContext) -> str:
    return make_encodable(path.removeprefix(os.path.realpath(context.workspace.folder) + "/"))


def _collect(results: Iterator[str], context: CallContext) -> Outcome:
    """Takes as many results as the model is shown at once, and says if there are more."""
    lines: list[str] = []
    room = context.output_tokens - 100
    with suppress(TimeoutError):
        for line in results:
            room -= count_tokens(line) + 1
            if lines and (room < 0 or len(lines) == MAX_RESULTS):
                lines.append("[there are more: narrow the search]")
                break
            lines.append(line)
        return Outcome(content="\n".join(lines) or "Nothing matches.")
    lines.append(f"[stopped at its time limit of {context.timeout:.3g} s]")
    return failure("\n".join(lines), "timeout")
