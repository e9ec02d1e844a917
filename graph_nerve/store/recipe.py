"""All that it takes to carry on with a run, as it was when the run began."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from graph_nerve.core.settings import Settings
from graph_nerve.spec.tasklet import Tasklet


class Recipe(BaseModel, frozen=True):
    version: Literal[1] = 1
    tasklet: Tasklet
    generator: str | None
    """None for a chat model object, which a caller must pass again."""
    prompt: str
    variables: dict[str, str]
    secrets: list[str]
    """Only their names. The values are read again."""
    tools: list[str]
    """Names of the tools given in Python, which a caller must pass again."""
    settings: Settings
    working_folder: Path
