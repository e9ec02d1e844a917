"""Walking a folder as git would: no links, no `.git`, and nothing that `.gitignore` names."""

import os
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from pathspec import GitIgnoreSpec

from graph_nerve.actions.action import CallContext
from graph_nerve.actions.files.access import decode, open_file
from graph_nerve.actions.workspace import Workspace
from graph_nerve.core.text import make_encodable
from graph_nerve.core.values import MAX_BYTES
from graph_nerve.machine.home import data_folder
from graph_nerve.machine.paths import open_without_links

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_MAX_DEPTH = 100
IGNORED = "not searched: in .gitignore"
UNREADABLE = "not searched: can't be opened"
Rules = list[tuple[int, GitIgnoreSpec]]
"""Each `.gitignore` in force, innermost first, with the length of its folder's path."""


class Found(NamedTuple):
    """A file that a walk has come to."""

    path: str
    name: str
    folder: int
    """A descriptor of its folder, which stays open until the walk goes on."""


class Walk:
    """The files under a checked folder, in order. Raises `TimeoutError` at the call's limit."""

    def __init__(self, root: Path, context: CallContext) -> None:
        self._root = root
        self._workspace = context.workspace
        self._stop = context.stop
        self._deadline = time.monotonic() + context.timeout
        self.skipped: defaultdict[str, list[str]] = defaultdict(list)
        """The paths passed over so far, by cause. What the workspace hides is never among them."""
        # Asking the workspace is slow, so it is asked only about what could be hidden.
        sandbox = self._workspace.sandbox
        store = [data_folder(), *data_folder().glob("runs.db*")]
        self._suspect_paths = set(map(str, sandbox.table if sandbox else ()))
        self._suspect_inodes = set()
        for path in (*store, *self._workspace.private):
            with suppress(OSError):
                self._suspect_inodes.add(path.stat().st_ino)

    def __iter__(self) -> Iterator[Found]:
        rules = _find_outer_rules(self._root, self._workspace)
        start = str(self._root).removesuffix("/") + "/"
        return self._visit(open_without_links(self._root, _FOLDER), start, rules, 0)

    def check_time(self) -> None:
        self._stop.check()
        if time.monotonic() > self._deadline:
            raise TimeoutError

    def _visit(self, folder: int, prefix: str, rules: Rules, depth: int) -> Iterator[Found]:
        try:
            self.check_time()
            if self._is_hidden(prefix[:-1], os.fstat(folder).st_ino):
                return
            with os.scandir(folder) as listing:
                entries = {entry.name: entry for entry in listing}
            if ".gitignore" in entries:
                rules = _read_rules(Path(prefix), self._workspace) + rules
            for name, entry in sorted(entries.items()):
                is_folder = entry.is_dir(follow_symlinks=False)
                if (is_folder and name == ".git") or self._is_hidden(prefix + name, entry.inode()):
                    continue
                path = f"{prefix}{name}/" if is_folder else prefix + name
                if _is_ignored(path, rules):
                    self.skipped[IGNORED].append(path)
                elif is_folder:
                    yield from self._enter(folder, name, path, rules, depth + 1)
                elif entry.is_file(follow_symlinks=False):
                    yield Found(path, name, folder)
                else:
                    kind = "link" if entry.is_symlink() else "device or pipe"
                    self.skipped[f"not searched: {kind}"].append(path)
        finally:
            os.close(folder)

    def _enter(
        self, parent: int, name: str, prefix: str, rules: Rules, depth: int
    ) -> Iterator[Found]:
        if depth > _MAX_DEPTH:
            self.skipped["not searched: nested too deeply"].append(prefix)
            return
        try:
            folder = os.open(name, _FOLDER, dir_fd=parent)
        except OSError:
            self.skipped[UNREADABLE].append(prefix)
        else:
            yield from self._visit(folder, prefix, rules, depth)

    def _is_hidden(self, path: str, inode: int) -> bool:
        is_suspect = inode in self._suspect_inodes or path in self._suspect_paths
        return is_suspect and bool(self._workspace.why_hidden(Path(path)))


def _is_ignored(path: str, rules: Rules) -> bool:
    for start, spec in rules:
        verdict = spec.check_file(make_encodable(path[start:])).include
        if verdict is not None:
            return verdict
    return False


def _read_rules(folder: Path, workspace: Workspace) -> Rules:
    path = folder / ".gitignore"
    patterns: list[Any] = []
    if workspace.why_hidden(path):
        return []
    with suppress(OSError), open_file(path) as file:
        for line in decode(file.read(MAX_BYTES) or b"").splitlines():
            with suppress(ValueError):  # Git skips a malformed pattern too.
                patterns += GitIgnoreSpec.from_lines([line], backend="simple").patterns
    return [(len(str(path)) - len(path.name), GitIgnoreSpec(patterns))] if patterns else []


def _find_outer_rules(root: Path, workspace: Workspace) -> Rules:
    """Returns the rules above `root`. They are void if they ignore it, since it was asked for."""
    top = workspace.path(".")
    for folder in (root, *root.parents):
        if os.path.exists(folder / ".git"):  # noqa: PTH110
            top = folder
            break
    rules: Rules = []
    for folder in root.parents:
        if folder.is_relative_to(top):
            rules += _read_rules(folder, workspace)
    return [] if _is_ignored(f"{root}/", rules) else rules
