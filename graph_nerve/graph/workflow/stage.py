"""A stage's node: wait for its needs, test `if`, run it or its items, and test `until`."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal, NotRequired, TypeVar

from langgraph.channels.delta import DeltaChannel
from typing_extensions import TypedDict

from graph_nerve.agent import Agent
from graph_nerve.context.scope import Scope
from graph_nerve.core.changes import Status, merge, to_state_update
from graph_nerve.core.errors import Halt
from graph_nerve.core.events import Gate, Notice
from graph_nerve.core.state import State
from graph_nerve.core.text import as_text, make_encodable, shorten
from graph_nerve.core.usage import Usage
from graph_nerve.core.values import check_storable
from graph_nerve.core.variables import Variables
from graph_nerve.graph.fan_out import Graph, fan_out
from graph_nerve.graph.workflow.items import Item, begin_items
from graph_nerve.graph.workflow.stage_run import Ending, StageRun
from graph_nerve.spec.expressions import ExpressionError, evaluate, is_true
from graph_nerve.spec.workflow import ITEM, Stage, Workflow, identifier_of

T = TypeVar("T")
_NAMED_FAILURES = 3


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
    return sum((Usage(**one["usage"]) for one in records), Usage())


@dataclass(frozen=True)
class Stages:
    """A workflow that is ready to run. It is its graph's `Runtime.context`."""

    workflow: Workflow
    agents: Mapping[str, Agent]
    scope: Scope

    def run(self, name: str, items: Graph | None, state: WorkflowState) -> dict[str, Any]:
        """Runs one round of a stage. `items` is the subgraph of its items."""
        needs, scope = self.workflow.needs[name], self.scope
        if needs[1:] and not all(has_ended(need, state["stages"]) for need in needs):
            return {}  # The last of its needs to end will start it again.
        for other, record in state["stages"].items():
            scope.run.item_counts.setdefault(other, record.get("items", 0))
        number = [*self.workflow.tasks].index(name) + 1

        def run_round(scope: Scope) -> dict[str, Any]:
            return Round(self.workflow, name, number, self.agents[name].at(scope)).run(items, state)

        if self.workflow.is_list:
            return run_round(scope)
        group = scope.branch.group if scope.branch else scope.make_group()
        return scope.run_branch(group, str(number), run_round)


