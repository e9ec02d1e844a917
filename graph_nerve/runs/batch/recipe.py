"""The command of a batch, as it is stored."""

import json
from dataclasses import dataclass, field
from typing import Any

from graph_nerve.context.config import RunConfig
from graph_nerve.spec.limits import Limits
from graph_nerve.store.migrations.old_configs import read_config

BUDGET_FLAGS = {"max_cost": "cost", "max_tokens": "tokens", "max_time": "time"}


@dataclass
class Recipe:
    """The stored command of a batch. It is a stored format, so give a new field a default."""

    source: str
    """The absolute path of the input."""
    name: str = "row"
    """How the ids of its runs begin."""
    config: str = ""
    """The stored configuration of its first good row."""
    prompt: str | None = None
    defined: dict[str, str] = field(default_factory=dict)
    """The values of `-D`, but for secrets."""
    environment: dict[str, str] = field(default_factory=dict)
    """The variables that were read from the environment, but for secrets."""
    settings: dict[str, Any] = field(default_factory=dict)
    attach: list[str] = field(default_factory=list)
    attached: dict[str, str] = field(default_factory=dict)
    """The digest of each file that goes with every row."""
    columns: list[str] = field(default_factory=list)
    queue: str | None = None
    concurrency: int = 1
    last_row: int | None = None
    """The number of the last row that `--limit` lets run."""
    output: str | None = None
    """The resolved path of the file of results."""
    output_suffix: str = ""
    output_digest: str = ""
    """Of that file as it was last written, to tell whether somebody has edited it."""
    task: str = ""
    """A digest of the task. A round begins when it changes, and with each `--redo`."""
    round: int = 1
    redo: str | None = None
    """What `--redo` chose, until that round is through."""
    is_left_to_workers: bool = False
    """Whether the last command queued all its rows and ended, so that nobody saw them finish."""
    only_redo: bool = False
    """Whether the last command was for that round's rows alone."""
    expect: list[str] = field(default_factory=list)
    """Each `--expect`. With one, `--limit` lets only rows with a known answer run."""
    seconds: float = 0
    """How long all its commands have run rows."""
    used_up: str | None = None
    """The limit of its budget that stopped the last command."""

    @property
    def budget(self) -> Limits:
        """What the flags let all its rows spend together, over all its commands."""
        given = {key: self.settings.get(flag) or 0 for flag, key in BUDGET_FLAGS.items()}
        return Limits(**given)

    def read_config(self) -> RunConfig:
        return read_config(json.loads(self.config))
