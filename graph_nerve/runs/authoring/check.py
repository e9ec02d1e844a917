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
    needed = {found.name: None for found in definition.references() if found.default is None}
    needed = {n: None for n in needed if n not in machine_variables(Path())}
    defaults = {n: d for n, d in definition.references() if d and n not in needed}
    if needed:
        findings.notes.append(f"{name}: needs {', '.join(f'${n}' for n in needed)}")
    if defaults:
        listed = ", ".join(f"${n} (default {default})" for n, default in defaults.items())
        findings.notes.append(f"{name}: takes {listed}")
    if isinstance(definition, Tasklet) and not definition.prompt:
        findings.notes.append(f"{name}: needs a prompt, from -P")
    if isinstance(definition, Tasklet) and not findings.errors:
        findings.notes.append(f"{name}: {_describe_size(definition)}")
    return findings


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
        for path, action in definition.actions_with_paths():
            program = action.tool[0] if action.tool else "$"
            program = "$" if action.cwd and "/" in program else program
            if "$" not in program and not shutil.which(
                folder / program if "/" in program else program
            ):
                text = f"'{program}' is not an executable here: install it, or check its name"
                yield Problem((*path, "tool"), text, fatal=False)
    else:
        generators |= {("tasks", n, "generator"): s.generator for n, s in definition.tasks.items()}
    for place, generator in generators.items():
        try:
            if generator:
                parse_generator(generator)
        except UsageError as error:
            yield Problem(place, str(error))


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
    placed = [(("imports", n), a) for n, box in enumerate(tasklet.packages) for a in box.actions]
    for path, action in (*placed, *tasklet.actions_with_paths()):
        for key, target in (("then", action.then), ("replaces", action.replaces)):
            if target and target.rpartition(".")[2] not in names and not tasklet.mcp:
                text = f"{action.name}: no action '{target}': {did_you_mean(target, names)}"
                yield Problem((*path, key), text, fatal=False)
