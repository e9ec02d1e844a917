"""Choosing this machine's default model, once."""

import shlex
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from graph_nerve.core.errors import SetupError
from graph_nerve.core.settings import DEFAULT_MODELS, QWEN, SMOLLM3, UNCHOSEN
from graph_nerve.machine.home import data_folder
from graph_nerve.models.local.engine import WontLoad
from graph_nerve.models.local.hardware import total_memory
from graph_nerve.models.local.weights import NoSuchWeights, find_ready_file, was_refused
from graph_nerve.models.suggestions import suggest_generators

# An estimate, in GB: 2.7 of weights, 0.5 for a slot and its checkpoints, 0.5 of buffers, 0.5 of
# spare conversations, 0.3 for Python, and 2.5 left for the system and the user's programs.
_QWEN_MEMORY = 7e9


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
    _tell_of_other_models()
    chosen = QWEN
    if reason := _try_qwen(load):
        print(f"Using SmolLM3-3B: {reason}", file=sys.stderr)
        chosen = SMOLLM3
        load(chosen)
    _choice_file().write_text(f"{chosen}\n")
    return chosen


def _tell_of_other_models() -> None:
    """Says, before gigabytes are fetched, that the user already has another model at hand."""
    others = [
        f"{found}; to use that instead, run `export NERVE_GENERATOR={shlex.quote(generator)}`"
        for found, generator in suggest_generators(UNCHOSEN)
    ]
    if others and not find_ready_file(QWEN.removeprefix("local://")):
        warning = "the embedded model may take gigabytes to fetch, and Ctrl-C stops that"
        print(f"note: {warning}. {'. '.join(others)}", file=sys.stderr)


def _try_qwen(load: Callable[[str], object]) -> str | None:
    """Starts Qwen, or returns why it is not to be used."""
    memory = total_memory()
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


def _choice_file() -> Path:
    return data_folder() / "default-model"
