"""Where data lives."""

import os
from pathlib import Path

from platformdirs import user_data_path

from graph_nerve.system.paths import expand_user


def data_folder(*parts: str) -> Path:
    """A folder under the data home, made on demand and private to its user."""
    home = Path(os.environ.get("GRAPH_NERVE_HOME") or user_data_path("graph-nerve"))
    folder = expand_user(home).absolute()
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    for part in parts:
        folder /= part
        folder.mkdir(mode=0o700, exist_ok=True)
    return folder


def copies_folder() -> Path:
    """Holds a copy of its tasklet's files for each submitted run that was carried on here."""
    return data_folder("folders")
