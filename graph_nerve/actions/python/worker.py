"""The process that runs one Python file's actions. It answers JSON lines until stdin closes."""

import inspect
import json
import os
import sys
import traceback
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from pydantic import TypeAdapter

from graph_nerve.actions.action import Action, CallContext
from graph_nerve.actions.langchain_tool import adopt_tool
from graph_nerve.actions.pictures import MAX_BASE64
from graph_nerve.actions.python.modules import import_source, public_functions
from graph_nerve.core.values import cut_to_limit

_FOREVER = 1e9  # The parent process enforces the time limit.
_OUR_CODE = Path(__file__).parents[1]


@cache
def _module(source: str, folder: Path) -> ModuleType:
    return import_source(source, folder)


@cache
def _action(module: ModuleType, name: str, settings: tuple[tuple[str, str], ...]) -> Action:
    found = getattr(module, name)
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


def _answer(source: str, folder: Path, order: dict[str, Any]) -> dict[str, Any]:
    """Runs an order that has `args`, describes the action that it names, or lists the functions.

    If the action can't be loaded, the answer has the cause under `broken`.
    """
    try:
        module = _module(source, folder)
        if "name" not in order:
            return {"functions": public_functions(module)}
        action = _action(module, order["name"], tuple(order["settings"].items()))
    except (Exception, SystemExit) as error:
        if isinstance(error, SystemExit) and isinstance(error.code, str):  # The author's own check.
            return {"broken": f"{Path(source).name}: {error.code}", "is_refusal": True}
        return {"broken": f"{_place_of(error, source, folder)}: {type(error).__name__}: {error}"}
    if "args" in order:
        outcome = action.handler(order["args"], CallContext(timeout=_FOREVER))
        if not order["is_picture"] or len(outcome.content) > MAX_BASE64:
            outcome = outcome.with_fields(content=cut_to_limit(outcome.content, order["keep"]))
        return outcome.model_dump()
    traits = ("description", "args_schema", "main", "confirm", "read_only", "idempotent")
    return {trait: getattr(action, trait) for trait in traits}


def _place_of(error: BaseException, source: str, folder: Path) -> str:
    """Returns the last line of the author's own code that led to the error."""
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        file = Path(frame.filename)
        is_authors = file.is_relative_to(folder) and "site-packages" not in file.parts
        if file == folder / source or (is_authors and not file.is_relative_to(_OUR_CODE)):
            return f"{file}:{frame.lineno}"
    return f"{folder / source}:1" if source.endswith(".py") else source


def serve(source: str, folder: Path) -> None:
    orders = os.fdopen(os.dup(0))
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # What an action prints goes to stderr, so it isn't taken for its result.
    for line in orders:
        answer = _answer(source, folder, json.loads(line))
        print(json.dumps(answer, default=str), file=answers, flush=True)


if __name__ == "__main__":
    serve(sys.argv[1], Path(sys.argv[2]))
