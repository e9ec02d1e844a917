"""Trying the model, the store and the sandbox, and looking for a faster engine.

Each check says what works, or raises with the cure.
"""

import os
import shutil
import tempfile
from collections.abc import Iterator
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

from langchain_core.messages import HumanMessage

from graph_nerve.actions.sandbox.bubblewrap import require_support
from graph_nerve.actions.sandbox.policy import Sandbox
from graph_nerve.core.errors import needs_extra
from graph_nerve.core.settings import UNCHOSEN, Settings
from graph_nerve.machine.home import data_folder
from graph_nerve.machine.paths import expand_user
from graph_nerve.models.connect import connect
from graph_nerve.models.generators import parse_generator, provider_name
from graph_nerve.models.local.hardware import unused_instructions
from graph_nerve.models.model import ChatRequest, NeedsRepair
from graph_nerve.store.runs import open_store
from graph_nerve.views.text import format_count


class Untried(Exception):
    """Nothing is known to be wrong, but a real try would cost too much."""


def check_model(name: str) -> str:
    """Sends one short request, since only that proves the address, the key and the model's name."""
    generator = parse_generator(name)
    if generator.provider.client == "local":
        raise Untried(_describe_embedded(name))
    model = connect(name, Settings(request_timeout=60))
    if generator.provider.client == "replay":
        return f"{name} is a script that can be read"
    request = ChatRequest([HumanMessage("Reply with the word OK.")], 0)
    try:
        model.send(request)
    except NeedsRepair as repair:
        model.with_repairs([str(repair)]).send(request)
    return f"{name} answers, with a context of {model.context_window:,} tokens"


def _describe_embedded(name: str) -> str:
    with needs_extra("local", "the embedded model"):
        from graph_nerve.models.local.default import remembered_default
        from graph_nerve.models.local.weights import find_ready_file

        import_module("xllamacpp")
    if name == UNCHOSEN:
        name = remembered_default() or UNCHOSEN
    weights = parse_generator(name).model
    if name != UNCHOSEN and (expand_user(weights).exists() or find_ready_file(weights)):
        return f"the engine and {name} are here; `graph-nerve run demo` starts the default model"
    return "the engine is here, but the weights are not: the first run tries to fetch them"


def suggest_faster_engines(name: str) -> Iterator[str]:
    """Yields each build of the embedded engine that would suit this machine better."""
    if provider_name(name) != "local" or not find_spec("xllamacpp"):
        return
    engine = import_module("xllamacpp")
    has_gpu = any(device["name"] != "CPU" for device in engine.get_device_info())
    if has_gpu:
        return
    for program, build in (("nvidia-smi", "CUDA"), ("rocm-smi", "ROCm")):
        if shutil.which(program):
            yield (
                f"this machine has {program}, and the engine uses only the CPU: "
                f"install the {build} wheel that xllamacpp's README names"
            )
    if unused := unused_instructions(engine.get_system_info()):
        yield (
            f"the engine's wheel doesn't use this CPU's {' or '.join(unused)}: to read prompts "
            "faster, build xllamacpp from source as its README says"
        )


def check_store() -> str:
    with open_store() as store:
        [(count,)] = store.database.execute("SELECT count(*) FROM runs")
    tempfile.TemporaryFile(dir=data_folder()).close()
    where = "PostgreSQL" if os.environ.get("GRAPH_NERVE_DB") else data_folder() / "runs.db"
    return f"{where} holds {format_count(count, 'run')}"


def check_sandbox() -> str:
    with tempfile.TemporaryDirectory() as folder:
        require_support(
            Sandbox.build(Path(folder), (), network=False, write=(), hide=(), named=(), secrets=())
        )
    return "bubblewrap works here"
