"""What a run has spent."""

from typing import Any, Self

from pydantic import BaseModel, Field, computed_field, model_validator


class Usage(BaseModel, frozen=True):
    """Steps, tokens, money and time."""

    steps: int = 0
    invalid_replies: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    """The input tokens that the server read from its cache."""
    cost: float | None = 0
    """In US dollars. None: the price of some request is unknown."""
    seconds: float = 0
    requests: dict[str, int] = Field(default_factory=dict)
    """The number of requests, by generator."""

    @model_validator(mode="before")
    @classmethod
    def _default_to_unknown_cost(cls, data: Any) -> Any:
        """Marks the cost as unknown, rather than 0, if the data has input tokens but no `cost`."""
        if isinstance(data, dict) and data.get("input_tokens"):
            return {"cost": None} | data
        return data

    @computed_field  # type: ignore[prop-decorator]
    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def with_seconds(self, seconds: float) -> "Usage":
        return self.model_copy(update={"seconds": round(seconds, 4)})

    def __sub__(self, other: Self) -> "Usage":
        negative: dict[str, Any] = {name: -n for name, n in other if isinstance(n, int | float)}
        negative["requests"] = {name: -n for name, n in other.requests.items()}
        return self + other.model_copy(update=negative)

    def __add__(self, other: Self) -> "Usage":
        cost = None
        if self.cost is not None and other.cost is not None:
            cost = round(self.cost + other.cost, 10)
        return Usage(
            steps=self.steps + other.steps,
            invalid_replies=self.invalid_replies + other.invalid_replies,
            input_tokens=self.input_tokens + other.input_tokens,
            output_tokens=self.output_tokens + other.output_tokens,
            cached_tokens=self.cached_tokens + other.cached_tokens,
            cost=cost,
            seconds=round(self.seconds + other.seconds, 4),
            requests=self.requests
            | {name: n + self.requests.get(name, 0) for name, n in other.requests.items()},
        )
