"""Loading and validating a tasklet or workflow, with all that it includes, imports and calls."""

import shlex
import textwrap
from collections.abc import Callable, Iterator
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar, cast

from graph_nerve.core.arguments import require_type
from graph_nerve.core.errors import TaskletError, UsageError
from graph_nerve.core.text import did_you_mean
from graph_nerve.machine.paths import expand_user
from graph_nerve.spec import document, remote
from graph_nerve.spec.checks import find_problems
from graph_nerve.spec.includes import Includer
from graph_nerve.spec.integrations import Import
from graph_nerve.spec.locate import locate
from graph_nerve.spec.references import find_references
from graph_nerve.spec.remote import Unavailable, name_of
from graph_nerve.spec.secret_settings import written_secrets
from graph_nerve.spec.section import Findings, Problem, place_of, plain_key
from graph_nerve.spec.tasklet import Package, Tasklet
from graph_nerve.spec.workflow import Runnable, Workflow

Rules = Callable[[Runnable | Package, Path], Iterator[Problem]]
D = TypeVar("D", bound=Runnable | Package)
MAX_NESTING = 5
MAX_FILES = 100
MANIFEST = "package.yml"
_SHIPPED_PACKAGES = Path(__file__).parent.parent / "packages"


def load(path: str | Path) -> Runnable:
    """Reads a tasklet or workflow, with all that it includes and calls.

    Args:
        path: A YAML file, a folder that holds one, the name of a shipped tasklet, or
            `git+URL@REVISION#PATH` at a commit that you have trusted.

    Raises:
        TaskletError: A file is wrong. The message gives each problem's line and how to fix it.
    """
    require_type("tasklet", path, str | PathLike, 'a path or a name, such as "task.yml"')
    return Loader().load(locate(path))


def loads(text: str, folder: str | Path = ".") -> Runnable:
    """Reads a tasklet or workflow from text, as `load` does from a file.

    Args:
        text: The YAML. Indentation that all its lines share is ignored.
        folder: Where its relative paths start.
    """
    require_type("loads", text, str, "YAML text (for a file, call load)")
    return Loader().load(Path(folder, "<text>"), textwrap.dedent(text))


class Loader:
    """Reads tasklets, workflows and packages, and collects their problems."""

    def __init__(self, *, offline: bool = False, rules: Rules = find_problems) -> None:
        self._rules = rules
        self.findings = Findings()
        self._includer = Includer(self.findings, offline)
        self._files = 0

    def load(self, file: Path, source: str | None = None) -> Runnable:
        definition = self.read(file, (), source)
        self.findings.raise_errors()
        warnings = tuple(dict.fromkeys(self.findings.warnings))
        if source is None and written_secrets(definition):
            definition = definition.model_copy(update={"secrets_file": file.absolute()})
        return definition.model_copy(update={"warnings": warnings})

    def read(
        self, file: Path, callers: tuple[Path, ...] = (), source: str | None = None
    ) -> Runnable:
        """Returns the valid parts of the file, and adds the problems of the rest to `findings`."""
        data = document.parse(document.read_bytes(file) if source is None else source, str(file))
        definition: Runnable = self._build(_model_for(data, file), data, file, callers)
        return definition

    def _build(self, model: type[D], data: Any, file: Path, callers: tuple[Path, ...]) -> D:
        """Validates a document, adds its children and packages, and checks the whole."""
        data = self._includer.expand(data, data.place)
        definition = model.model_validate(data, context=self.findings)
        folder = file.absolute().parent
        callers = (*callers, file)
        children = self._children(definition, data, callers)
        if isinstance(definition, Workflow):
            children |= self._wrap_tools(definition, data, folder)
            children = {name: children[name] for name in definition.tasks if name in children}
        derived: dict[str, Any] = {
            "name": definition.name or _default_name(file),
            "folder": folder,
            "children": children,
        }
        if isinstance(definition, Tasklet):
            derived["packages"] = self._packages(definition, data, callers)
        parts = (definition, *children.values(), *derived.get("packages", ()))
        derived["secrets"] = tuple(dict.fromkeys(name for part in parts for name in part.secrets))
        definition = definition.model_copy(update=derived)
        for problem in self._rules(definition, folder):
            self._report(problem, place_of(data, problem.path))
        return cast(D, definition)

    def _children(
        self, definition: Runnable | Package, data: Any, callers: tuple[Path, ...]
    ) -> dict[str, Tasklet]:
        children = {}
        for name, target, path in _calls(definition):
            place = place_of(data, path)
            child = self._child(target, callers, place)
            if child is None:
                continue
            children[name] = child
            if child.hooks and child.hooks.notifies:
                text = f"{target} has 'on_pause' and 'on_finish' only when it is run by itself"
                self._report(Problem(path, text, fatal=False), place)
        return children

    def _packages(
        self, tasklet: Tasklet, data: Any, callers: tuple[Path, ...]
    ) -> tuple[Package, ...]:
        packages = [
            self._package(entry, callers, place_of(data, ("imports", number)))
            for number, entry in enumerate(tasklet.imports)
        ]
        return tuple(package for package in packages if package)

    def _wrap_tools(self, workflow: Workflow, data: Any, folder: Path) -> dict[str, Tasklet]:
        stages = workflow.tasks.items()
        wrapped = {name: stage.wrap_tool(name, folder) for name, stage in stages if stage.tool}
        for name, tasklet in wrapped.items():
            for problem in self._rules(tasklet, folder):
                if problem.path != ("prompt",):  # It only repeats the command.
                    self._report(problem, place_of(data, ("tasks", name, "tool")))
        return wrapped

    def _report(self, problem: Problem, place: document.Place) -> None:
        listed = self.findings.errors if problem.fatal else self.findings.warnings
        listed.append(f"{place}: {problem.text}")

    def _package(
        self, entry: Import, callers: tuple[Path, ...], place: document.Place
    ) -> Package | None:
        try:
            file = manifest_of(entry, callers[-1].parent, offline=self._includer.offline)
            data = document.parse(document.read_bytes(file), str(file))
            if not isinstance(data, document.Mapping):
                raise TaskletError(f"{file}:1: a manifest is a mapping: give it a 'tool_box'")
            return with_settings(self._build(Package, data, file, callers), entry)
        except UsageError as error:
            self._report_unread(error, place)
            return None

    def _report_unread(self, error: UsageError, place: document.Place) -> None:
        if self._includer.offline and isinstance(error, Unavailable):
            self.findings.notes.append(f"{place}: {error}")
        else:
            self.findings.errors.append(f"{place}: {error}")

    def _child(
        self, target: str, callers: tuple[Path, ...], place: document.Place
    ) -> Tasklet | None:
        """Reads a sub-agent or a stage's tasklet, or reports why it can't and returns None."""
        errors = self.findings.errors
        self._files += 1
        try:
            file = locate(target, callers[-1].parent, offline=self._includer.offline)
        except UsageError as error:
            self._report_unread(error, place)
            return None
        if any(file.samefile(caller) for caller in callers if caller.exists()):
            errors.append(f"{place}: {target} would call itself without end: remove the loop")
            return None
        if len(callers) > MAX_NESTING or self._files > MAX_FILES:
            problem = f"sub-agents nest {MAX_NESTING} deep and number {MAX_FILES} at most"
            errors.append(f"{place}: {problem}")
            return None
        try:
            child = self.read(file, callers)
        except TaskletError as error:
            errors.append(str(error))
            return None
        if not isinstance(child, Tasklet):
            errors.append(f"{place}: {target} is a workflow, which can't be nested: name a tasklet")
            return None
        return child


