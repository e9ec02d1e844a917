"""What makes a batch the same batch, and a row the same row.

The digests are a stored format: a change to what they cover would make every row new.
"""

import hashlib
import json
from collections.abc import Collection
from pathlib import PurePath
from typing import Any

from pydantic import BaseModel

from graph_nerve.context.config import RunConfig
from graph_nerve.context.secrets import hide_written_secrets
from graph_nerve.documents.tables.rows import Unnamed
from graph_nerve.runs.batch.row import Row
from graph_nerve.spec.action import ActionSpec
from graph_nerve.spec.definition import Definition
from graph_nerve.spec.namespaces import DEFAULT_NAMESPACES
from graph_nerve.spec.tasklet import Tasklet
from graph_nerve.spec.workflow import Runnable, Stage, parts_of

_BOUNDS = {
    *("limits", "timeout", "max_parallel", "max_rounds", "compaction", "max_shown_output"),
    *("hooks", "sandbox", "secrets", "confirm", "allow", "allow_paths", "needs_attachment"),
    "allow_hosts",
    *("read_only", "parallel", "idempotent", "folder", "warnings", "secrets_file", "fallback"),
}
"""The keys that say how far, where or on whose word a task goes on, and not what it is."""
_ONLY_OF_THE_TOP = {"name", "description", "fail_if", "generator", "inputs"}
"""The run's own generator and variables count in their place."""
_SETTINGS = (
    *("reasoning_effort", "model_options", "call_format", "user_only"),
    *("embedder", "read_only"),
)
_OLD_EXIT_CODE = 65  # Runs from before `complete_on_exit` are read with it on every command.


def digest_of(*facts: object) -> str:
    return hashlib.sha256(json.dumps(facts, default=str).encode()).hexdigest()[:16]


def describe_tasklet(tasklet: Runnable, *, has_prompt: bool) -> str:
    """Returns a digest of the keys that decide what the model is sent and what actions do."""
    ignored = {*_ONLY_OF_THE_TOP, "prompt"} if has_prompt else _ONLY_OF_THE_TOP
    return digest_of(_describe(hide_written_secrets(tasklet), ignored))


def _describe(value: Any, ignored: Collection[str] = ()) -> Any:
    """Returns plain data without defaults, so that a key of a later release changes nothing."""
    if isinstance(value, dict):
        return {key: _describe(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_describe(item) for item in value]
    if not isinstance(value, BaseModel):
        return value
    if isinstance(value, Definition | ActionSpec | Stage):
        ignored = {*ignored, *_BOUNDS}
    described = {}
    for name, declared in sorted(type(value).model_fields.items()):
        item = getattr(value, name)
        if name in ignored or item == declared.default:
            continue
        if name == "complete_on_exit" and item == _OLD_EXIT_CODE:
            continue
        if name == "children" and not isinstance(value, Tasklet):  # Nothing describes a stage.
            described[name] = {
                key: _describe(child, ["description"]) for key, child in item.items()
            }
        else:
            described[name] = _describe(item)
    return described


def describe_task(config: RunConfig, columns: Collection[str] = ()) -> str:
    """Returns a digest of the models, flags and variables, but for those that `columns` set."""
    settings = {name: getattr(config.settings, name) for name in _SETTINGS}
    given = {name: value for name, value in settings.items() if value not in (None, False, {})}
    if config.settings.temperature is not None:  # To Python, 0 is False.
        given["temperature"] = config.settings.temperature
    variables = [pair for pair in list_variables(config) if pair[0] not in columns]
    folder = config.working_folder if _reads_working_folder(config.tasklet) else None
    return digest_of(config.generator, config.judge, given, variables, folder)


def list_variables(config: RunConfig) -> list[tuple[str, str]]:
    """Leaves out the path of our own Python, which an upgrade may move."""
    return sorted(pair for pair in config.variables.items() if pair[0] != "GRAPH_NERVE_PYTHON")


def describe_inputs(row: Row) -> str:
    variables = sorted((name.lower(), value) for name, value in row.variables.items())
    files = [(PurePath(name).name, digest) for name, digest in row.files.items()]
    return digest_of(variables, files)


def describe_cells(row: Row) -> str:
    """The order of columns doesn't count, nor an empty one, nor the letter of an unnamed one."""
    filled = [
        ("" if isinstance(name, Unnamed) else name, str(cell))
        for name, cell in row.cells.items()
        if cell is not None
    ]
    return digest_of(sorted(filled))


def _reads_working_folder(definition: Runnable) -> bool:
    for part in parts_of(definition):
        if isinstance(part, Tasklet):
            if part.uses("filesystem") or part.uses("shell"):
                return True
            if part.context_files or part.memory_scope == "folder":
                return True
    return False


def has_actions(definition: Runnable) -> bool:
    """Whether a run can read or change anything outside itself."""
    for part in parts_of(definition):
        if isinstance(part, Tasklet):
            if any(box.has_actions for box in part.toolboxes) or part.evaluator:
                return True
            if set(part.namespaces) - {*DEFAULT_NAMESPACES, "reasoning"}:
                return True
    return False
