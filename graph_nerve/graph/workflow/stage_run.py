"""One run of a stage's tasklet or command: for the stage, for a round, or for an item."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from graph_nerve.actions.chains import follow_chain
from graph_nerve.actions.command import refuse_option
from graph_nerve.actions.task_schemas import bind_inputs
from graph_nerve.agent import Agent
from graph_nerve.context.scope import Scope
from graph_nerve.core.changes import Change, SetVariable, Status, to_state_update
from graph_nerve.core.events import ActionFinished, ActionStarted, Gate, RunFinished
from graph_nerve.core.keys import CallKey
from graph_nerve.core.outcome import Call, Outcome, Refusal
from graph_nerve.core.state import usage_of
from graph_nerve.core.text import as_text, shorten
from graph_nerve.core.usage import Usage
from graph_nerve.core.values import MAX_BYTES, check_storable, is_cut
from graph_nerve.core.variables import Variables
from graph_nerve.graph.act.hooks import run_after_call
from graph_nerve.graph.act.run_once import perform, run_once
from graph_nerve.graph.gates import explain_failed_gate
from graph_nerve.graph.setup.sub_agents import run_child
from graph_nerve.spec.references import MissingVariables, fill
from graph_nerve.spec.workflow import COMMAND, Stage

_SHOWN_TOKENS = 8000


@dataclass(frozen=True)
class Ending:
    """How a stage, a round or an item ended. The result is masked."""

    status: Status
    result: Any
    usage: Usage = field(default_factory=Usage)
    changes: list[Change] = field(default_factory=list)
    failed_gate: Gate | None = None


@dataclass(frozen=True)
class StageRun:
    """A stage, a round or an item that is about to run."""

    agent: Agent
    stage: Stage
    step: int
    key: CallKey
    name: str
    is_item: bool = False

    def for_item(self, number: int, scope: Scope) -> "StageRun":
        key = self.key.item(number)
        name = f"{self.name}[{number}]"
        return replace(self, agent=self.agent.at(scope), key=key, name=name, is_item=True)

    def recall(self) -> Ending | None:
        """Returns the ending that the journal has, if it has one."""
        log = self.agent.run.log
        finished = log.find(ActionFinished, self.key)
        if not finished:
            return None
        if self.stage.tool and finished.changes:
            return self._end_command(finished)
        child = log.find(RunFinished, self.key.inside())
        if not child:
            return None
        usage = finished.outcome.usage
        if child.gate and not child.gate.passed:
            reason = explain_failed_gate(child.gate, child.result)
            return Ending("impossible", reason, usage, failed_gate=child.gate)
        result = child.result if child.status == "complete" else child.reason
        return Ending(child.status, result, usage, finished.changes)

    def run(
        self, prompt: str, variables: Variables, passed: dict[str, str], spent: Usage
    ) -> Ending:
        """Runs the tasklet or the command. `passed` has the values of `with`."""
        ending = self.recall()
        if ending:
            return ending
        try:
            passed = passed | bind_inputs(self.agent.tasklet, {**variables, **passed})
            variables = replace(variables, state={**variables.state, **passed})
            if self.stage.tool:
                return self._run_command(variables)
            return self._run_tasklet(prompt, variables, spent)
        except MissingVariables as missing:
            return self.fail(explain_missing(missing))
        except Refusal as refusal:
            return self.fail(str(refusal))

    def start(self, **fields: Any) -> None:
        fields = {"key": self.key, "name": self.name, "args": {}, **fields}
        self.agent.scope.emit(ActionStarted, self.step, is_counted=False, **fields)

    def finish(self, status: Status, result: Any, usage: Usage, made: Mapping[str, str]) -> Ending:
        """Records the ending. `made` has the variables that were set."""
        is_complete = status == "complete"
        if self.stage.store_to and is_complete:
            made = {**made, self.stage.store_to: as_text(result)}
        if self.is_item:  # An item passes on only its result.
            made = {}
        finished = self.agent.scope.emit(
            ActionFinished,
            self.step,
            key=self.key,
            name=self.name,
            content=as_text(result),
            error=None if is_complete else "failed",
            changes=[SetVariable(name=name, value=text) for name, text in made.items()],
            nested_usage=usage,
        )
        return Ending(status, self.agent.run.mask(result), usage, finished.changes)

    def fail(self, reason: str) -> Ending:
        self.start()
        return self.finish("impossible", reason, Usage(), {})

    def _run_tasklet(self, prompt: str, variables: Variables, spent: Usage) -> Ending:
        agent = self.agent
        before = variables.to_pass_on()
        task = agent.task(None if agent.tasklet.prompt else prompt, variables)
        self.start()
        scope = replace(agent.scope.enter(agent.tasklet.name, self.key, spent), inherited=before)
        last, gate = run_child(agent, scope, task)
        if gate and not gate.passed:
            reason = explain_failed_gate(gate, last["result"])
            return replace(self.finish("impossible", reason, usage_of(last), {}), failed_gate=gate)
        made = {name: text for name, text in last["variables"].items() if before.get(name) != text}
        return self.finish(last["status"], last["result"], usage_of(last), made)

    def _run_command(self, variables: Variables) -> Ending:
        agent = self.agent
        agent.scope.stop.check(between_nodes=True)
        self._refuse_untrusted_options(variables)
        finished = agent.run.log.find(ActionFinished, self.key)
        if finished:
            return self._end_command(finished)
        call = self._call
        action = agent.catalog_for(variables, agent.scope.branch)[COMMAND]
        context = agent.call_context(call, action, variables, Usage())
        context = replace(context, step=self.step, output_tokens=_SHOWN_TOKENS)

        def attempt() -> Outcome:
            return follow_chain(call, perform(agent, action, context), action, {})

        return self._end_command(run_once(agent, action, context, attempt))

    def _refuse_untrusted_options(self, variables: Variables) -> None:
        """Only the author and the user may give a command an option."""
        harmless = {**dict.fromkeys(variables, "x"), **variables.as_given().disarm()}
        words: list[str] = []
        for template in self.stage.tool or ():
            word = fill(template, variables)
            if not fill(template, harmless).startswith("-"):
                refuse_option(word, words)
            words.append(word)

    @property
    def _call(self) -> Call:
        return Call(name=self.name, args={}, key=self.key, is_stage=True)

    def _end_command(self, finished: ActionFinished) -> Ending:
        """A stage's result is data for later stages, so what hooks print stays in their events."""
        run_after_call(self.agent, COMMAND, self._call, finished)
        return _read_ending(finished.outcome)


