"""A stage's node: wait for its needs, test `if`, run it or its items, and test `until`."""

import threading
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal, NotRequired, TypeVar

from langgraph.channels.delta import DeltaChannel
from typing_extensions import TypedDict

from graph_nerve.agent import Agent
from graph_nerve.context.scope import Scope
from graph_nerve.core.changes import Status, merge, to_state_update
from graph_nerve.core.errors import Halt
from graph_nerve.core.events import Notice
from graph_nerve.core.keys import CallKey
from graph_nerve.core.state import State
from graph_nerve.core.text import as_text, make_encodable
from graph_nerve.core.usage import Usage
from graph_nerve.core.values import check_storable
from graph_nerve.graph.fan_out import Graph
from graph_nerve.graph.workflow.items import Item, Items
from graph_nerve.graph.workflow.stage_run import Ending, StageRun
from graph_nerve.spec.expressions import ExpressionError, evaluate, is_true
from graph_nerve.spec.workflow import ITEM, Stage, Workflow, identifier_of

T = TypeVar("T")


class StageRecord(TypedDict):
    """How far a stage has come."""

    status: str
    """A run's status, `skipped`, or `blocked` by a failure. It is `running` between rounds."""
    result: Any
    usage: dict[str, Any]
    rounds: int
    items: NotRequired[int]
    """How many items it has had, over all its rounds."""
    failed_gate: NotRequired[dict[str, Any]]
    """The fields of the `Gate` that made it fail."""


def _take_last(current: T, written: T) -> T:
    return written


class WorkflowState(State, total=False):
    """A workflow's state."""

    stages: Annotated[dict[str, StageRecord], DeltaChannel(merge)]
    # Stages that run side by side write these in the same superstep.
    status: Annotated[Status, _take_last]
    result: Annotated[Any, _take_last]
    step: Annotated[int, _take_last]
    usage: Annotated[dict[str, Any], _take_last]


def has_ended(name: str, records: Mapping[str, StageRecord]) -> bool:
    return name in records and records[name]["status"] != "running"


def has_failed(record: StageRecord) -> bool:
    return record["status"] not in ("running", "complete", "skipped")


def add_up(records: Iterable[StageRecord]) -> Usage:
    return sum((Usage(**record["usage"]) for record in records), Usage())


class Progress:
    """The superstep that a workflow is in, from which its graph goes on after an interrupt.

    A stored run has no checkpointer. Without this, each answer would replay all that is done.
    """

    def __init__(self) -> None:
        self.state: WorkflowState | None = None
        """The state in which the superstep began."""
        self.stages: set[str] = set()
        """The stages that are in it."""
        self.updates: dict[str, dict[str, Any]] = {}
        """What those that did not have to wait have returned."""
        self.items: dict[str, Items] = {}
        """The items of those that have begun any."""
        self._lock = threading.Lock()

    def enter(self, name: str, state: WorkflowState) -> None:
        """Notes that a stage runs. Changed records mean that a new superstep has begun."""
        with self._lock:
            if self.state is None or self.state["stages"] != state["stages"]:
                self.state = state
                self.stages.clear()
                self.updates.clear()
                self.items.clear()
            self.stages.add(name)


@dataclass(frozen=True)
class Stages:
    """A workflow that is ready to run. It is its graph's `Runtime.context`."""

    workflow: Workflow
    agents: Mapping[str, Agent]
    scope: Scope
    progress: Progress | None = None
    """None in a graph from `compile`, where a checkpointer does its job."""

    def run(self, name: str, item_graph: Graph | None, state: WorkflowState) -> dict[str, Any]:
        """Runs one round of a stage, and returns its update of the state."""
        needs = self.workflow.needs[name]
        if len(needs) > 1 and not all(has_ended(need, state["stages"]) for need in needs):
            return {}  # The last of its needs to end will start it again.
        for stage_name, record in state["stages"].items():
            self.scope.run.item_counts.setdefault(stage_name, record.get("items", 0))
        progress = self.progress or Progress()
        progress.enter(name, state)
        number = list(self.workflow.tasks).index(name) + 1

        def run_round(scope: Scope) -> dict[str, Any]:
            agent = self.agents[name].at(scope)
            return Round(self.workflow, name, number, agent, state, progress).run(item_graph)

        if name not in progress.updates:
            if self.workflow.is_list:
                progress.updates[name] = run_round(self.scope)
            else:
                group = self.scope.branch.group if self.scope.branch else self.scope.make_group()
                progress.updates[name] = self.scope.run_branch(group, str(number), run_round)
        return progress.updates[name]


