"""How a run is carried out. Each setting is a flag of the command and a keyword in Python."""

import os
from typing import Annotated, Any, Literal

from pydantic import (
    BaseModel,
    BeforeValidator,
    JsonValue,
    NonNegativeInt,
    PositiveInt,
    ValidationError,
)
from pydantic.fields import Field

from graph_nerve.core.clock import duration
from graph_nerve.core.errors import SetupError, UsageError

Seconds = Annotated[float, BeforeValidator(duration, json_schema_input_type=str | float)]
Dollars = Annotated[
    float, Field(ge=0, allow_inf_nan=False), BeforeValidator(lambda sum: str(sum).removeprefix("$"))
]


class Settings(BaseModel, frozen=True, extra="forbid"):
    embedder: str | None = None
    call_format: Literal["native", "json", "xml"] | None = None
    context_window: Annotated[int, Field(ge=512)] | None = None
    window: PositiveInt | Literal["full", "summary"] = 100
    live_prompt: bool = False
    user_only: bool = False
    assist: bool | None = None
    max_output_tokens: PositiveInt | None = None
    reasoning_effort: Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"] | None = (
        None
    )
    model_options: dict[str, JsonValue] = {}
    temperature: float | None = None
    sleep: Seconds = 0
    request_timeout: Seconds | None = None
    retries: NonNegativeInt = 5
    max_iterations: NonNegativeInt | None = None
    max_tokens: NonNegativeInt | None = None
    max_time: Seconds | None = None
    max_cost: Dollars | None = None
    yes: bool = False
    sandbox: bool = False

    def updated(self, **settings: Any) -> "Settings":
        given = {name: value for name, value in settings.items() if value is not None}
        try:
            return Settings(**self.model_dump() | given)
        except ValidationError as error:
            cures = [item["msg"].removeprefix("Value error, ") for item in error.errors()]
            name = str(error.errors()[0]["loc"][0]).replace("_", "-")
            raise UsageError(f"--{name}: {'; or '.join(cures)}") from None


def chosen_threads() -> int:
    """For the embedded models. 0: each decides."""
    chosen = os.environ.get("GRAPH_NERVE_THREADS", "")
    if chosen and not (chosen.isdecimal() and 0 < int(chosen) <= 512):
        raise SetupError(f"GRAPH_NERVE_THREADS is '{chosen}': set it to a number from 1 to 512")
    return int(chosen or 0)
