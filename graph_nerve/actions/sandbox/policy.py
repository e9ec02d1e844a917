"""What a sandbox allows. Bubblewrap and the in-process actions both read this one table."""

import os
import sys
import tempfile
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Literal

from graph_nerve.actions.credentials import find_credentials
from graph_nerve.core.errors import SetupError
from graph_nerve.machine.home import config_folder, copies_folder, data_folder
from graph_nerve.machine.paths import expand_user, is_inside, real_path
from graph_nerve.spec.user_config import private_paths

Access = Literal["read", "write", "hide", "scratch"]
"""`scratch` is an empty folder that is private to the program, and is discarded when it ends."""
Table = dict[Path, Access]

_OUR_CODE = (Path(sys.prefix), Path(sys.base_prefix), Path(__file__).parents[2])


@dataclass(frozen=True)
class Sandbox:
    """What actions may read, write and reach. All its paths are real ones, with no links."""

    network: bool
    writable: frozenset[Path]
    hidden: frozenset[Path]
    named: frozenset[Path]
    """The paths that the user or the author named, which are readable even with credentials."""
    folders: frozenset[Path]
    """The run's own folders, which are readable even inside the data folder or a temporary one."""
    credentials: frozenset[Path]
    secrets: Collection[str] = ()
    """The variables that a program doesn't inherit."""
    loopback: tuple[str, str] | None = None
    """The paths of a job's user and network namespaces, if a program is to join them."""

    @staticmethod
    def build(
        working_folder: Path,
        folders: Iterable[Path],
        *,
        network: bool,
        write: Collection[Path],
        hide: Collection[Path],
        named: Iterable[Path],
        secrets: Collection[str],
    ) -> "Sandbox":
        """Builds a sandbox from a tasklet's settings. Raises `SetupError` for unsafe ones."""
        working = real_path(working_folder)
        data = real_path(data_folder())
        own = [working, *map(real_path, folders)]
        writable = {working, *map(real_path, write)}
        for path in (*write, *hide):
            if _may_be_planted(path, writable - {real_path(path)} | {working}):
                cure = "name its target"
                raise SetupError(f"sandbox: {path} is a link that a run could change: {cure}")
        _check_write_paths(write, working, data)
        if is_inside(real_path(config_folder()), writable):
            # Only what exists can be hidden, and a run must not write the next run's config.
            with suppress(OSError):  # If we can't create it, neither can the run.
                config_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        private = set(private_paths()) - {data}  # On macOS the two folders are one.
        shown = {real_path(path) for path in named if not _may_be_planted(path, writable)}
        sandbox = Sandbox(
            network,
            frozenset(writable),
            frozenset({*map(real_path, hide), *private}),
            frozenset(path for path in shown if not path.is_relative_to(data)),
            frozenset(own),
            frozenset(map(real_path, find_credentials(*own))),
            secrets,
        )
        is_workers_copy = real_path(copies_folder()) in working.parents
        is_in_store = working.is_relative_to(data) and not is_workers_copy
        if is_in_store or sandbox.access(working) == "hide":
            raise SetupError(f"sandbox: the working folder {working} is hidden: work in another")
        return sandbox

    def restrict_to(self, outer: "Sandbox") -> "Sandbox":
        """Returns this sandbox nested in `outer`, which allows only what both allow."""

        def common(ours: frozenset[Path], theirs: frozenset[Path]) -> frozenset[Path]:
            return frozenset(
                path for path in ours | theirs if is_inside(path, ours) and is_inside(path, theirs)
            )

        return replace(
            outer,
            network=self.network and outer.network,
            writable=frozenset(
                path
                for path in common(self.writable, outer.writable)
                if outer.access(path) == "write"
            ),
            hidden=self.hidden | outer.hidden,
            named=self.named & outer.named,
        )

    def access(self, path: Path) -> Access:
        return access_in(self.table, path)

    def require_network(self, subject: str) -> None:
        if not self.network:
            raise SetupError(f"{subject} needs the network: give the sandbox 'network: true'")

    @cached_property
    def table(self) -> Table:
        """Returns the access by path. A path with no entry has that of its nearest parent."""
        table: Table = {Path("/"): "read"}
        temporary = tempfile.gettempdir(), os.environ.get("XDG_RUNTIME_DIR") or "/run", "/run"
        table |= {real_path(Path(name)): "hide" for name in temporary}
        table |= {real_path(Path(name)): "scratch" for name in ("/tmp", "/var/tmp", "/dev/shm")}
        code = list(map(real_path, _OUR_CODE))
        programs = [real_path(expand_user(name)) for name in os.get_exec_path()]
        resolver = [real_path(Path("/etc/resolv.conf"))] if self.network else []
        table |= dict.fromkeys(self.writable, "write")
        # Programs must start even if they are installed in a hidden or a temporary folder.
        for path in sorted({*code, *programs, *resolver} - table.keys()):
            if access_in(table, path) in ("hide", "scratch"):
                table[path] = "read"
        # Otherwise a run could change our own code, which runs outside the sandbox.
        table |= {path: "read" for path in code if path not in self.writable}
        table |= dict.fromkeys(self.credentials - self.named - self.writable, "hide")
        data = real_path(data_folder())
        table[data] = "hide"
        for path in sorted((self.folders | self.named) - {data}):
            if access_in(table, path) in ("hide", "scratch"):
                table[path] = "read"
        table = {path: access for path, access in table.items() if not is_inside(path, self.hidden)}
        return table | dict.fromkeys(self.hidden, "hide")


def access_in(table: Mapping[Path, Access], path: Path) -> Access:
    """Returns the entry of `path`, or of its nearest parent that has one."""
    return next(table[place] for place in (path, *path.parents) if place in table)


def _check_write_paths(write: Collection[Path], working: Path, data: Path) -> None:
    for path in map(real_path, write):
        is_in_workers_copy = path.is_relative_to(working) and working.is_relative_to(data)
        if path.is_relative_to(data) and not is_in_workers_copy:
            raise SetupError(f"sandbox: {path} is in the data folder: name another")
    for path in write:
        if not real_path(path).is_relative_to(working) and not path.exists():
            raise SetupError(f"sandbox: there is no {path} to write to: create it")


def _may_be_planted(path: Path, writable: Collection[Path]) -> bool:
    """Checks whether `path` leaves a writable folder through a link that a run may have made."""
    if not any(is_inside(real_path(parent), writable) for parent in path.parents):
        return False
    target = real_path(path)
    has_link = target != Path(os.path.normpath(path))
    return has_link and not is_inside(target, writable)