def _read_ending(outcome: Outcome) -> Ending:
    """Returns the ending of a command."""
    if outcome.error == "unknown":
        reason = "its command was interrupted, and was not run again: check what it did"
        return Ending("impossible", reason, outcome.usage)
    if outcome.error:
        last_part = shorten(outcome.content[::-1], 300)[::-1]  # The cause is at the end.
        return Ending("impossible", last_part, outcome.usage)
    output = to_state_update(outcome.changes)["result"]
    if is_cut(output):
        reason = f"its output is over {MAX_BYTES // 10**6} MB: print less"
        return Ending("impossible", reason, outcome.usage)
    changes: list[Change] = [change for change in outcome.changes if change.kind == "variable"]
    return Ending("complete", parse_data(output), outcome.usage, changes)


def parse_data(text: str) -> Any:
    """Returns the data in a JSON text, and any other text, such as `1.10`, as it is."""
    text = text.removeprefix("\ufeff")
    with suppress(ValueError, RecursionError):
        data = json.loads(text)
        is_exact = isinstance(data, dict | list) or json.dumps(data) == text.strip()
        if is_exact and not check_storable(data):
            return data
    return text


def explain_missing(missing: MissingVariables) -> str:
    return f"no earlier stage set {', '.join(f'${name}' for name in missing.names)}"
