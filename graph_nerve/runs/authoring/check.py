"""Checking a tasklet or workflow with no model, no network and none of its code run."""

import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path

from graph_nerve.actions.plugins import action_names, find_plugin_problems
from graph_nerve.core.errors import GraphNerveError, TaskletError, UsageError
from graph_nerve.core.text import did_you_mean
from graph_nerve.models.generators import parse_generator
from graph_nerve.spec.checks import endless_warnings, find_problems
from graph_nerve.spec.load import Loader
from graph_nerve.spec.locate import locate
from graph_nerve.spec.references import fill_paths, fillable, machine_variables
from graph_nerve.spec.section import Findings, Problem
from graph_nerve.spec.skills import Skill, find_skills
from graph_nerve.spec.tasklet import Package, Tasklet, Toolbox
from graph_nerve.spec.workflow import Runnable


def check(name: str) -> Findings:
    loader = Loader(offline=True, rules=_find_all_problems)
    findings = loader.findings
    try:
        definition = loader.read(locate(name))
    except UsageError as error:
        findings.errors.append(str(error))
        return findings
    findings.warnings += [f"{name}: {text}" for text in endless_warnings(definition)]
    if findings.errors and not isinstance(definition, Tasklet):
        return findings  # A stage that could not be read may be what sets a variable.
    findings.notes += [f"{name}: {note}" for note in _describe_variables(definition)]
    if isinstance(definition, Tasklet) and not definition.prompt:
        findings.notes.append(f"{name}: needs a prompt, from -P")
    if isinstance(definition, Tasklet) and not findings.errors:
        findings.notes.append(f"{name}: {_describe_size(definition)}")
    return findings


def _describe_variables(definition: Runnable) -> Iterator[str]:
    references = list(definition.references())
    supplied = machine_variables(Path())
    needed = dict.fromkeys(
        name for name, default in references if default is None and name not in supplied
    )
    defaults = {name: default for name, default in references if default and name not in needed}
    if needed:
        yield "needs " + ", ".join(f"${name}" for name in needed)
    if defaults:
        yield "takes " + ", ".join(f"${name} (default {text})" for name, text in defaults.items())


def _describe_size(tasklet: Tasklet) -> str:
    from graph_nerve.runs.authoring.request_size import describe_size  # It loads LangChain.

    try:
        return describe_size(tasklet, _find_skills(tasklet, tasklet.folder, []))
    except GraphNerveError as error:  # A server or a caller may yet supply what is missing.
        return f"the size of a request is unknown: {error}"


def _find_skills(tasklet: Tasklet, folder: Path, warnings: list[str]) -> Mapping[str, Skill]:
    return find_skills(fill_paths(fillable(tasklet.skills, {}), folder, {}), warnings.append)


def _find_all_problems(definition: Runnable | Package, folder: Path) -> Iterator[Problem]:
    """Yields the loader's problems, and those that would otherwise show only during a run."""
    yield from find_problems(definition, folder)
    generators: dict[tuple[str, ...], str | None] = {("generator",): definition.generator}
    if isinstance(definition, Tasklet):
        yield from _find_unknown_links(definition)
        yield from _find_skill_problems(definition, folder)
    if isinstance(definition, Toolbox):
        yield from find_plugin_problems(definition)
        yield from _find_missing_programs(definition, folder)
    else:
        for name, stage in definition.tasks.items():
            generators["tasks", name, "generator"] = stage.generator
    fallbacks = [(("fallback",), name) for name in definition.fallback or ()]
    for place, generator in [*generators.items(), *fallbacks]:
        try:
            if generator:
                parse_generator(generator)
        except UsageError as error:
            yield Problem(place, str(error))


def _find_missing_programs(toolbox: Toolbox, folder: Path) -> Iterator[Problem]:
    for path, action in toolbox.actions_with_paths():
        if not action.tool:
            continue
        program = action.tool[0]
        is_path = "/" in program
        if "$" in program or (is_path and action.cwd):  # Only the run will know where it is.
            continue
        if not shutil.which(folder / program if is_path else program):
            text = f"'{program}' is not an executable here: install it, or check its name"
            yield Problem((*path, "tool"), text, fatal=False)


def _find_skill_problems(tasklet: Tasklet, folder: Path) -> Iterator[Problem]:
    warnings: list[str] = []
    try:
        _find_skills(tasklet, folder, warnings)
    except TaskletError as error:
        yield Problem(("skills",), str(error))
    yield from (Problem(("skills",), text, fatal=False) for text in warnings)


def _find_unknown_links(tasklet: Tasklet) -> Iterator[Problem]:
    """Warns of an unknown `then` or `replaces` target. A server or a caller may yet supply it."""
    names = [action.name for box in tasklet.toolboxes for action in box.actions]
    names += [name for space in tasklet.namespaces for name in action_names(space)]
    has_unknown = any(box.mcp or box.python_sources for box in tasklet.toolboxes)
    placed = [
        (("imports", index), action)
        for index, box in enumerate(tasklet.packages)
        for action in box.actions
    ]
    for path, action in (*placed, *tasklet.actions_with_paths()):
        for key, target in (("then", action.then), ("replaces", action.replaces)):
            if target and target.rpartition(".")[2] not in names and not has_unknown:
                text = f"{action.name}: no action '{target}': {did_you_mean(target, names)}"
                yield Problem((*path, key), text, fatal=False)
