"""Listing, showing and removing stored runs."""

import json
import sqlite3
import time
from contextlib import closing

import pytest

from graph_nerve.machine.home import data_folder
from tests.support import BOTH, DONE, SAVE, action, listed, sql, stored_bytes


def test_stored_runs_can_be_listed_shown_by_id_prefix_and_removed(space):
    space.tasklet()
    saves = [{"save_memory": {"key": "k", "text": text}} for text in ("one", "two")]
    for run_id in ("abc", "abd"):
        ran = space.cli("task.yml", "-G", space.script(*saves, DONE), "--run-id", run_id, "--json")
    assert (
        space.cli("runs", "--json").json[0] == space.cli("show", "abd", "--json").json == ran.json
    )
    assert "abc" in space.cli("runs").out
    assert space.cli("show", "abc", "--step", 1, "--json").json["memory"] == {"k": "one"}
    assert "Do it.\n\n[assistant]" in space.cli("show", "abc", "--step", 2).out
    assert "several" in space.cli("show", "ab").err
    assert "exists" in space.cli("task.yml", "--run-id", "abc").err
    assert space.cli("rm", "abc").code == 0
    assert space.cli("show", "ab", "--json").json["run_id"] == "abd"


@pytest.mark.usefixtures("database")
def test_runs_are_listed_shown_reported_and_removed(space):
    space.tasklet()
    for run_id in ("one", "one-more", "two"):
        space.play(SAVE, DONE, run_id=run_id)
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


@BOTH
def test_rm_never_takes_one_chosen_id_for_the_prefix_of_another(space):
    space.tasklet()
    for run_id in ("job-1", "job-10", "12", "12ab34cd", "20260110"):
        space.play(DONE, run_id=run_id)
    assert [space.cli("rm", name).code for name in ("job-1", "12") * 2] == [0, 0, 2, 2]
    assert (space.cli("rm", "12a").code, space.cli("rm", "2026011").code) == (0, 2)
    assert list(listed(space)) == ["20260110", "job-10"]


@BOTH
def test_runs_are_chosen_by_status_tasklet_and_age(space):
    space.tasklet(name="one")
    space.tasklet(name="two", file="two.yml")
    space.play(DONE, run_id="old")
    space.play({"task_impossible": "No."}, run_id="given-up")
    space.play(DONE, run_id="other", tasklet="two.yml")
    old = json.loads(sql("SELECT summary FROM runs WHERE id = 'old'")[0][0])
    old["started"] = time.time() - 31 * 86400
    sql("UPDATE runs SET summary = ? WHERE id = 'old'", json.dumps(old))
    assert list(listed(space, "--status", "complete", "--tasklet", "one")) == ["old"]
    assert "did you mean 'complete'" in space.cli("runs", "--status", "completed").err
    assert space.cli("rm").code == space.cli("rm", "old", "--status", "complete").code == 2
    assert space.cli("rm", "--older-than", "30d").err == "removed old\n"
    assert space.cli("rm", "--status", "impossible").err == "removed given-up\n"
    assert list(listed(space)) == ["other"]


@pytest.mark.parametrize("is_old", [False, True])
def test_rm_frees_the_disk_space(space, is_old):
    if is_old:
        with closing(sqlite3.connect(data_folder() / "runs.db")) as old:
            old.execute("CREATE TABLE migrations (name TEXT PRIMARY KEY)")
    space.tasklet(action("count", "seq 100000"))
    for _ in range(5):
        space.play({"count": {}}, DONE)
    assert stored_bytes() > 3_000_000
    space.cli("rm", "--older-than", "0s")
    assert stored_bytes() < 200_000  # The empty tables and indexes take 180 kB.
    assert len(list(data_folder("locks").iterdir())) == 1
