"""What the user has given a chat and the model has not had yet. It outlasts a crash or an exit."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from graph_nerve.machine.home import data_folder
from graph_nerve.machine.paths import real_path
from graph_nerve.machine.writer import write_whole


class Unsent(BaseModel):
    """It is kept among the run's files in the data folder, so `rm` removes it too."""

    version: Literal[1] = 1
    lines: list[str] = []
    attached: list[str] = []
    own_output: str = ""

    @classmethod
    def load(cls, run_id: str) -> "Unsent":
        file = _file_of(run_id)
        return cls.model_validate_json(file.read_bytes()) if file.exists() else cls()

    def save(self, run_id: str) -> None:
        if self == Unsent():
            _file_of(run_id).unlink(missing_ok=True)
        else:
            data_folder("files", run_id)
            write_whole(_file_of(run_id), self.model_dump_json().encode())


def _file_of(run_id: str) -> Path:
    return real_path(data_folder("files")) / run_id / "unsent.json"