class Round:
    """One round of a stage. A stage with no `until` has one."""

    def __init__(
        self,
        workflow: Workflow,
        name: str,
        number: int,
        agent: Agent,
        state: WorkflowState,
        progress: Progress,
    ) -> None:
        self.stage: Stage = workflow.tasks[name]
        self.name = name
        self.number = number
        self.agent = agent
        self.state = state
        self.progress = progress
        ancestors = workflow.ancestors(name)
        records = state["stages"]
        self.earlier = {stage: records[stage] for stage in records if stage in ancestors}
        """The records of the stages that this one needs, directly or not."""
        self.record = StageRecord(status="running", result=None, usage={}, rounds=0)
        """The stage's own record, as its last round left it."""
        if self.stage.until and name in records:
            self.record = records[name]
        self.round = self.record["rounds"] + 1
        self.spent = add_up([*self.earlier.values(), self.record])
        self.variables = agent.scope.variables(state)

    def run(self, item_graph: Graph | None) -> dict[str, Any]:
        """Returns the round's update of the state. `item_graph` is set if the stage has items."""
        failed = [name for name, record in self.earlier.items() if has_failed(record)]
        if failed:
            self._note(f"stage {self.name} is not run, as {failed[0]} did not complete")
            return {"stages": {self.name: self.record | {"status": "blocked"}}}

        run = self.agent.run
        spent_by_run = run.budget.spent
        stage_run = self._make_stage_run()
        values = self._values_for_expressions()
        try:
            if self._is_skipped(values):
                return self._skip()
            if item_graph:
                ending = self._run_items(stage_run, item_graph, values)
            else:
                passed = self._values_to_pass(values)
                ending = stage_run.run(self.state["prompt"], self.variables, passed, self.spent)
        except ExpressionError as error:
            ending = stage_run.fail(str(error))
        except Halt as halt:
            if not run.is_compiled:  # The runner makes it a status, and the run can be resumed.
                raise
            ending = Ending(halt.status, str(halt), run.budget.spent - spent_by_run)
        if self.stage.until and ending.status == "complete":
            ending = self._test_until(ending, values)
            if ending.status == "impossible":  # Else the events show only rounds that went well.
                self._note(f"stage {self.name} has failed: {ending.result}", "warning")
        return self._make_update(ending)

    def _make_stage_run(self) -> StageRun:
        key = CallKey(self.number)
        name = self.name
        if self.stage.until:
            key = key.round(self.round)
            name = f"{name}@{self.round}"
        return StageRun(self.agent, self.stage, self.number, key, name)

    def _values_for_expressions(self) -> dict[str, Any]:
        values: dict[str, Any] = self.variables.to_pass_on()
        for name, record in self.earlier.items():
            values[identifier_of(name)] = record["result"]
        if self.stage.until:
            values[identifier_of(self.name)] = self.record["result"]
            values["round"] = self.round
        return values

    def _is_skipped(self, values: Mapping[str, Any]) -> bool:
        if self.round > 1 or not self.stage.condition:
            return False
        return not is_true(_evaluate("if", self.stage.condition, values))

    def _skip(self) -> dict[str, Any]:
        self._note(f"stage {self.name} is skipped, as this is false: {self.stage.condition}")
        return {"step": self.number, "stages": {self.name: self.record | {"status": "skipped"}}}

    def _make_update(self, ending: Ending) -> dict[str, Any]:
        run = self.agent.run
        if ending.status in ("running", "complete"):
            status: Status = "running"
            result = ending.result
        else:
            status = ending.status
            result = f"stage {self.name}: {ending.result}"
        record = StageRecord(
            status=ending.status,
            result=result,
            usage=(Usage(**self.record["usage"]) + ending.usage).model_dump(),
            rounds=self.round,
            items=run.item_counts.get(self.name, 0),
        )
        if ending.failed_gate:
            record["failed_gate"] = ending.failed_gate.model_dump()
        update = to_state_update(ending.changes)
        inputs = run.variables.inputs
        new_inputs = {name: inputs[name] for name in inputs if name not in self.state["variables"]}
        return update | {
            "stages": {self.name: record},
            "step": self.number,
            "variables": new_inputs | update.get("variables", {}),
            "usage": (self.spent + ending.usage).model_dump(),
            "status": status,
            "result": result,
        }

    def _values_to_pass(
        self, values: Mapping[str, Any], item: Item | None = None
    ) -> dict[str, str]:
        """Returns the variables that `with` and `for_each` give the tasklet or the command."""
        passed = {}
        if item:
            passed[ITEM] = item.written
            values = {**values, "item": item.data}
        for name, source in self.stage.passed.items():
            if item and source.strip() == "item":
                passed[name] = item.written
            else:
                passed[name] = _evaluate(name, source, values)
            problem = check_storable(passed[name], is_state=False)
            if problem:
                raise ExpressionError(f"'{name}' can't be passed, as {problem}: pass a part of it")
        texts = {name: "" if value is None else as_text(value) for name, value in passed.items()}
        return {name: make_encodable(text) for name, text in texts.items()}

    def _run_items(self, stage_run: StageRun, graph: Graph, values: dict[str, Any]) -> Ending:
        if self.name not in self.progress.items:
            value = _evaluate("for_each", self.stage.for_each or "", values)
            self.progress.items[self.name] = Items(stage_run, value)
        items = self.progress.items[self.name]
        self.agent.run.item_counts[self.name] = self.record.get("items", 0) + len(items)

        def run_item(item_run: StageRun, item: Item, spent_by_items: Usage) -> Ending:
            spent = self.spent + spent_by_items
            try:
                passed = self._values_to_pass(values, item)
                return item_run.run(self.state["prompt"], self.variables, passed, spent)
            except ExpressionError as error:
                return item_run.fail(str(error))

        return items.run(stage_run, graph, run_item)

    def _test_until(self, ending: Ending, values: dict[str, Any]) -> Ending:
        """Returns the ending of a complete round. It is `running` if another round is due."""
        until = self.stage.until or ""
        new_variables = to_state_update(ending.changes).get("variables", {})
        values = values | new_variables | {identifier_of(self.name): ending.result}
        try:
            if is_true(_evaluate("until", until, values)):
                # Else the events can't tell a loop that has ended from one between two rounds.
                text = f"stage {self.name} ends after round {self.round}, as this is true: {until}"
                key = CallKey(self.number).round(self.round)
                self.agent.scope.emit(Notice, self.number, level="info", text=text, key=key)
                return ending
        except ExpressionError as error:
            return replace(ending, status="impossible", result=self.agent.run.mask(str(error)))
        if self.round < (self.stage.max_rounds or 0):
            return replace(ending, status="running")
        reason = f"after round {self.round}, the last, this is still false: {until}"
        return replace(ending, status="impossible", result=reason)

    def _note(self, text: str, level: Literal["info", "warning"] = "info") -> None:
        self.agent.scope.emit(Notice, self.number, level=level, text=text, key=str(self.number))


def _evaluate(key: str, source: str, values: Mapping[str, Any]) -> Any:
    try:
        return evaluate(source, values)
    except ExpressionError as error:
        raise ExpressionError(f"can't evaluate '{key}: {source}': {error}") from None
