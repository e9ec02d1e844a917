"""The bodies of the runs API, and its refusals."""

from typing import Any, Self

from pydantic import BaseModel, Field, StrictBool, ValidationError

from graph_nerve.core.errors import GraphNerveError, UsageError
from graph_nerve.core.run import RunSummary
from graph_nerve.runs.execution.reopening import Stale
from graph_nerve.server.service import Busy, UnknownTasklet
from graph_nerve.store.database import RunIsHeld


class Body(BaseModel, extra="forbid"):
    """The JSON of a request."""

    @classmethod
    def parse(cls, body: bytes) -> Self:
        try:
            return cls.model_validate_json(body)
        except ValidationError as error:
            first = error.errors()[0]
            place = ".".join(map(str, first["loc"]))[:100] or "the body"
            message = f"{place}: {first['msg']}"
            if first["type"] == "extra_forbidden":
                message += f"; the keys are {', '.join(cls.model_fields)}"
            raise UsageError(message) from None


class Start(Body):
    """A run to start."""

    tasklet: str
    prompt: str | None = Field(default=None, description="The task, if the tasklet takes one.")
    inputs: dict[str, Any] = {}


class Resume(Body):
    """The answer to a request for approval, or to a question."""

    approve: StrictBool | None = None
    call: str | None = Field(
        default=None, description="The waiting call's `key`. `approve` needs it."
    )
    command: str | None = Field(
        default=None, description="If given, the call must still be this one."
    )
    prompt: str | None = Field(
        default=None, description="A question's answer, or a denial's reason."
    )
    always: StrictBool = Field(
        default=False,
        description="Approves this exact call, or all edits in its `edits_in`, for the whole run.",
    )
    first_words: list[str] = Field(
        default=[], description="Approves plain commands that start so, for the whole run."
    )


class Continue(Body):
    """How a stopped run goes on. Only an approver may set a limit, and 0 means none."""

    prompt: str | None = Field(default=None, description="A follow-up message.")
    steps: int | None = Field(
        default=None, description="If given, the run must still have this many steps."
    )
    max_iterations: int | None = Field(default=None, ge=0, le=10**15)
    max_tokens: int | None = Field(default=None, ge=0, le=10**15)
    max_cost: float | None = Field(default=None, ge=0, le=10**15, description="In dollars.")
    max_time: float | None = Field(default=None, ge=0, le=10**15, description="In seconds.")


LIMITS = ("max_iterations", "max_tokens", "max_cost", "max_time")


class Accepted(BaseModel):
    """The request is stored, and the run goes on without it."""

    run_id: str
    page: str = Field(description="The link to the run's page.")


class RunList(BaseModel):
    """Runs, newest first."""

    runs: list[RunSummary]
    next: str | None = Field(description="The `cursor` for the runs after these, if any.")


class UnknownRun(UsageError):
    """There is no such run, or it is not this caller's to see."""


class Forbidden(UsageError):
    """The caller may not do this."""


class MissingKey(UsageError):
    """The server lacks the key of a model that the run would use."""


class KeyReused(UsageError):
    """An idempotency key has come again, with another request."""


_REFUSALS: dict[type[GraphNerveError], tuple[int, str]] = {
    Forbidden: (403, "forbidden"),
    UnknownRun: (404, "run_not_found"),
    UnknownTasklet: (404, "tasklet_not_found"),
    Stale: (409, "not_waiting"),
    RunIsHeld: (409, "running"),
    KeyReused: (422, "key_reused"),
    Busy: (429, "busy"),
    UsageError: (400, "invalid_request_error"),
    GraphNerveError: (503, "unavailable"),
}


def classify(error: GraphNerveError) -> tuple[int, str]:
    """Returns the status and the code of a refusal."""
    return next(found for kind, found in _REFUSALS.items() if isinstance(error, kind))
