"""The data folder, where runs and models are kept, and the config folder."""

import os
from pathlib import Path

from platformdirs import user_config_path, user_data_path

from graph_nerve.machine.paths import expand_user


def data_location() -> Path:
    """Returns where the data folder is, or would be."""
    home = Path(os.environ.get("GRAPH_NERVE_HOME") or user_data_path("graph-nerve"))
    return expand_user(home).absolute()


def data_folder(*parts: str) -> Path:
    """Returns the data folder or a subfolder, and creates it if needed, private to the user."""
    folder = data_location()
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    for part in parts:
        folder /= part
        folder.mkdir(mode=0o700, exist_ok=True)
    return folder


def copies_folder() -> Path:
    """Returns the folder into which the tasklet files of submitted runs are unpacked."""
    return data_folder("folders")


def config_folder() -> Path:
    return user_config_path("graph-nerve")


def config_file() -> Path | None:
    """Returns the config file to read, if any. One that the user named is returned if missing."""
    if named := os.environ.get("GRAPH_NERVE_CONFIG"):
        return None if named == os.devnull else expand_user(named).absolute()
    file = config_folder() / "config.yml"
    # A relative HOME or XDG_CONFIG_HOME would lead into the working folder.
    return file if file.is_absolute() and os.path.lexists(file) else None
