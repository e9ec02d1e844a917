"""What a run, a stage or a sub-agent may spend."""

from decimal import Decimal
from typing import Annotated, Self

from pydantic import BeforeValidator, Field, NonNegativeInt

from graph_nerve.core.settings import Settings, parse_duration, strip_dollar_sign
from graph_nerve.core.usage import Usage
from graph_nerve.spec.section import Section

Seconds = Annotated[float, BeforeValidator(parse_duration, json_schema_input_type=str | float)]
Dollars = Annotated[float, Field(ge=0, allow_inf_nan=False), BeforeValidator(strip_dollar_sign)]


class Limits(Section, frozen=True):
    """The most that may be spent."""

    steps: NonNegativeInt | None = None
    """Model replies. Absent: 100 for the whole run. 0: no limit."""
    tokens: NonNegativeInt = 0
    """Input plus output tokens. 0: no limit."""
    cost: Dollars = 0
    """US dollars, at list prices. 0: no limit."""
    time: Seconds = 0
    """Wall time, not counting pauses. 0: no limit."""

    def override(self, settings: Settings, default_steps: int = 0) -> Self:
        """Returns these limits with the `--max-*` flags applied, which beat the tasklet."""
        flags = {
            "steps": settings.max_iterations,
            "tokens": settings.max_tokens,
            "cost": settings.max_cost,
            "time": settings.max_time,
        }
        overrides = {name: value for name, value in flags.items() if value is not None}
        steps = default_steps if self.steps is None else self.steps
        return self.model_copy(update={"steps": steps, **overrides})

    def check(self, spent: Usage) -> str | None:
        """Says which limit `spent` has reached, or returns None if it has reached none."""
        if self.steps and self.steps <= spent.steps:
            return f"reached the step limit of {self.steps} (--max-iterations)"
        if 0 < self.tokens <= spent.total_tokens:
            return f"reached the limit of {self.tokens} tokens ({self.setting('tokens')})"
        if 0 < self.cost <= (spent.cost or 0):
            dollars = Decimal(f"{self.cost:g}")
            return f"reached the cost limit of ${dollars:f} ({self.setting('cost')})"
        if self.seconds_left(spent) <= 0:
            return f"reached the time limit of {self.time:g} s ({self.setting('time')})"
        return None

    def setting(self, key: str) -> str:
        """Names what the user must change to raise a limit."""
        return f"--max-{key}"

    def seconds_left(self, spent: Usage) -> float:
        return self.time - spent.seconds if self.time else float("inf")


class RowLimits(Limits, frozen=True):
    """The limits of one row of a batch, where the flags bind the whole batch."""

    def setting(self, key: str) -> str:
        return f"the tasklet's limits.{key}"
