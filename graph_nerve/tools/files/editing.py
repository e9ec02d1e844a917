"""Replacing one passage of a file, and showing a change as a diff."""

import difflib
import os
import re
import secrets
import stat
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

from graph_nerve.core.outcome import Refusal
from graph_nerve.core.secrets import Mask
from graph_nerve.tools.files.access import open_file, read_whole, require_text, split_lines
from graph_nerve.tools.workspace import open_without_links

_LISTED_MATCHES = 10
_MAX_COMPARED_LINES = 5000
_CONTEXT_LINES = 3


def read_for_edit(path: Path, name: str) -> str:
    """Returns the text in a form that encodes back to the same bytes, whatever they are."""
    with open_file(path, "r+b") as file:  # This mode refuses a read-only file; a rename would not.
        data = read_whole(file, name)
    require_text(data, name)
    return data.decode(errors="surrogateescape")


def replace_once(text: str, old: str, new: str, mask: Mask) -> tuple[str, int]:
    """Returns `text` with its one `old` replaced, and the line at which that starts.

    Either kind of line end matches the other, and `new` gets the kind that the file has there.
    """
    old, new = old.replace("\r\n", "\n"), new.replace("\r\n", "\n")
    if old == new:
        raise Refusal("'old' and 'new' are the same, so nothing would change.")
    # Count in the masked text, or the answers would let a model test guesses at a secret.
    visible = mask(text).replace("\r\n", "\n")
    if len(lines := _find_lines(visible, old)) != 1:
        raise Refusal(_explain_several(lines) if lines else _explain_none(visible, old))
    plain = text.replace("\r\n", "\n")
    if len(_find_lines(plain, old)) != 1:
        raise Refusal("'old' overlaps a secret, which can't be edited. Choose text beside it.")
    start = _offset_in(text, plain, plain.index(old))
    end = _offset_in(text, plain, plain.index(old) + len(old))
    nearest = text.find("\n", start) if "\n" in text[start:] else text.rfind("\n")
    line_end = "\r\n" if text[max(nearest - 1, 0) : nearest + 1] == "\r\n" else "\n"
    return text[:start] + new.replace("\n", line_end) + text[end:], lines[0]


def _offset_in(text: str, plain: str, offset: int) -> int:
    """Maps an offset in `plain`, which is `text` with LF for each CRLF, to the same in `text`."""
    line, column = plain.count("\n", 0, offset), offset - plain.rfind("\n", 0, offset) - 1
    return len(text) - len(text.split("\n", line)[-1]) + column


def _find_lines(text: str, wanted: str) -> list[int]:
    """Returns the line of each of the first few matches, overlapping ones too."""
    lines: list[int] = []
    start = -1
    while len(lines) <= _LISTED_MATCHES and (start := text.find(wanted, start + 1)) >= 0:
        lines.append(text.count("\n", 0, start) + 1)
    return lines


def _explain_several(lines: list[int]) -> str:
    listed = ", ".join(map(str, lines[:_LISTED_MATCHES])) + " and more" * bool(
        lines[_LISTED_MATCHES:]
    )
    return (
        f"'old' matches several places, at lines {listed}, so nothing was changed. "
        "Add some of the text around the one that you mean."
    )


def _explain_none(text: str, old: str) -> str:
    def squeeze(passage: str) -> str:
        return re.sub(r"[^\S\n]+", "", passage)

    unnumbered = re.sub(r"(?m)^ *\d+\t", "", old)
    first = next(filter(str.strip, old.split("\n")), old).strip()
    if unnumbered != old and unnumbered in text:
        hint = "Leave out the line numbers, which are not part of the file."
    elif squeeze(old).strip() and (lines := _find_lines(squeeze(text), squeeze(old).strip())):
        hint = f"The text at line {lines[0]} differs from it only in spaces or tabs."
    elif first and (lines := _find_lines(text, first)):
        hint = f"Its first line is at line {lines[0]}, but the rest differs: read those lines."
    else:
        hint = "Read the file, and copy the text exactly."
    return f"'old' is not in the file, so nothing was changed. {hint}"


def write_atomically(path: Path, text: str) -> None:
    """Renames a finished copy over the file, so that a crash leaves the old text or the new."""
    with ExitStack() as stack:
        folder = open_without_links(path.parent, os.O_RDONLY | os.O_DIRECTORY)
        stack.callback(os.close, folder)
        before = os.stat(path.name, dir_fd=folder, follow_symlinks=False)
        copy = f".graph-nerve-{secrets.token_hex(8)}"
        try:
            with open(copy, "xb", opener=partial(os.open, mode=0o600, dir_fd=folder)) as file:
                file.write(text.encode(errors="surrogateescape"))
                file.flush()
                with suppress(PermissionError):  # Only root may give a file away.
                    os.fchown(file.fileno(), before.st_uid, before.st_gid)
                os.fchmod(file.fileno(), stat.S_IMODE(before.st_mode))
                os.fsync(file.fileno())
            os.replace(copy, path.name, src_dir_fd=folder, dst_dir_fd=folder)
        except BaseException:
            with suppress(OSError):
                os.unlink(copy, dir_fd=folder)
            raise


def format_diff(before: str, after: str) -> str:
    """Returns the hunks of a unified diff."""
    if before != after and split_lines(before) == split_lines(after):
        return "(only line ends change)"
    old, new = (re.findall(r"[^\n]*\n|[^\n]+", text) for text in (before, after))
    # Equal ends are set aside first, since comparing takes quadratic time at worst.
    head = max(_count_equal(old, new) - _CONTEXT_LINES, 0)
    tail = max(_count_equal(old[head:][::-1], new[head:][::-1]) - 2 * _CONTEXT_LINES, 0)
    old, new = old[head : len(old) - tail], new[head : len(new) - tail]
    is_small = len(old) + len(new) <= _MAX_COMPARED_LINES
    hunks = (
        difflib.SequenceMatcher(None, old, new).get_grouped_opcodes(_CONTEXT_LINES)
        if is_small
        else [[("replace", 0, len(old), 0, len(new))]]
    )
    lines = []
    for hunk in hunks:
        lines.append(f"@@ line {head + hunk[0][1] + 1}\n")
        for kind, start, end, new_start, new_end in hunk:
            lines += [(" " if kind == "equal" else "-") + line for line in old[start:end]]
            lines += ["+" + line for line in new[new_start:new_end] if kind != "equal"]
    return "\n".join(line.removesuffix("\n").removesuffix("\r") for line in lines) or "(no change)"


def _count_equal(one: list[str], other: list[str]) -> int:
    pairs = enumerate(zip(one, other, strict=False))
    return next((n for n, (a, b) in pairs if a != b), min(len(one), len(other)))
