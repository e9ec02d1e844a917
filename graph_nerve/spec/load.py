"""From a file to a validated tasklet."""

from pathlib import Path

from graph_nerve.core.errors import TaskletError
from graph_nerve.spec import document
from graph_nerve.spec.checks import problems
from graph_nerve.spec.locate import locate
from graph_nerve.spec.section import Findings, place_of, validate
from graph_nerve.spec.tasklet import Tasklet


def load(path: str | Path) -> Tasklet:
    """Reads a tasklet from a file, a folder or a name. Raises `TaskletError` if it is wrong."""
    file = locate(path)
    data = document.parse(document.read_bytes(file), str(file))
    if not isinstance(data, dict):
        raise TaskletError(f"{file}:1: a tasklet is a mapping: start with 'system_prompt: ...'")
    findings = Findings()
    tasklet = validate(Tasklet, data, str(file), findings)
    for problem in problems(tasklet) if tasklet else ():
        found = findings.errors if problem.fatal else findings.warnings
        found.append(f"{place_of(data, problem.path, str(file))}: {problem.text}")
    findings.raise_errors()
    assert tasklet
    folder = file.absolute().parent
    name = folder.name if file.stem == "task" else file.stem
    return tasklet.model_copy(
        update={"name": name, "folder": folder, "warnings": tuple(findings.warnings)}
    )
