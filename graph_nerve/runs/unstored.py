"""What a run was given and has not stored, as the keywords that pass it again from a notebook."""

import inspect
import sys
from collections.abc import Callable, Iterator
from functools import partial

from langchain_core.language_models import BaseChatModel
from langchain_core.tools import BaseTool

from graph_nerve.context.config import RunConfig
from graph_nerve.spec.references import resolve_available
from graph_nerve.views.summaries import Unstored

_MOST_ITEMS = 200
"""How much of a list is searched, since it may be a large set of data."""


def find_unstored(config: RunConfig, generator_name: str) -> Unstored:
    """Looks for the run's Python tools and model object among the notebook's variables."""
    keywords, missing = [], []
    tools = {name: _expression_for(partial(_is_tool, name)) for name in config.tools}
    lost = [name for name, code in tools.items() if not code]
    if lost:
        missing.append(f"tools= with {', '.join(tools)}")
    elif tools:
        keywords.append(f"tools=[{', '.join(tools.values())}]")
    if not config.generator:
        model = _expression_for(partial(_is_model, generator_name))
        if model:
            keywords.append(f"generator={model}")
        else:
            missing.append(f"generator= with its {generator_name}")
    available = resolve_available(config.secrets, {})
    secrets = [name for name in config.secrets if name in config.user_set and name not in available]
    if secrets:
        missing.append(f"variables= with {', '.join(secrets)}")
    return Unstored("".join(f", {keyword}" for keyword in keywords), missing)


def _expression_for(is_wanted: Callable[[object], bool]) -> str:
    """Returns the code for the one object that fits, or nothing: a guess might be another."""
    found: dict[int, str] = {}
    for code, value in _notebook_values():
        if is_wanted(value):
            found.setdefault(id(value), code)
    return next(iter(found.values())) if len(found) == 1 else ""


def _notebook_values() -> Iterator[tuple[str, object]]:
    """Yields each variable, and then each item of a list. IPython's own names start with `_`."""
    variables = vars(sys.modules["__main__"]).copy()
    public = {name: value for name, value in variables.items() if not name.startswith("_")}
    yield from public.items()
    for name, value in public.items():
        if isinstance(value, list | tuple):
            for place, item in enumerate(value[:_MOST_ITEMS]):
                yield f"{name}[{place}]", item


def _is_tool(name: str, value: object) -> bool:
    if isinstance(value, BaseTool):
        return value.name == name
    return inspect.isroutine(value) and getattr(value, "__name__", "") == name


def _is_model(class_name: str, value: object) -> bool:
    return isinstance(value, BaseChatModel) and type(value).__name__ == class_name
