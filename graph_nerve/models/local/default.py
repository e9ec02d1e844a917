"""Choosing this machine's default model, once."""

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from graph_nerve.core.errors import SetupError
from graph_nerve.core.settings import DEFAULT_MODELS, QWEN, SMOLLM3
from graph_nerve.machine.home import data_folder
from graph_nerve.models.local.engine import WontLoad
from graph_nerve.models.local.weights import NoSuchWeights, was_refused

# An estimate: 2.7 GB of weights, up to 2 GB of the engine's buffers and caches, and the system.
_QWEN_MEMORY = 6e9
_CONTAINER_LIMITS = "/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"


def remembered_default() -> str | None:
    """Returns the model that was chosen, if one was. It never contacts the hub."""
    with suppress(OSError, ValueError):
        chosen = _choice_file().read_text().strip()
        if chosen in DEFAULT_MODELS:
            return chosen
    return None


def choose_default(load: Callable[[str], object]) -> str:
    """Returns the default model. `load` fetches and starts one, and only one that starts is kept.

    A fault of the network is raised. It may pass, and SmolLM3 would come by the same network.
    """
    if chosen := remembered_default():
        return chosen
    chosen = QWEN
    if reason := _try_qwen(load):
        print(f"Using SmolLM3-3B: {reason}", file=sys.stderr)
        chosen = SMOLLM3
        load(chosen)
    _choice_file().write_text(f"{chosen}\n")
    return chosen


def _try_qwen(load: Callable[[str], object]) -> str | None:
    """Starts Qwen, or returns why it is not to be used."""
    memory = _memory()
    if memory < _QWEN_MEMORY:
        needed = f"{_QWEN_MEMORY / 1e9:.0f} GB of memory"
        return f"Qwen3.5-4B needs {needed}, and this machine has {memory / 1e9:.1f}"
    try:
        load(QWEN)
    except WontLoad as error:
        return str(error)
    except SetupError as error:
        if not (isinstance(error, NoSuchWeights) or was_refused(error)):
            raise
        return "the hub doesn't serve Qwen3.5-4B to this machine"
    return None


def _memory() -> int:
    """Returns the bytes that the machine or container has in all, since what is free changes."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for file in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            limits.append(int(Path(file).read_text()))
    return min(limits)


def _choice_file() -> Path:
    return data_folder() / "default-model"
