"""Values that are not the operator's: a remote caller's inputs, and the cells of a row.

They never widen the fence, become a command's option or fall back to the environment.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import replace

from graph_nerve.context.config import RunConfig
from graph_nerve.core.errors import UsageError
from graph_nerve.core.number import Number
from graph_nerve.documents.tables.cells import show_plain
from graph_nerve.runs.options import Options
from graph_nerve.spec.namespaces import HTTP_TARGET
from graph_nerve.spec.references import find_references, look_up
from graph_nerve.spec.tasklet import STDIN, Package, Tasklet, Toolbox
from graph_nerve.spec.workflow import Runnable, Workflow, parts_of

Configure = Callable[[Runnable, str | None, Options], RunConfig]


def config_with_untrusted(
    configure: Configure,
    tasklet: Runnable,
    prompt: str | None,
    operators: Options,
    values: Mapping[str, str],
    blank: Collection[str] = (),
) -> RunConfig:
    """Configures a run with untrusted `values`, and the names that were left `blank`."""
    options = add_untrusted(tasklet, operators, values, blank)
    # Only the operator's values count as `-D`, which may name paths outside the fence.
    own = [name for name in operators.variables if look_up(name, values) is None]
    sources = {"user_set": own, "caller_set": _find_free(tasklet, values)}
    return configure(tasklet, prompt, options).model_copy(update=sources)


def add_untrusted(
    tasklet: Runnable, operators: Options, values: Mapping[str, str], blank: Collection[str]
) -> Options:
    """Adds untrusted values. A blank name takes `-D`, else its default, else is empty."""
    unset = [name for name in blank if look_up(name, operators.variables) is None]
    needed = {}
    for name in unset:
        defaults = [use.default for use in tasklet.references() if use.name.lower() == name.lower()]
        if None in defaults:  # Otherwise each use takes its own default.
            needed[name] = next(filter(None, defaults), "")
    return replace(operators.with_variables({**needed, **values}), blank=unset)


def text_of_cells(tasklet: Runnable, cells: Mapping[str, str]) -> dict[str, str]:
    """An input that is declared a number takes the stored one, as `$1,200` would be refused."""
    inputs = tasklet.inputs.items()
    numbers = {name.lower() for name, spec in inputs if spec.type in ("integer", "number")}
    texts = {}
    for name, cell in cells.items():
        if isinstance(cell, Number) and name.lower() in numbers:
            texts[name] = show_plain(cell.value)
        else:
            texts[name] = str(cell)
    return texts


def refuse_open_fence(tasklet: Runnable, names: Iterable[str], use: str, sender: str) -> None:
    """Refuses a host or a path that untrusted input could set, by `names` or by steering a run."""
    parts = list(parts_of(tasklet))
    free = {name.lower() for name in _find_free(tasklet, names)}
    for name in _find_hosts(parts):
        if name.lower() in free:
            raise UsageError(
                f"{tasklet.name} can't {use}, as {sender} could choose the host of a request "
                f"through ${name}: set it with -D, or give the input an 'enum'"
            )
    changing = free | {name.lower() for name in _find_changing(parts)}
    for key, template in _find_paths(parts):
        for name, _ in find_references(template, braces=key == "mcp"):
            if name.lower() in changing:
                raise UsageError(
                    f"{tasklet.name} can't {use}, as {sender} could widen '{key}' through "
                    f"${name}: set it with -D, give the input an 'enum', or write the value out"
                )


def _find_free(tasklet: Runnable, names: Iterable[str]) -> list[str]:
    """Returns the names whose values the author has not listed."""
    listed = {name.lower() for name, declared in tasklet.inputs.items() if declared.enum}
    return [name for name in names if name.lower() not in listed]


def _find_changing(parts: list[Workflow | Toolbox]) -> Iterator[str]:
    """Yields the variables that can be set while it runs."""
    for part in parts:
        if isinstance(part, Workflow):
            yield from part.passed | part.set_by({*part.tasks})
        else:
            yield from part.provides
            for action in part.actions:
                if action.name in part.children:  # The model sets a sub-agent's variables.
                    yield from (STDIN, *action.args)


def _find_hosts(parts: list[Workflow | Toolbox]) -> Iterator[str]:
    """Yields the variables that decide which server an HTTP request goes to."""
    for part in parts:
        if isinstance(part, Workflow):
            continue
        origins = [action.http.origin for action in part.actions if action.http]
        if part.uses("http"):
            origins.append(f"${HTTP_TARGET}")
        for origin in origins:
            yield from (name for name, _ in find_references(origin))


def _find_paths(parts: list[Workflow | Toolbox]) -> Iterator[tuple[str, str]]:
    """Yields each template that decides which files or hosts the run can reach, with its key."""
    for part in parts:
        if part.sandbox:
            yield from (("sandbox", path) for path in (*part.sandbox.write, *part.sandbox.hide))
        if isinstance(part, Tasklet):
            yield from (("allow_paths", path) for path in part.allow_paths)
            yield from (("allow_hosts", host) for host in part.allow_hosts)
            yield from (("skills", path) for path in part.skills)
        if isinstance(part, Toolbox):
            settings = part.settings if isinstance(part, Package) else {}
            values = {name: value or "" for name, value in settings.items()}
            for key, template in _find_sources(part):
                yield key, template
                for name, _ in find_references(template, braces=key == "mcp"):
                    yield key, look_up(name, values) or ""


def _find_sources(box: Toolbox) -> Iterator[tuple[str, str]]:
    """Yields the path of its documents, and each word that starts one of its MCP servers."""
    if box.rag:
        yield "source_path", box.rag.source_path
    for server in box.mcp.values():
        if server.is_off:
            continue
        yield from (("mcp", word) for word in (*(server.command or ()), *server.args, server.cwd))
