"""Refusing a keyword of the wrong type before a run begins, with an example of a right one."""

from collections.abc import Callable, Collection, Iterable, Mapping
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import Any

from graph_nerve.core.arguments import require_names, require_type
from graph_nerve.core.errors import UsageError
from graph_nerve.models.connect import GeneratorLike

_MODEL = 'a chat model, or text such as "ollama://qwen3"'
_PATHS = 'a list of paths, as in attach=["notes.txt"]'
_EXPECTED: dict[str, tuple[Any, str]] = {
    "generator": (GeneratorLike, _MODEL),
    "judge": (GeneratorLike, _MODEL),
    "tools": (Iterable, "a list, as in tools=[count]"),
    "on_event": (Callable, "a function, as in on_event=print"),
    "on_delta": (Callable, "a function, as in on_delta=print"),
    "ask": (Callable, "a function (to approve every call, pass yes=True)"),
    "ask_user": (Callable, "a function, as in ask_user=input"),
    "approver": (str, 'a name, as in approver="ann"'),
    "attach": (Collection, _PATHS),
    "working_folder": (str | PathLike, 'a path, as in working_folder="shop"'),
    "pause_after": (Integral, "a whole number, as in pause_after=1"),
}


def check_keywords(given: Mapping[str, Any]) -> None:
    """Raises `UsageError` for the first wrong one. `Settings` checks those that are flags."""
    for keyword in ("generator", "judge"):
        if isinstance(given.get(keyword), Path):
            script = f"replay://{given[keyword]}"
            raise UsageError(f"{keyword} takes no path: for a script, write {script!r}")
    for keyword, (kinds, takes) in _EXPECTED.items():
        if keyword in given:
            require_type(keyword, given[keyword], kinds, takes)
    require_names("variables", given.get("variables", {}))
    for file in given.get("attach", ()):
        require_type("attach", file, str | PathLike | tuple, _PATHS)
