"""The values that `$NAME` can stand for, and which of them wins."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

Layer = Mapping[str, str]


@dataclass(frozen=True, eq=False)
class Variables(Mapping[str, str]):
    """Layers of variables, read as one mapping. A later layer beats an earlier one."""

    constants: Layer = field(default_factory=dict)
    """The `define` values that use no variable. They apply even before their action has run."""
    inputs: Layer = field(default_factory=dict)
    """What the run began with, from `-D` and the environment."""
    state: Layer = field(default_factory=dict)
    """What the run has set since, or inherited from the agent or stage before it."""
    machine: Layer = field(default_factory=dict)
    """Paths such as `$PWD`. They beat the state, which another worker may have written."""
    secrets: Layer = field(default_factory=dict, repr=False)
    settings: Layer = field(default_factory=dict, repr=False)
    """The settings of the package that defines the action being called."""
    defined: Layer = field(default_factory=dict, repr=False)
    """The variables that the action being called defines."""
    foreign: frozenset[str] = frozenset()
    """The names that a remote caller or a workflow's `with` sets. It is no layer."""
    withheld: frozenset[str] = frozenset()
    """The keys of the run's plugins and integrations, which programs don't inherit. No layer."""

    @cached_property
    def _values(self) -> dict[str, str]:
        layers = (self.constants, self.inputs, self.state, self.machine, self.secrets)
        layers_of_call = (self.settings, self.defined)
        return {name: text for layer in (*layers, *layers_of_call) for name, text in layer.items()}

    def __getitem__(self, name: str) -> str:
        return self._values[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def as_given(self) -> "Variables":
        """Returns only what the user and the author set, which no model can have changed."""
        return replace(self, state={}, defined={})

    def disarm(self) -> "Variables":
        """Returns a copy with a plain word for each foreign value, to see what the author meant."""
        names = {name.lower() for name in self.foreign}
        foreign = [*self.foreign, *(name for name in self if name.lower() in names)]
        # A `define` or a package's setting may have copied such a value.
        options = tuple(self[name] for name in foreign if self.get(name, "").startswith("-"))
        foreign += [name for name, text in self.items() if text.startswith(options)]
        return replace(self, defined={**self.defined, **dict.fromkeys(foreign, "x")})

    def to_pass_on(self) -> dict[str, str]:
        """Returns what may go into a sub-agent's or a stage's state. Secrets never do."""
        stored = replace(self, machine={})
        return {name: text for name, text in stored.items() if name not in self.secrets}
