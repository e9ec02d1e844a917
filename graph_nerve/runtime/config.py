"""A run's stored configuration: all that it takes to carry on with the run."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from graph_nerve.core.settings import Settings
from graph_nerve.spec.workflow import Runnable


class RunConfig(BaseModel, frozen=True, defer_build=True):
    version: Literal[1, 2] = 2
    """1: its variables don't say which of their placeholders stand for a secret."""
    tasklet: Annotated[Runnable, Field(discriminator="kind")]
    generator: str | None = None
    """None for a chat model object, which a caller must pass again."""
    judge: str | None = None
    prompt: str = ""
    variables: dict[str, str] = {}
    user_set: list[str] = []
    """The names of the variables that came from `-D`."""
    secrets: list[str] = []
    """Only their names. The values are read again."""
    tools: list[str] = []
    """Names of the tools given in Python, which a caller must pass again."""
    settings: Settings = Settings()
    working_folder: Path = Field(default_factory=Path.cwd)
    bundle: str | None = None
    """The digest of the tasklet's files, if they are in the store. Paths then start there."""
    queue: str | None = None
    """Set if workers carry the run on."""
    submitted: float = 0
