"""The actions of the reviewer and its judge. Paths start at the repository's root."""

import os
from pathlib import Path

from review_diff import describe_changes
from review_git import ask_git, find_root, git, to_lines

from graph_nerve.actions.credentials import credential_test, holds_credentials

MAX_MATCHES = 100


def read_changes() -> str:
    """Show the changes under review, as a diff."""
    return describe_changes(find_root(), os.environ["BASE"])


def read_file(path: str, offset: int = 1, limit: int = 200) -> str:
    """Show numbered lines of a file of the repository. offset is the first line, from 1."""
    root = find_root()
    file = (root / path).resolve()
    if not file.is_relative_to(root) or str(file.relative_to(root)) not in _list_files(root):
        raise ValueError(f"{path} is no file of the repository: give its path from the root")
    if holds_credentials(file):
        raise ValueError(f"{path} may hold credentials, so it can't be read")
    lines, first = to_lines(file.read_bytes()), max(offset, 1)
    if lines is None:
        raise ValueError(f"{path} is binary")
    if first > len(lines):
        raise ValueError(f"there is no line {first}: the file has {len(lines)}")
    wanted = enumerate(lines[first - 1 :][: limit if limit > 0 else None], first)
    shown = [f"{number}\t{line}" for number, line in wanted]
    return "\n".join([*shown, f"[lines {first} to {first + len(shown) - 1} of {len(lines)}]"])


def search_files(pattern: str) -> str:
    """Find the lines that match a POSIX extended regular expression. It skips UTF-16 files."""
    root = find_root()
    is_credential = credential_test()
    hidden = [name for name in _list_files(root) if is_credential(f"{root}/{name}")]
    options = ["-nIE", "--untracked", "--no-color", "--no-column", "-e", pattern, "--"]
    found = git(root, "grep", *options, *(f":(exclude,literal){name}" for name in hidden))
    matches = found.decode(errors="backslashreplace").replace("\r\n", "\n").split("\n")[:-1]
    shown = matches[:MAX_MATCHES] or ["Nothing matches."]
    if matches[MAX_MATCHES:]:
        shown.append(f"[{len(matches) - MAX_MATCHES} more: narrow the search]")
    if hidden:
        shown.append(f"[{len(hidden)} not searched: may hold credentials]")
    return "\n".join(shown)


def _list_files(root: Path) -> list[str]:
    """Returns every file but those that git ignores."""
    return ask_git(root, "ls-files", "-z", "--cached", "--others", "--exclude-standard").split("\0")
