"""The part of this machine that a tasklet's built-in actions work in."""

import os
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from graph_nerve.actions.credentials import holds_credentials
from graph_nerve.actions.sandbox.policy import Sandbox
from graph_nerve.core.outcome import Refusal
from graph_nerve.machine.home import data_folder
from graph_nerve.machine.paths import expand_user, is_inside, real_path
from graph_nerve.spec.hosts import HostRule
from graph_nerve.spec.user_config import private_paths


@dataclass(frozen=True)
class Workspace:
    """The folders that built-in actions may use, and the fence around them."""

    folder: Path = field(default_factory=Path.cwd)
    """Where relative paths start."""
    own: tuple[Path, ...] = ()
    """The tasklet's folders."""
    allowed: Sequence[Path] = ()
    """The further paths that `allow_paths` lets actions use."""
    named: Sequence[Path] = ()
    """The paths that the user or the author named, and that no model could have set."""
    env: Mapping[str, str] = field(default_factory=dict)
    """The tasklet's `env`, with its variables still to be filled in."""
    sandbox: Sandbox | None = None
    hosts: Sequence[HostRule] = ()
    """The tasklet's `allow_hosts`."""

    def path(self, name: str, *, to_write: bool = False) -> Path:
        """Resolves links and `..` in `name`. Raises `Refusal` unless actions may use that path."""
        if "\0" in name:
            raise Refusal("A path can't hold a NUL character.")
        path = real_path(self.folder, name)
        writable = sorted(self.sandbox.writable) if self.sandbox else ()
        roots = [
            real_path(root)
            for root in (self.folder, *self.own, *self.allowed, *self.named, *writable)
        ]
        if not is_inside(path, roots):
            allowed = ", ".join(dict.fromkeys(map(str, roots)))
            raise Refusal(f"{name} is outside the allowed paths: {allowed}")
        if why := self.why_hidden(path):
            raise Refusal(f"{name} is {why}.")
        if to_write and self.sandbox and self.sandbox.access(path) != "write":
            raise Refusal(f"{name} is read-only in the sandbox.")
        return path

    @cached_property
    def private(self) -> list[Path]:
        return private_paths()

    def why_hidden(self, path: Path) -> str | None:
        """Returns why no action may use a real path, in words that follow "it is", or None."""
        if _belongs_to_store(path, [real_path(root) for root in (self.folder, *self.own)]):
            return "in graph-nerve's data folder, which no action may use"
        # On macOS the config folder is the data folder, whose copies of tasklets may be used.
        private = set(self.private) - {real_path(data_folder())}
        if any(_is_within(path, root) for root in private):
            return "part of graph-nerve's configuration, which no action may use"
        if self.sandbox and self.sandbox.access(path) in ("hide", "scratch"):
            return "hidden by the sandbox"
        return None

    def is_unnamed_credential(self, name: str) -> bool:
        """Checks for a credentials file that neither the user nor the author has named."""
        path = self.path(name)
        as_written = self.folder / expand_user(name)
        is_secret = holds_credentials(path) or holds_credentials(as_written)
        return is_secret and path.is_file() and path not in map(real_path, self.named)


def _belongs_to_store(path: Path, own: Collection[Path]) -> bool:
    """Checks for a file of the store. Even reading the database would drop our locks on it."""
    data = real_path(data_folder())
    with suppress(OSError):
        if path.stat().st_nlink > 1 and any(map(path.samefile, data.glob("runs.db*"))):
            return True
    copies = [folder for folder in own if data in folder.parents]  # Worker copies and packages.
    if is_inside(path, copies):
        return False
    return _is_within(path, data)


def _is_within(path: Path, root: Path) -> bool:
    """Compares files too, as a file system may ignore case, or mount a folder twice."""
    if not os.path.exists(root):  # noqa: PTH110
        return Path(str(path).lower()).is_relative_to(str(root).lower())
    return any(os.path.exists(place) and place.samefile(root) for place in (path, *path.parents))  # noqa: PTH110
