"""Runs stored by one release must open in every later release. Never edit a fixture."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import graph_nerve
from graph_nerve.system.home import data_folder
from tests.support import DONE

FIXTURES = Path(__file__).parent / "fixtures"
SQLITE = sorted(FIXTURES.glob("runs-*.sql"))
POSTGRES = sorted(FIXTURES.glob("postgres-*.sql"))


def load(fixture):
    with closing(sqlite3.connect(data_folder() / "runs.db")) as database:
        database.executescript(fixture.read_text())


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
        load(fixture)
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


@pytest.mark.parametrize(
    "name", ["002", "003", pytest.param("003-postgres", marks=pytest.mark.live)]
)
def test_a_stored_fork_paused_in_mid_reply_resumes_with_its_secret(space, request, name):
    loader = request.getfixturevalue("postgres").load if "postgres" in name else load
    loader(FIXTURES / f"forked-{name}.sql")
    options, events = {"generator": space.script(DONE), "variables": {"PIN": "4711x"}}, []
    run = graph_nerve.resume("fork", approve=True, on_event=events.append, **options)
    outputs = [event.content for event in events if event.type == "action_finished"]
    assert (run.status, outputs[:-1]) == ("complete", ["x1174=nip", "b", "c"])

    assert graph_nerve.fork("fork", step=1, **options).goal == "one"
    if name == "002":  # It has no copy of that step.
        space.cli("rm", "first")
        graph_nerve.run(space.tasklet(), run_id="first", generator=space.script("a", "b", DONE))
        with pytest.raises(graph_nerve.UsageError, match="has been removed"):
            graph_nerve.fork("fork", step=1, **options)


@pytest.mark.parametrize("name", ["004", pytest.param("004-postgres", marks=pytest.mark.live)])
def test_a_stored_conversation_keeps_its_turns_question_summary_and_memories(space, request, name):
    loader = request.getfixturevalue("postgres").load if "postgres" in name else load
    loader(FIXTURES / f"talk-{name}.sql")
    assert space.cli("show", "talk", "--json").json["question"] == "Which seat?"
    assert space.cli("memory", "trips").out == "city: Oslo\n"
    script = space.script(DONE)
    assert space.cli("resume", "talk", "-P", "12A", "-G", script, "--window", 9).out == "done\n"
    asked = space.cli("show", "talk", "--step", 4).out.partition("--- step")[0]
    assert all(text in asked for text in ("gate 7", "Bound for Oslo.", "Check me in.", "12A"))


@pytest.mark.parametrize("name", ["005", pytest.param("005-postgres", marks=pytest.mark.live)])
def test_a_stored_workflow_resumes_inside_an_item_a_round_and_a_parallel_call(space, request, name):
    loader = request.getfixturevalue("postgres").load if "postgres" in name else load
    loader(FIXTURES / f"branches-{name}.sql")
    waiting = space.cli("show", "flow", "--json").json["approvals"]
    assert [one["key"] for one in waiting] == ["1[2]/1.2", "2@2"]
    run = graph_nerve.resume("flow", yes=True, generator=space.script(DONE))
    assert (run.status, run.result, run.steps) == ("complete", "done done 2", 3)
