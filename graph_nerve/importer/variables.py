"""Turning the names that templates read into a tasklet's variables, inputs and secrets."""

import re
from dataclasses import dataclass, field
from typing import Any

from graph_nerve.importer.source import Source, mapping_in
from graph_nerve.importer.templates import Part, Variable
from graph_nerve.spec.document import parse_scalars

CLOCK = {
    "CURRENT_DATE": "+%F",
    "CURRENT_TIME": "+%T",
    "CURRENT_DATETIME": "'+%F %T'",
    "CURRENT_YEAR": "+%Y",
    "CURRENT_MONTH": "+%m",
    "CURRENT_DAY": "+%d",
    "CURRENT_WEEKDAY": "+%A",
    "CURRENT_TIMESTAMP": "+%s",
    "TIMEZONE": "+%Z",
}
"""The built-ins that tell the time, each with its format for `date`."""
_RENAMED = {"WORKING_DIR": "PWD", "HOME": "HOME", "USERNAME": "USER"}
_OTHER_BUILTINS = re.compile(
    r"PLATFORM|(OS|PYTHON)_VERSION|ARCHITECTURE|PROCESS_ID|HOSTNAME|(LOCAL|PUBLIC)_IP|CLIPBOARD"
    r"|RANDOM_(INT|HEX|FLOAT|STRING)"
)
_KEY_LIKE = re.compile(r"[A-Z0-9_]*(KEY|TOKEN|SECRET|PASSWORD)")


def escape(text: str) -> str:
    return text.replace("$", "$$")


def runs_on(following: Part | None) -> bool:
    """Checks whether `following` would be read as more of a `$NAME` before it."""
    return isinstance(following, str) and bool(re.match(r"-*\w|\|\|", following, re.ASCII))


@dataclass
class Variables:
    """The variables of one agent, gathered while its parts are converted."""

    source: Source
    provided: set[str]
    """The names that actions set: the agent's own, or those of an earlier actor."""
    inputs: dict[str, dict[str, Any]] = field(default_factory=dict)
    secrets: dict[str, None] = field(default_factory=dict)

    def __post_init__(self) -> None:
        defaults = mapping_in(self.source.data, "defaults")
        for name, value in defaults.items():
            if isinstance(value, list | dict):
                kind = "array" if isinstance(value, list) else "object"
                self.inputs[name] = {"type": kind, "default": parse_scalars(value)}
            else:
                self.inputs[name] = {"default": self.source.disarm(value or "", defaults.place)}

    def use(self, variable: Variable) -> str:
        """Declares the variable, and returns how a tasklet writes it."""
        name = variable.name
        if name in _RENAMED:
            return f"${_RENAMED[name]}"
        if name in CLOCK or _OTHER_BUILTINS.fullmatch(name):
            self.source.todo(variable.place, f"{name} is not built in: give it with -D {name}=...")
        if variable.default is not None:
            default = self.source.disarm(variable.default, variable.place)
            kept = self.inputs.setdefault(name, {}).setdefault("default", default)
            if kept != default:
                self.source.changed(variable.place, f"{name} has one default, '{kept}'")
        elif _KEY_LIKE.fullmatch(name) and name not in {*self.inputs, *self.provided}:
            self.secrets[name] = None
        elif name not in self.provided:
            self.inputs.setdefault(name, {"type": "string"})
        return f"${name}"
