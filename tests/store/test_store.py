"""The store on SQLite and PostgreSQL: what it keeps, who shares it, and how it grows."""

import os
import sqlite3
import stat
import threading
from contextlib import closing

import pytest
from langchain_core.language_models import GenericFakeChatModel

import graph_nerve
from tests.live.cluster import PASSWORD
from tests.support import (
    DONE,
    NOTE,
    PNG,
    SAVE,
    action,
    note_calls,
    status,
    stored_bytes,
    until,
)


@pytest.mark.usefixtures("database")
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


@pytest.mark.usefixtures("database")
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


@pytest.mark.usefixtures("database")
def test_many_runs_open_a_new_store_at_once(space):
    space.tasklet()
    script = space.script(SAVE, DONE)
    threads = [
        threading.Thread(target=graph_nerve.run, args=["task.yml"], kwargs={"generator": script})
        for _ in range(6)
    ]
    for act in (threading.Thread.start, threading.Thread.join):
        list(map(act, threads))
    assert [run["status"] for run in space.cli("runs", "--json").json] == ["complete"] * 6


@pytest.mark.usefixtures("database")
def test_commands_are_not_told_how_to_reach_the_store(space, monkeypatch):
    if "GRAPH_NERVE_DB" in os.environ:
        monkeypatch.setenv("PGPASSWORD", "unused")
        monkeypatch.setenv("ELSEWHERE", PASSWORD)
    space.tasklet(action("look", "env"))
    [output, _] = space.play({"look": ""}, DONE).outputs
    assert "PGPASSWORD=" not in output and PASSWORD not in output
    assert "GRAPH_NERVE_DB=" not in output and os.environ["GRAPH_NERVE_HOME"] in output


def test_sixteen_processes_share_a_new_store(space):
    space.tasklet(NOTE)
    script = space.script(*note_calls(*"abcde"), DONE)
    processes = [space.spawn("task.yml", "-G", script) for _ in range(16)]
    assert [process.communicate()[0] for process in processes] == ["done\n"] * 16
    assert len(space.read("notes").split()) == 80


def test_the_store_is_private_grows_linearly_and_is_refused_if_newer(space):
    space.tasklet(action("say", payload="x"))
    store, sizes = space.folder.parent / "home" / "runs.db", []
    for steps in (40, 160):
        saves = [{"save_memory": {"key": f"k{n}", "text": "v" * 200}} for n in range(steps)]
        space.play(*saves, DONE, max_iterations=0)
        sizes.append(store.stat().st_size - sum(sizes))
    assert sizes[1] / 160 < 1.2 * sizes[0] / 40
    assert [stat.S_IMODE(path.stat().st_mode) & 0o77 for path in (store, store.parent)] == [0, 0]
    with closing(sqlite3.connect(store)) as database, database:
        database.execute("INSERT INTO migrations VALUES ('999_later')")
    printed = space.cli("runs")
    assert (printed.code, "upgrade" in printed.err) == (3, True)


@pytest.mark.parametrize("name", ["echo", "add_plan_step", "save_memory"])
def test_storage_is_linear_in_the_calls_of_one_reply(space, monkeypatch, name):
    space.tasklet(action("echo", payload="x"))
    sizes = []
    for count in (40, 400):
        monkeypatch.setenv("GRAPH_NERVE_HOME", f"home{count}")
        keys = [{"key": str(n)} if name == "save_memory" else {} for n in range(count)]
        calls = [{name: {"payload": f"number {n}", **key}} for n, key in enumerate(keys)]
        played = space.play(calls, DONE, context_window=10**6)
        assert (played.run.status, len(played.outputs)) == ("complete", count + 1)
        sizes.append(stored_bytes())
    assert sizes[1] < 11 * sizes[0]
