"""The part of this machine that a tasklet's built-in actions work in."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from graph_nerve.core.outcome import Refusal
from graph_nerve.core.paths import expanded


@dataclass(frozen=True)
class Workspace:
    folder: Path = field(default_factory=Path.cwd)
    """Where relative paths start."""
    allowed: tuple[Path, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)

    def path(self, name: str) -> Path:
        """The real path of `name`, with links and `..` followed, if that is inside the fence."""
        if "\0" in name:
            raise Refusal("A path can't hold a NUL character.")
        path = real_path(self.folder, name)
        roots = [real_path(root) for root in (self.folder, *self.allowed)]
        if not any(path.is_relative_to(root) for root in roots):
            allowed = ", ".join(dict.fromkeys(map(str, roots)))
            raise Refusal(f"{name} is outside the allowed paths: {allowed}")
        return path


def real_path(folder: Path, name: str = "") -> Path:
    once = os.path.realpath(folder / expanded(name))  # Path.resolve raises on a loop of links.
    return Path(os.path.realpath(once))  # After a loop, the first pass leaves links unfollowed.
