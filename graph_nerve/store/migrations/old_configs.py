"""Reading the configuration of a run that was stored under an earlier default."""

from typing import Any

from graph_nerve.context.config import RunConfig


def read_config(data: Any) -> RunConfig:
    """Returns the stored configuration, with the defaults of its time written out."""
    if isinstance(data, dict):
        _keep_exit_65(data.get("tasklet"))
    return RunConfig.model_validate(data)


def _keep_exit_65(definition: Any) -> None:
    """Before `complete_on_exit`, exit code 65 completed the task, except in a `tool` stage.

    Such a run may have no other way to end. Every key is stored, so a missing one tells its age.
    """
    if not isinstance(definition, dict):
        return
    for group in definition.get("functions", []):
        for action in group.get("actions", []):
            if action.get("tool"):
                action.setdefault("complete_on_exit", 65)
    for package in definition.get("packages", []):
        _keep_exit_65(package)
    stages = definition.get("tasks", {})
    for name, child in definition.get("children", {}).items():
        if not stages.get(name, {}).get("tool"):
            _keep_exit_65(child)