def _default_name(file: Path) -> str:
    if file.stem in ("task", "workflow", "package"):
        return name_of(file.absolute().parent)
    return file.stem.replace("<text>", "tasklet")


def _model_for(data: Any, file: Path) -> type[Tasklet] | type[Workflow]:
    if not isinstance(data, document.Mapping):
        raise TaskletError(f"{file}:1: a tasklet is a mapping: start with 'system_prompt: ...'")
    keys = set(map(plain_key, data))
    nerve_1_keys = {"agent", "task", "flow"}
    if "tasks" not in keys:
        nerve_1_keys |= {"actors", "jail", "tools"}
    if "system_prompt" not in keys and keys & nerve_1_keys:
        named = file.parent if file.stem in ("agent", "task", "workflow") else file
        raise TaskletError(
            f"{file}:1: with no 'system_prompt', this looks like a Nerve 1.x file: "
            f"convert it with `graph-nerve import {shlex.quote(str(named))} -o FOLDER`"
        )
    return Workflow if "tasks" in keys and "system_prompt" not in keys else Tasklet


def _calls(definition: Runnable | Package) -> Iterator[tuple[str, str, tuple[str | int, ...]]]:
    """Yields the name, the file and the path in the document of each tasklet that this one runs."""
    if isinstance(definition, Workflow):
        for name, stage in definition.tasks.items():
            if not stage.tool:
                yield name, stage.tasklet or name, ("tasks", name, "tasklet")
        return
    for path, action in definition.actions_with_paths():
        if target := action.tasklet or action.judge:
            yield action.name, target, (*path, "tasklet" if action.tasklet else "judge")


def manifest_of(entry: Import, base: Path, *, offline: bool) -> Path:
    """Returns the path of a package's manifest, and fetches a remote package unless `offline`.

    Raises for an untrusted package before its manifest is read, as that may include other files.
    """
    if remote.is_remote(entry.package):
        if not entry.revision:
            raise UsageError(
                "a remote package must be pinned: add 'revision:' with a commit or tag"
            )
        root = remote.trusted_folder(entry.package, entry.revision, offline=offline)
    else:
        folders = (base / expand_user(entry.package), _SHIPPED_PACKAGES / entry.package)
        root = next((folder for folder in folders if folder.is_dir()), folders[0])
        remote.require_trust(root)
    manifest = root / entry.path / MANIFEST
    if not manifest.resolve().is_relative_to(root.resolve()):
        raise UsageError(f"'{entry.path}' leads out of the package: name a folder inside it")
    if not manifest.is_file():
        hint = did_you_mean(entry.package, (folder.name for folder in _SHIPPED_PACKAGES.iterdir()))
        raise UsageError(f"{entry.package} has no {MANIFEST}: check the path, or {hint}")
    return manifest


def with_settings(package: Package, entry: Import) -> Package:
    for name in entry.settings:
        if name not in package.settings:
            hint = did_you_mean(name, package.settings) if package.settings else "it has none"
            raise UsageError(f"{package.name} has no setting '{name}': {hint}")
    settings = package.settings | entry.settings
    if missing := [name for name, value in settings.items() if value is None]:
        raise UsageError(f"{package.name} needs {', '.join(missing)}: give that under 'settings'")
    secrets = list(package.secrets)
    for name in filter(package.is_secret, settings):  # The variables that fill it are secret too.
        references = list(find_references(settings[name] or ""))
        if (settings[name] and not references) or any(
            reference.default for reference in references
        ):
            raise UsageError(f"{name} is a secret, so it can't be written here: give a $VARIABLE")
        secrets += [reference.name for reference in references]
    return package.model_copy(update={"settings": settings, "secrets": tuple(secrets)})
