"""From files to a validated tasklet or workflow, with all that it includes and calls."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from graph_nerve.core.errors import TaskletError
from graph_nerve.spec import document
from graph_nerve.spec.checks import Problem, problems
from graph_nerve.spec.includes import Includer
from graph_nerve.spec.locate import locate
from graph_nerve.spec.section import Findings, place_of, plain_key
from graph_nerve.spec.tasklet import Tasklet
from graph_nerve.spec.workflow import Runnable, Workflow

Rules = Callable[[Runnable, Path], Iterator[Problem]]
MAX_NESTING = 5
MAX_FILES = 100


def load(path: str | Path) -> Runnable:
    """Reads a tasklet or workflow from a file, a folder or a name. Raises `TaskletError`."""
    return Loader().load(locate(path))


class Loader:
    def __init__(self, *, offline: bool = False, rules: Rules = problems) -> None:
        self._rules = rules
        self.findings = Findings()
        self._includer = Includer(self.findings, offline)
        self._files = 0

    def load(self, file: Path, source: str | None = None) -> Runnable:
        definition = self.read(file, (), source)
        self.findings.raise_errors()
        warnings = tuple(dict.fromkeys(self.findings.warnings))
        return definition.model_copy(update={"warnings": warnings})

    def read(
        self, file: Path, callers: tuple[Path, ...] = (), source: str | None = None
    ) -> Runnable:
        """As much of the file as is right. What is not goes to `findings`."""
        data = document.parse(document.read_bytes(file) if source is None else source, str(file))
        model = _model_for(data, file)
        data = self._includer.expand(data, data.place)
        definition = model.model_validate(data, context=self.findings)
        folder, children = file.absolute().parent, {}
        for problem in self._rules(definition, folder):
            found = self.findings.errors if problem.fatal else self.findings.warnings
            found.append(f"{place_of(data, problem.path)}: {problem.text}")
        for name, target, path in _calls(definition):
            if child := self._child(target, (*callers, file), place_of(data, path)):
                children[name] = child
        secrets = [name for one in (definition, *children.values()) for name in one.secrets]
        by_file = folder.name if file.stem in ("task", "workflow") else file.stem
        return definition.model_copy(
            update={
                "name": definition.name or by_file,
                "folder": folder,
                "children": children,
                "secrets": tuple(dict.fromkeys(secrets)),
            }
        )

    def _child(
        self, target: str, callers: tuple[Path, ...], place: document.Place
    ) -> Tasklet | None:
        self._files += 1
        try:
            file = locate(target, callers[-1].parent)
        except TaskletError as error:
            problem = str(error)
        else:
            if any(file.samefile(caller) for caller in callers if caller.exists()):
                problem = f"{target} would call itself without end: remove the loop"
            elif len(callers) > MAX_NESTING or self._files > MAX_FILES:
                problem = f"sub-agents nest {MAX_NESTING} deep and number {MAX_FILES} at most"
            else:
                try:
                    child = self.read(file, callers)
                except TaskletError as error:
                    self.findings.errors.append(str(error))
                    return None
                if isinstance(child, Tasklet):
                    return child
                problem = f"{target} is a workflow, which can't be nested: name a tasklet"
        self.findings.errors.append(f"{place}: {problem}")
        return None


def _model_for(data: Any, file: Path) -> type[Tasklet] | type[Workflow]:
    if not isinstance(data, document.Mapping):
        raise TaskletError(f"{file}:1: a tasklet is a mapping: start with 'system_prompt: ...'")
    keys = set(map(plain_key, data))
    if "system_prompt" not in keys and keys & {"agent", "task", "flow"}:
        raise TaskletError(
            f"{file}:1: this is a Nerve 1.x file, which is not supported: for a tasklet, rename "
            "'agent' to 'system_prompt' and 'task' to 'prompt', and put 'tools' in a 'tool_box'"
        )
    return Workflow if "tasks" in keys and "system_prompt" not in keys else Tasklet


def _calls(definition: Runnable) -> Iterator[tuple[str, str, tuple[str | int, ...]]]:
    """The name, the file and the place in the document of each tasklet that this one runs."""
    if isinstance(definition, Workflow):
        yield from ((name, name, ("tasks", name)) for name in definition.tasks)
        return
    for path, action in definition.placed_actions():
        if target := action.tasklet or action.judge:
            yield action.name, target, (*path, "tasklet" if action.tasklet else "judge")
