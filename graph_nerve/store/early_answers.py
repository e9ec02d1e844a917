"""Answers that came while their run was busy with another call, kept until it pauses again.

Each is a file of the run, so it is removed with it. Its name has the run's id, so the copy that a
fork gets answers nothing.
"""

from pydantic import BaseModel

from graph_nerve.store.database import Database
from graph_nerve.store.stored_run import StoredRun

_FORMAT = "answer-1"


class EarlyAnswer(BaseModel):
    """An approval, a denial or the answer to a question, with its secrets masked."""

    call: str
    by: str
    server: str
    """The server that accepted it, and passes it on."""
    after_event: int
    """The number of the run's last event when it came."""
    approve: bool | None
    text: str | None
    reason: str
    command_digest: str | None
    always: bool
    first_words: list[str]


def keep_answer(stored: StoredRun, answer: EarlyAnswer) -> bool:
    """Returns False if that call has an early answer already."""
    sql = "INSERT INTO files VALUES (?, ?, ?) ON CONFLICT DO NOTHING RETURNING name"
    row = [stored.id, _name_of(stored, answer.call), answer.model_dump_json().encode()]
    return bool(stored.database.execute(sql, row, flush=True))


def drop_answer(stored: StoredRun, answer: EarlyAnswer) -> None:
    sql = "DELETE FROM files WHERE run_id = ? AND name = ?"
    stored.database.execute(sql, [stored.id, _name_of(stored, answer.call)])


def read_answers(stored: StoredRun) -> dict[str, EarlyAnswer]:
    """Returns a run's early answers, by the key of their call."""
    sql = "SELECT name, data FROM files WHERE run_id = ? AND name LIKE ? ORDER BY name"
    answers = {}
    for name, data in stored.database.execute(sql, [stored.id, f"{_FORMAT}/%"]):
        answer = EarlyAnswer.model_validate_json(bytes(data))
        if name == _name_of(stored, answer.call):
            answers[answer.call] = answer
    return answers


def find_paused_with_answers(database: Database) -> list[str]:
    sql = "SELECT id FROM runs WHERE status = 'paused' AND EXISTS"
    sql += " (SELECT 1 FROM files WHERE run_id = runs.id AND name LIKE ?)"
    return [run_id for (run_id,) in database.execute(sql, [f"{_FORMAT}/%"])]


def _name_of(stored: StoredRun, call: str) -> str:
    return f"{_FORMAT}/{stored.id}/{call}"
