"""A case's `replay`: scripted replies that stand in for every chat model of its run."""

from pathlib import Path

from graph_nerve.core.settings import Settings
from graph_nerve.machine.paths import expand_user
from graph_nerve.machine.stop import StopSignal
from graph_nerve.models.connect import GeneratorLike, ModelPool, scripted_model
from graph_nerve.models.model import Model
from graph_nerve.models.replay import Replay, replies_in
from graph_nerve.spec.document import Items

SCRIPTED = "replay://case"
"""The name that all the cases' scripts share, so that they make one score."""


def read_script(replay: str | Items, suite: Path, case: str) -> Replay:
    if isinstance(replay, str):
        return Replay.of(suite.parent / expand_user(replay))
    return Replay(source=f"{suite}: the replay of {case}", replies=replies_in(replay))


def contents_of(script: Replay) -> list[object]:
    """Returns what a script says, without the ids that its messages get anew at each reading."""
    return [(reply.text, reply.tool_calls) for reply in script.replies]


class ScriptedPool(ModelPool):
    """Gives the script for any generator, so that no stage or sub-agent reaches its own model."""

    def __init__(self, script: Replay, settings: Settings) -> None:
        super().__init__(settings)
        self.model = scripted_model(script, SCRIPTED, settings)

    def get(self, generator: GeneratorLike, stop: StopSignal) -> Model:
        return self.model
