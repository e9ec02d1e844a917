"""A tasklet as it is served: what a remote caller may give it, and what it gives back."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from graph_nerve.actions.arguments import Schema, check_arguments, object_schema, text
from graph_nerve.core.errors import UsageError
from graph_nerve.core.outcome import Refusal
from graph_nerve.core.text import as_text, make_encodable
from graph_nerve.core.values import check_storable
from graph_nerve.runs.untrusted import refuse_open_fence
from graph_nerve.server.callers import ANONYMOUS, Caller
from graph_nerve.spec.references import MissingVariables, look_up, resolve
from graph_nerve.spec.tasklet import Tasklet
from graph_nerve.spec.workflow import Runnable, Workflow

PROMPT = "prompt"


@dataclass(frozen=True)
class TaskRequest:
    """What a caller asks of a tasklet."""

    prompt: str | None
    inputs: dict[str, str]
    caller: Caller = ANONYMOUS


class ServedTasklet:
    """A tasklet, with the inputs that a remote caller may give it."""

    def __init__(self, tasklet: Runnable, fixed: Mapping[str, str]) -> None:
        """`fixed` has the operator's `-D` values. Raises `UsageError` if it can't be served."""
        self.tasklet = tasklet
        self.name = re.sub(r"[^A-Za-z0-9_-]", "_", tasklet.name)[:64]
        self.description = tasklet.description.strip() or f"Runs the agent {tasklet.name}."
        self.inputs = {
            name: declared
            for name, declared in tasklet.inputs.items()
            if look_up(name, fixed) is None
        }
        properties = {name: declared.json_schema for name, declared in self.inputs.items()}
        prompt = self._describe_prompt({**fixed, **dict.fromkeys(self.inputs, "")})
        if prompt:
            if PROMPT in properties:
                raise UsageError(f"{self.name} needs a prompt beside its input 'prompt': add one")
            properties[PROMPT] = prompt
        self.takes_prompt = bool(prompt)
        self.input_schema: Schema = object_schema(**properties) | {"additionalProperties": False}
        refuse_open_fence(tasklet, self.inputs, "be served", "a caller")

    def _describe_prompt(self, values: Mapping[str, str]) -> Schema | None:
        """A tasklet with a prompt and inputs of its own takes no other task from a caller."""
        tasklet = self.tasklet
        agents = [tasklet] if isinstance(tasklet, Tasklet) else tasklet.children.values()
        is_closed = bool(tasklet.inputs) or isinstance(tasklet, Workflow)
        try:
            resolve(tasklet.references(own_prompt=is_closed), values)
        except MissingVariables as missing:
            raise UsageError(f"{self.name}: {missing}, or declare it under 'inputs'") from None
        if all(agent.prompt for agent in agents):
            if is_closed:
                return None
            with suppress(MissingVariables):
                resolve(tasklet.references(), values)
                return text("A task to do in place of its usual one.") | {"default": ""}
        return text("The task.") | {"minLength": 1}

    @property
    def wraps_result(self) -> bool:
        """Whether the result goes under the key `result`, as MCP's output must be an object."""
        return (getattr(self.tasklet, "output", None) or {}).get("type") != "object"

    @property
    def output_schema(self) -> Schema:
        is_text = isinstance(self.tasklet, Tasklet) or self.tasklet.report is not None
        schema = dict(getattr(self.tasklet, "output", None) or (text() if is_text else {}))
        if not self.wraps_result:
            return schema
        shared = {key: schema.pop(key) for key in ("$defs", "definitions") if key in schema}
        return {
            "type": "object",
            "properties": {"result": schema},
            "required": ["result"],
            **shared,
        }

    def read_task(self, arguments: Mapping[str, Any]) -> TaskRequest:
        """Checks a caller's arguments. Raises `UsageError` for a wrong, missing or unknown one."""
        spellings = {name.lower(): name for name in self.input_schema["properties"]}
        named = {spellings.get(name.lower(), name): value for name, value in arguments.items()}
        try:
            if problem := check_storable(named):
                raise Refusal(problem)
            checked = check_arguments(named, self.input_schema, None, is_open=True)
        except Refusal as refusal:
            raise UsageError(f"wrong input for {self.name}: {refusal}") from None
        prompt = checked.pop(PROMPT, None) if self.takes_prompt else None
        values = {
            name: checked.get(name, declared.default) for name, declared in self.inputs.items()
        }
        texts = {name: make_encodable(as_text(value)) for name, value in values.items()}
        return TaskRequest(prompt or None, texts)
