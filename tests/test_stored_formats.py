"""Runs that a release stored open, whole, in every later one. Never edit a fixture."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import graph_nerve
from graph_nerve.core.home import data_folder
from tests.support import DONE

FIXTURES = Path(__file__).parent / "fixtures"
SQLITE = sorted(FIXTURES.glob("runs-*.sql"))
POSTGRES = sorted(FIXTURES.glob("postgres-*.sql"))


@pytest.mark.parametrize(
    "fixture",
    [*SQLITE, *(pytest.param(file, marks=pytest.mark.live) for file in POSTGRES)],
    ids=lambda path: path.stem,
)
def test_stored_runs_open_resume_and_fork(space, request, fixture):
    expected = {"finished": "complete", "inside": "paused"}
    if fixture in POSTGRES:
        request.getfixturevalue("postgres").load(fixture)
        expected["sent"] = "paused"  # The test of workers goes on with it.
    else:
        with closing(sqlite3.connect(data_folder() / "runs.db")) as database:
            database.executescript(fixture.read_text())
    listed = {run["run_id"]: run["status"] for run in space.cli("runs", "--json").json}
    assert listed == expected
    assert "Saved city: Oslo" in space.cli("show", "finished", "--step", 3).out
    assert space.cli("report", "inside", "-o", "run.html").code == 0

    events = []
    script = space.script({"recall_memory": "city"}, DONE)
    fork = graph_nerve.fork("finished", step=2, generator=script, on_event=events.append)
    assert (fork.status, fork.plan) == ("complete", [{"text": "Pack", "done": False}])
    assert next(event.content for event in events if event.type == "action_finished") == "Oslo"
    assert len(events[1].added) == 5  # The task, and two steps of history.

    # A workflow, paused for an approval inside a sub-agent of its second stage.
    run = graph_nerve.resume(
        "inside", approve=True, generator=space.script(DONE, DONE, file="b.yml")
    )
    assert (run.status, run.result, run.steps) == ("complete", "Kept: a ticket", 5)
