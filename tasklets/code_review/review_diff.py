"""Writing the changes under review as a diff with line numbers.

Git only lists the files. Its own diff would hide those that .gitattributes marks, or UTF-16.
"""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from difflib import SequenceMatcher
from pathlib import Path

from review_base import exists, find_merge_base, is_range
from review_git import ask_git, git, to_lines

from graph_nerve.actions.credentials import credential_test
from graph_nerve.core.values import MAX_INPUT_BYTES

CONTEXT_LINES = 5
MAX_FILE_BYTES = 20_000_000
_ABSENT, _LINK, _SUBMODULE = "000000", "120000", "160000"  # Git's modes.
_TOO_LARGE = "review fewer commits with -D BASE=FROM..TO, or have git ignore generated files"


class NotShown(Exception):
    """A file has no lines to review. The message says why."""


@dataclass(frozen=True)
class Version:
    """A file before or after the changes."""

    name: str
    mode: str
    blob: str = ""
    """Git's id of its content. It is empty or all zeros if that is only in the working tree."""

    def read(self, root: Path) -> bytes:
        if self.mode == _ABSENT:
            return b""
        if self.blob.strip("0"):
            return git(root, "cat-file", "blob", self.blob)
        if self.mode == _LINK:
            return os.fsencode((root / self.name).readlink())
        with (root / self.name).open("rb") as file:
            return file.read(MAX_FILE_BYTES + 1)


def describe_changes(root: Path, base: str) -> str:
    """Returns the whole diff. Raises `ValueError` if there is none, or it can't be whole."""
    untracked = []
    if is_range(root, base):
        pairs, scope = list(_list_tracked(root, base)), f"in {base}"
    else:
        commit, name = find_merge_base(root, base)
        pairs, scope = list(_list_tracked(root, commit)), f"since {name}"
        untracked = list(_list_untracked(root))
    if not exists(root, "HEAD"):
        pairs, untracked = pairs + untracked, []
    diffs: list[str] = []
    notes, size = [], 0
    for number, (old, new) in enumerate(pairs + untracked):
        if number == len(pairs) and not diffs:  # They may be only a job's logs and reports.
            notes.append("Untracked files alone are no change: `git add -N` those to review.")
            break
        try:
            diffs.append(_describe_file(root, old, new))
        except NotShown as reason:
            notes.append(f"[{new.name} is not shown: {reason}]")
            continue
        size += len(diffs[-1])
        if size > MAX_INPUT_BYTES:
            raise ValueError(f"the changes {scope} are over 20 MB: {_TOO_LARGE}")
    if not diffs:
        cure = "to review earlier commits, pass -D BASE=COMMIT"
        raise ValueError(_printable([f"there is nothing to review {scope}: {cure}", *notes]))
    legend = f"The changes {scope}. Each number is that of the line in the changed file."
    return _printable([*notes, legend, *diffs])


def _printable(lines: list[str]) -> str:
    """Joins the lines. A file's name may hold bytes that are not UTF-8."""
    return os.fsencode("\n".join(lines)).decode(errors="backslashreplace")


def _list_tracked(root: Path, base: str) -> Iterator[tuple[Version, Version]]:
    options = "--raw", "-z", "--no-abbrev", "--find-renames", "--ignore-submodules=none"
    fields = iter(ask_git(root, "diff", *options, "--end-of-options", base, "--").split("\0")[:-1])
    for facts in fields:
        old_mode, new_mode, old_blob, new_blob, status = facts.removeprefix(":").split()
        old_name = new_name = next(fields)
        if status.startswith("R"):
            new_name = next(fields)
        yield Version(old_name, old_mode, old_blob), Version(new_name, new_mode, new_blob)


def _list_untracked(root: Path) -> Iterator[tuple[Version, Version]]:
    for name in ask_git(root, "ls-files", "-z", "--others", "--exclude-standard").split("\0")[:-1]:
        mode = "100644"
        if (root / name).is_symlink():
            mode = _LINK
        elif (root / name).is_dir():
            mode = _SUBMODULE
        yield Version(name, _ABSENT), Version(name, mode)


def _describe_file(root: Path, old: Version, new: Version) -> str:
    is_credential = credential_test()  # By the path, as today's content says nothing of the old.
    if is_credential(f"{root}/{old.name}") or is_credential(f"{root}/{new.name}"):
        raise NotShown("it may hold credentials")
    if _SUBMODULE in (old.mode, new.mode):
        raise NotShown("it is another repository, such as a submodule")
    before, after = _read_lines(root, old), _read_lines(root, new)
    if old.mode == _ABSENT and not after:  # As is the file that a shell has opened for our result.
        raise NotShown("it is new and empty")
    facts = ", ".join(_list_facts(old, new))
    if before == after and not facts:
        raise NotShown("at most its line endings or its encoding have changed")
    return "\n".join([f"\n=== {new.name} ({facts or 'changed'})", *_number_hunks(before, after)])


def _read_lines(root: Path, version: Version) -> list[str]:
    data = version.read(root)
    lines = to_lines(data[: MAX_FILE_BYTES + 1])
    if lines is None:
        raise NotShown("it is binary")
    if len(data) > MAX_FILE_BYTES:
        raise ValueError(_printable([f"{version.name} is over 20 MB of text: {_TOO_LARGE}"]))
    return lines


def _list_facts(old: Version, new: Version) -> Iterator[str]:
    if old.mode == _ABSENT:
        yield "new"
    elif new.mode == _ABSENT:
        yield "deleted"
    elif old.mode != new.mode:
        yield f"its mode was {old.mode} and is {new.mode}"
    if old.name != new.name:
        yield f"renamed from {old.name}"
    if new.mode == _LINK:
        yield "a symbolic link"


def _number_hunks(before: list[str], after: list[str]) -> Iterator[str]:
    hunks = SequenceMatcher(None, before, after).get_grouped_opcodes(CONTEXT_LINES)
    for hunk in hunks:
        yield "@@"
        for kind, old_start, old_end, start, end in hunk:
            sign = " "
            if kind != "equal":
                sign = "+"
                yield from (f"\t-{line}" for line in before[old_start:old_end])
            for number, line in enumerate(after[start:end], start + 1):
                yield f"{number}\t{sign}{line}"
