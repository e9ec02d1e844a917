"""The state of each stage of a workflow."""

from typing import NamedTuple

from graph_nerve.core.run import UNDER_WAY, RunSummary
from graph_nerve.report.blame import Place, find_calls
from graph_nerve.report.tree import Step, Track
from graph_nerve.spec.workflow import Workflow


class StageView(NamedTuple):
    """A stage, as the graph and its table show it."""

    name: str
    state: str
    step: Step | None

    @property
    def items(self) -> str:
        """Such as "26 of 40 items done"."""
        items = [call for call in self.step.calls if call.is_item] if self.step else []
        done = sum(bool(call.finished and not call.finished.error) for call in items)
        return f"{done:,} of {len(items):,} items done" if items else ""


def describe_stages(workflow: Workflow, track: Track, run: RunSummary) -> dict[str, StageView]:
    waiting = {one.steps[0].number for one in find_calls(Place(track)) if one.calls[-1].is_waiting}
    stages = {}
    for number, name in enumerate(workflow.tasks, 1):
        step = track.steps.get(number)
        stages[name] = StageView(name, _state_of(step, run, is_waiting=number in waiting), step)
    failed = {name for name, stage in stages.items() if stage.state == "failed"}
    return {
        name: stage._replace(state="blocked")
        if stage.state == "skipped" and workflow.ancestors(name) & failed
        else stage
        for name, stage in stages.items()
    }


def _state_of(step: Step | None, run: RunSummary, *, is_waiting: bool) -> str:
    if step is None:
        return "not started"
    if not step.actions:
        return "skipped"
    ends = [call.finished for call in step.actions.values() if not call.is_item]
    if all(ends):
        return "failed" if step.is_blamed or any(end and end.error for end in ends) else "complete"
    if is_waiting and run.status in (*UNDER_WAY, "paused"):
        return "waiting"
    return run.status if step.is_blamed or run.status in (*UNDER_WAY, "paused") else "stopped"