@dataclass(frozen=True)
class Round:
    """One round of a stage. A stage with no `until` has one."""

    workflow: Workflow
    name: str
    number: int
    agent: Agent

    @property
    def stage(self) -> Stage:
        return self.workflow.tasks[self.name]

    def run(self, items: Graph | None, state: WorkflowState) -> dict[str, Any]:
        stage, earlier, run = self.stage, self.workflow.ancestors(self.name), self.agent.run
        before = {name: one for name, one in state["stages"].items() if name in earlier}
        own = state["stages"].get(self.name) if stage.until else None
        own = own or StageRecord(status="running", result=None, usage={}, rounds=0)
        if failed := [name for name, one in before.items() if has_failed(one)]:
            self._note(f"stage {self.name} is not run, as {failed[0]} did not complete")
            return {"stages": {self.name: own | {"status": "blocked"}}}

        spent, rounds = add_up([*before.values(), own]), own["rounds"] + 1
        suffix = f"@{rounds}" if stage.until else ""
        whole = StageRun(
            self.agent, stage, self.number, f"{self.number}{suffix}", self.name + suffix
        )
        variables, spent_before = self.agent.scope.variables(state), run.budget.spent
        values: dict[str, Any] = variables.to_pass_on()
        values |= {identifier_of(name): one["result"] for name, one in before.items()}
        if stage.until:
            values |= {identifier_of(self.name): own["result"], "round": rounds}
        try:
            if (
                rounds == 1
                and stage.condition
                and not is_true(_value("if", stage.condition, values))
            ):
                self._note(f"stage {self.name} is skipped, as this is false: {stage.condition}")
                return {"step": self.number, "stages": {self.name: own | {"status": "skipped"}}}
            if items:
                found = begin_items(whole, _value("for_each", stage.for_each or "", values))
                run.item_counts[self.name] = own.get("items", 0) + len(found)
                given = state["prompt"], variables, values
                ending = self._run_items(items, whole, found, *given, spent)
            else:
                ending = whole.run(state["prompt"], variables, self._values_to_pass(values), spent)
        except ExpressionError as error:
            ending = whole.fail(str(error))
        except Halt as halt:
            if not run.is_compiled:  # The runner makes it a status, and the run can be resumed.
                raise
            ending = Ending(halt.status, str(halt), run.budget.spent - spent_before)
        if stage.until and ending.status == "complete":
            ending = self._test_until(ending, values)
            if ending.status == "impossible":  # Else the events show only rounds that went well.
                self._note(f"stage {self.name} has failed: {ending.result}", "warning")

        is_well = ending.status in ("running", "complete")
        result = ending.result if is_well else f"stage {self.name}: {ending.result}"
        usage = (Usage(**own["usage"]) + ending.usage).model_dump()
        record = StageRecord(status=ending.status, result=result, usage=usage, rounds=rounds)
        record["items"] = run.item_counts.get(self.name, 0)
        if ending.failed_gate:
            record["failed_gate"] = ending.failed_gate.model_dump()
        patch, inputs = to_state_update(ending.changes), run.variables.inputs
        missing = {name: text for name, text in inputs.items() if name not in state["variables"]}
        return patch | {
            "stages": {self.name: record},
            "step": self.number,
            "variables": missing | patch.get("variables", {}),
            "usage": (spent + ending.usage).model_dump(),
            "status": "running" if is_well else ending.status,
            "result": result,
        }

    def _values_to_pass(
        self, values: Mapping[str, Any], item: Item | None = None
    ) -> dict[str, str]:
        passed = {ITEM: item.written} if item else {}
        values = {**values, "item": item.data} if item else values
        for name, source in self.stage.passed.items():
            is_whole = source.strip() == "item"
            passed[name] = item.written if item and is_whole else _value(name, source, values)
            if problem := check_storable(passed[name], is_state=False):
                raise ExpressionError(f"'{name}' can't be passed, as {problem}: pass a part of it")
        texts = {name: "" if value is None else as_text(value) for name, value in passed.items()}
        return {name: make_encodable(text) for name, text in texts.items()}

    def _run_items(
        self,
        graph: Graph,
        whole: StageRun,
        items: list[Item],
        prompt: str,
        variables: Variables,
        values: dict[str, Any],
        spent: Usage,
    ) -> Ending:
        runs = [whole.for_item(n, self.agent.scope) for n in range(1, len(items) + 1)]
        known = {n: ending for n, one in enumerate(runs) if (ending := one.recall())}
        left, recalled = [n for n in range(len(items)) if n not in known], known.values()
        used = sum((one.usage for one in recalled), Usage())

        def run_item(scope: Scope, index: int, earlier: Usage) -> tuple[Any, Usage]:
            item = whole.for_item(left[index] + 1, scope)
            before = spent + earlier + (used if self.stage.max_parallel == 1 else Usage())
            try:
                passed = self._values_to_pass(values, items[left[index]])
                ending = item.run(prompt, variables, passed, before)
            except ExpressionError as error:
                ending = item.fail(str(error))
            return _to_plain_data(ending), ending.usage

        keys, limit = [runs[n].key for n in left], self.stage.max_parallel
        ended, usage = fan_out(graph, self.agent.scope, keys, limit, run_item)
        endings = {n: _to_plain_data(ending) for n, ending in known.items()}
        done = [ending for _, ending in sorted([*endings.items(), *zip(left, ended, strict=True)])]
        usage += used.with_seconds(used.seconds / limit)
        failed = [(n, end, why) for n, (end, why, *_) in enumerate(done, 1) if end != "complete"]
        if not failed:
            return whole.finish("complete", [result for _, result, *_ in done], usage, {})
        named = (
            f"item {n}: {shorten(as_text(why), 200)}" for n, _, why in failed[:_NAMED_FAILURES]
        )
        reason = f"{len(failed)} of {len(done)} items did not complete ({'; '.join(named)})"
        gates = (Gate(**gate) for _, _, *failed_gates in done for gate in failed_gates)
        return replace(whole.finish(failed[0][1], reason, usage, {}), failed_gate=next(gates, None))

    def _test_until(self, ending: Ending, values: dict[str, Any]) -> Ending:
        until, rounds = self.stage.until or "", values["round"]
        made = to_state_update(ending.changes).get("variables", {})
        try:
            now = values | made | {identifier_of(self.name): ending.result}
            if is_true(_value("until", until, now)):
                return ending
        except ExpressionError as error:
            return replace(ending, status="impossible", result=self.agent.run.mask(str(error)))
        if rounds < (self.stage.max_rounds or 0):
            return replace(ending, status="running")
        reason = f"after round {rounds}, the last, this is still false: {until}"
        return replace(ending, status="impossible", result=reason)

    def _note(self, text: str, level: Literal["info", "warning"] = "info") -> None:
        self.agent.scope.emit(Notice, self.number, level=level, text=text, key=str(self.number))


def _to_plain_data(ending: Ending) -> list[Any]:
    """Returns an item's status, its result and any failed gate, as a checkpointer can keep them."""
    if ending.failed_gate:
        return [ending.status, ending.result, ending.failed_gate.model_dump()]
    return [ending.status, ending.result]


def _value(key: str, source: str, values: Mapping[str, Any]) -> Any:
    try:
        return evaluate(source, values)
    except ExpressionError as error:
        raise ExpressionError(f"can't evaluate '{key}: {source}': {error}") from None
