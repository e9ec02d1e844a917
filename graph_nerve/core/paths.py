"""Paths as people write them."""

import os
from pathlib import Path


def expanded(name: str | Path) -> Path:
    """Unlike `Path.expanduser`, which raises, it takes an unknown ~user for a plain name."""
    return Path(os.path.expanduser(name))  # noqa: PTH111
