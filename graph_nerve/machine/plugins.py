"""Finding what other packages offer through entry points. One is imported only once it is named."""

from typing import Any, Literal

from graph_nerve.core.errors import UsageError
from graph_nerve.core.text import first_line

Kind = Literal["provider", "namespace"]


def _entry_points(kind: Kind) -> Any:
    from importlib.metadata import entry_points  # Slow, and most runs name no plugin.

    return entry_points(group=f"graph_nerve.{kind}s")


def plugin_names(kind: Kind) -> list[str]:
    return sorted({point.name.lower() for point in _entry_points(kind)})


def load_plugin(kind: Kind, name: str) -> tuple[Any, str]:
    """Returns the plugin's object, and words that name the plugin in an error."""
    points = [point for point in _entry_points(kind) if point.name.lower() == name]
    packages = " and ".join(sorted(point.dist.name for point in points))
    if not points:
        raise UsageError(f"there is no {kind} '{name}' here: install the plugin that has it")
    if len({point.value for point in points}) > 1:
        raise UsageError(f"{packages} each have a {kind} '{name}': uninstall one")
    label = f"the {kind} '{name}' of the package {packages}"
    try:
        return points[0].load(), label
    except (Exception, SystemExit) as error:
        cause = f"{type(error).__name__}: {first_line(error)}"
        raise UsageError(f"{label} can't be loaded ({cause}): mend or reinstall it") from error
