"""The process that runs one Python file's actions. It answers JSON lines until stdin closes."""

import importlib.util
import inspect
import json
import os
import sys
import traceback
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from graph_nerve.actions.action import Action, CallContext
from graph_nerve.actions.langchain_tool import adopt_tool
from graph_nerve.actions.pictures import MAX_BASE64
from graph_nerve.core.values import cut_to_limit

_FOREVER = 1e9  # The parent process enforces the time limit.


@cache
def _module(file: Path) -> Any:
    spec = importlib.util.spec_from_file_location(f"tasklet_{file.stem}", file)
    assert spec and spec.loader
    sys.path.append(str(file.parent))
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@cache
def _action(file: Path, name: str, settings: tuple[tuple[str, str], ...]) -> Action:
    found = getattr(_module(file), name)
    return adopt_tool(_instance(found, dict(settings)) if inspect.isclass(found) else found)


def _instance(kind: type, settings: dict[str, str]) -> Any:
    """Instantiates `kind` with the package settings that it accepts, converted to their types."""
    parameters = inspect.signature(kind, eval_str=True).parameters
    arguments = {}
    for name, text in settings.items():
        if parameter := parameters.get(name) or parameters.get(name.lower()):
            wanted = Any if parameter.annotation is parameter.empty else parameter.annotation
            arguments[parameter.name] = TypeAdapter(wanted).validate_python(text)
    return kind(**arguments)


def _answer(file: Path, order: dict[str, Any]) -> dict[str, Any]:
    """Runs an order that has `args`, or else describes the action that it names.

    If the action can't be loaded, the answer has the cause under `broken`.
    """
    try:
        action = _action(file, order["name"], tuple(order["settings"].items()))
    except (Exception, SystemExit) as error:
        if isinstance(error, SystemExit) and isinstance(error.code, str):  # The author's own check.
            return {"broken": f"{file.name}: {error.code}", "is_refusal": True}
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == str(file)]
        return {"broken": f"{file}:{lines[-1] if lines else 1}: {type(error).__name__}: {error}"}
    if "args" in order:
        outcome = action.handler(order["args"], CallContext(timeout=_FOREVER))
        if not order["is_picture"] or len(outcome.content) > MAX_BASE64:
            outcome = outcome.with_fields(content=cut_to_limit(outcome.content, order["keep"]))
        return outcome.model_dump()
    traits = ("description", "args_schema", "main", "confirm", "read_only", "idempotent")
    return {trait: getattr(action, trait) for trait in traits}


def serve(file: Path) -> None:
    orders = os.fdopen(os.dup(0))
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # What an action prints goes to stderr, so it isn't taken for its result.
    for line in orders:
        print(json.dumps(_answer(file, json.loads(line)), default=str), file=answers, flush=True)


if __name__ == "__main__":
    serve(Path(sys.argv[1]))
