"""The store behaves alike on SQLite and PostgreSQL, tested through the commands that use it."""

import os
import threading

import pytest
from langchain_core.language_models import GenericFakeChatModel

import graph_nerve
from tests.live.cluster import PASSWORD
from tests.support import DONE, PNG, action, is_gone, until

pytestmark = pytest.mark.usefixtures("database")
NOTE = {"save_memory": {"key": "city", "text": "Oslo"}}


@pytest.fixture
def hanging(space):
    """Starts a run that hangs in its second call. Yields its process and the command's pid."""
    hang = action("hang", "sh -c 'echo $$$$ >> pid; exec sleep 60'")
    space.tasklet(action("mark", "sh -c 'echo x >> marks'"), hang)
    script = space.script({"mark": ""}, {"hang": ""}, DONE)
    with space.spawn("run", "task.yml", "-G", script, "--run-id", "r") as process:
        until(lambda: (space.folder / "pid").exists() and space.read("pid"), 60)
        yield process, space.read("pid")
        process.kill()


def status(space):
    return space.cli("show", "r", "--json").json["status"]


def test_runs_are_listed_shown_reported_and_removed(space):
    space.tasklet()
    for run_id in ("one", "one-more", "two"):
        space.play(NOTE, DONE, run_id=run_id)
    assert "1 or more" in space.cli("runs", "--last", 0).err
    assert [run["run_id"] for run in space.cli("runs", "--last", 2, "--json").json] == [
        "two",
        "one-more",
    ]
    assert space.cli("show", "one", "--json").json["memory"] == {"city": "Oslo"}
    assert "Saved city: Oslo" in space.cli("show", "t", "--step", 2).out
    assert "starts several ids" in space.cli("show", "o").err
    assert space.cli("report", "two").code == 0 and "Oslo" in space.read("two.html")
    assert "exists" in space.cli("run", "task.yml", "-G", space.script(DONE), "--run-id=two").err

    assert space.cli("rm", "two").code == 0 and space.cli("show", "two").code == 2
    assert space.play(DONE, run_id="two").run.memory == {}


def test_a_run_is_paused_edited_resumed_and_forked(space):
    space.tasklet()
    recall = {"recall_memory": "city"}
    assert space.play(NOTE, recall, DONE, run_id="r", pause_after=1).run.status == "paused"
    graph_nerve.edit("r", memory={"city": "Rome"})
    assert "Rome" in space.cli("resume", "r").err
    fork = space.cli("fork", "r", "--step", 2, "-P", "Hurry.", "--json").json
    assert (fork["status"], fork["steps"], fork["memory"]) == ("complete", 3, {"city": "Rome"})


def test_an_approval_inside_a_sub_agent_is_answered_later(space):
    space.tasklet(action("book", "touch booked", confirm=True), file="child.yml")
    space.tasklet(action("ask", tasklet="child.yml"))
    paused = space.play({"ask": "Book."}, {"book": ""}, DONE, DONE, run_id="r").run
    assert paused.approval.command == "touch booked"
    assert space.cli("resume", "r", "--approve").code == 0
    assert (space.folder / "booked").exists()


def test_odd_text_and_files_come_back_whole(space):
    odd = "a\0b ? %s '; DROP TABLE runs; -- \N{SNOWMAN}"
    space.write("dot.png", PNG)
    space.tasklet(
        action("look", "base64 -w0 dot.png", mime_type="image/png"), action("long", "seq 50000")
    )
    memory = f'<save_memory key="odd">{odd}</save_memory>'
    replies = ["<look/>", "<long/>", memory, f"<task_complete>{odd}</task_complete>"]
    model = GenericFakeChatModel(messages=iter(replies))
    played = space.play(generator=model, call_format="xml", run_id="r")
    assert played.errors == [None] * 4
    shown = space.cli("show", "r", "--json").json
    assert (shown["result"], shown["memory"]) == (odd, {"odd": odd})
    space.cli("fork", "r", "--step", 3, "--run-id", "copy", "-G", space.script(DONE))
    space.cli("rm", "r")
    space.cli("report", "copy")
    assert "data:image/png;base64,iVBOR" in space.read("copy.html")
    assert space.cli("show", odd.replace("\0", "")).code == 2


def test_one_process_holds_a_run_until_it_dies(space, hanging):
    process, _ = hanging
    assert status(space) == "running"
    for command in ("resume", "rm"):
        assert "another process" in space.cli(command, "r").err
    process.kill()
    until(lambda: status(space) == "interrupted")
    resumed = space.cli("resume", "r")
    assert resumed.code == 0 and "outcome is unknown" in resumed.err
    assert space.read("marks") == "x\n" and len(space.read("pid").split()) == 1


def test_a_running_run_is_cancelled(space, hanging):
    process, command = hanging
    assert space.cli("cancel", "r").code == 0
    assert (status(space), process.wait(30)) == ("cancelled", 130) and is_gone(command)
    assert space.cli("resume", "r").code == 0
    finished = space.cli("cancel", "r")
    assert (finished.code, status(space)) == (1, "complete") and "complete" in finished.err


def test_cancelling_withdraws_a_pending_approval(space):
    space.tasklet(action("book", "touch booked", confirm=True))
    space.play({"book": ""}, DONE, run_id="r")
    assert space.cli("cancel", "r").code == 0
    assert "waits for no approval" in space.cli("resume", "r", "--approve").err


def test_many_runs_open_a_new_store_at_once(space):
    space.tasklet()
    script = space.script(NOTE, DONE)
    threads = [
        threading.Thread(target=graph_nerve.run, args=["task.yml"], kwargs={"generator": script})
        for _ in range(6)
    ]
    for act in (threading.Thread.start, threading.Thread.join):
        list(map(act, threads))
    assert [run["status"] for run in space.cli("runs", "--json").json] == ["complete"] * 6


def test_commands_are_not_told_how_to_reach_the_store(space, monkeypatch):
    if "GRAPH_NERVE_DB" in os.environ:
        monkeypatch.setenv("PGPASSWORD", "unused")
        monkeypatch.setenv("ELSEWHERE", PASSWORD)
    space.tasklet(action("look", "env"))
    [output, _] = space.play({"look": ""}, DONE).outputs
    assert "PGPASSWORD=" not in output and PASSWORD not in output
    assert "GRAPH_NERVE_DB" not in output and os.environ["GRAPH_NERVE_HOME"] in output
