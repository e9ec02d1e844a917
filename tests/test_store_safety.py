"""Nothing that happens inside a run can hurt the store, or another run."""

import json
import os
import resource
import sqlite3
import subprocess
import sys
import time
from contextlib import closing

import psutil
import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

import graph_nerve
from graph_nerve.apps.worker.attempt import attempt_run
from graph_nerve.store.runs import open_store
from graph_nerve.system.home import data_folder
from graph_nerve.system.stop import StopSignal
from tests.server import Raw, Unparsed
from tests.support import DONE, action, is_gone, until
from tests.test_mcp_schemas import serving

BOTH = pytest.mark.usefixtures("database")


def nested(depth):
    return json.loads("[" * depth + "]" * depth)


def sql(statement, *values):
    with open_store() as store:
        return store.database.execute(statement, values)


def stored_bytes():
    return sum(file.stat().st_size for file in data_folder().rglob("*") if file.is_file())


def listed(space, *flags):
    return {run["run_id"]: run["status"] for run in space.cli("runs", "--json", *flags).json}


def test_file_actions_and_the_index_can_never_reach_the_data_folder(space, monkeypatch, embedder):
    monkeypatch.setenv("GRAPH_NERVE_HOME", "data")
    space.write("docs/a.txt", "Owls hunt.")
    rag = {"source_path": "docs"}
    space.tasklet(using=["task", "filesystem"], allow_paths=["data/runs.db"], rag=rag)
    space.cli("runs")
    (space.folder / "docs/link.txt").symlink_to("../data/runs.db")
    (space.folder / "twin").hardlink_to("data/runs.db")
    reads = [{"read_file": name} for name in ("data/runs.db", "docs/link.txt", "twin")]
    others = {"list_folder_contents": "data"}, {"write_file": {"path": "data/x", "text": ""}}
    played = space.play([*reads, *others], DONE, yes=True, embedder=embedder)
    assert played.errors[:5] == ["refused"] * 5
    assert "skipped link.txt: it is in graph-nerve's data" in played.of("notice")[0].text


LEAVES = st.none() | st.booleans() | st.integers(-(2**70), 2**70) | st.floats() | st.text()
VALUES = st.recursive(LEAVES, lambda v: st.lists(v, max_size=3) | st.dictionaries(st.text(), v))


@BOTH
@settings(max_examples=12, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(text=VALUES.map(lambda value: json.dumps(value).replace("Infinity", "1e999")))
@example(text="[" * 49 + "]" * 49)
@example(text="[" * 200 + "]" * 200)
@example(text="[" * 900 + "]" * 900)
@example(text=json.dumps([2**64 - 1, -(2**63), "a\0b", {"lc": 2, "type": "constructor"}]))
@example(text=str(2**64))
@example(text='["\\ud800"]')
@example(text=json.dumps("x" * 1_100_000))
def test_whatever_is_written_can_be_read_back(space, server, text):
    """A value from a model or from an action is either stored whole or refused."""
    space.write("value.json", text)
    space.tasklet(action("give", "cat value.json", complete_task=True), output={"title": "Any"})
    for first in ({"task_complete": Unparsed(f'{{"result": {text}}}')}, {"give": {}}):
        server._replies.clear()
        server.script(first, {"task_impossible": "Refused."})
        run = space.play(generator=server.generator(), pause_after=1).run
        run = graph_nerve.resume(run)
        assert run.status in ("complete", "impossible"), run.reason
        shown = space.cli("show", run.run_id, "--json").json
        assert shown["result"] == run.result
        if run.status == "complete" and "NaN" not in text and "give" not in first:
            assert run.result == json.loads(text)
        assert space.cli("show", run.run_id).code == 0
        assert graph_nerve.fork(run, step=1, pause_after=0).status == "paused"
    assert space.cli("runs").code == 0


def test_extreme_values_in_a_replys_metadata_do_not_break_the_run(space, server):
    space.tasklet(action("echo", payload="x"))
    call = {"id": "1", "function": {"name": "echo", "arguments": '{"payload": "a"}'}}
    message = {"tool_calls": [call], "reasoning_details": [nested(300), 2**70]}
    usage = {"prompt_tokens": 2**70, "completion_tokens": -1, "cost": 1e300}
    server.script(Raw(200, {"choices": [{"message": message}], "usage": usage}), DONE)
    run = graph_nerve.resume(space.play(generator=server.generator(), pause_after=1).run)
    assert (run.status, run.usage.total_tokens < 9999) == ("complete", True)


def test_langgraphs_reserved_word_is_refused_as_a_memory_key(space):
    space.tasklet()
    played = space.play({"save_memory": {"key": "__overwrite__", "text": "x"}}, DONE)
    assert (played.errors[0], played.run.status) == ("invalid", "complete")


def test_a_huge_result_is_cut_wherever_it_goes(space):
    def huge() -> str:
        """Gives much."""
        return "word " * 4_000_000

    space.tasklet(action("huge", store_to="KEPT", complete_task=True))
    run = space.play({"huge": {}}, tools=[huge]).run
    assert "bytes were not kept" in run.result
    assert max(len(run.result), len(run.variables["KEPT"])) < 1_001_000


def test_an_mcp_tool_with_too_deep_a_schema_is_left_out(space):
    tools = {"deep": {"type": "object", "default": nested(100)}, "fine": {"type": "object"}}
    space.tasklet(mcp={"raw": serving(space, tools)})
    played = space.play({"fine": {}}, DONE)
    assert (played.errors[0], "'deep' is left out" in played.of("notice")[0].text) == (None, True)


@BOTH
@pytest.mark.parametrize("damage", ["events SET body = '{'", "runs SET recipe = '[]'"])
def test_a_damaged_run_hides_no_other_and_is_not_retried(space, damage):
    space.tasklet()
    for run_id in ("good", "bad"):
        space.play({"update_goal": "a"}, DONE, run_id=run_id, pause_after=1)
    sql(f"UPDATE {damage} WHERE {'run_id' if 'events' in damage else 'id'} = 'bad'")
    sql("UPDATE runs SET summary = NULL")
    assert listed(space)["good"] == "paused"
    printed = space.cli("resume", "bad")
    assert (printed.code, printed.err.count("\n"), "damaged" in printed.err) == (3, 1, True)
    attempt_run("bad", StopSignal(), print)  # It would raise to be tried again.
    assert space.cli("rm", "bad").code == space.cli("resume", "good").code == 0


def test_invalid_utf_8_in_the_store_affects_only_its_own_run(space):
    space.tasklet()
    for run_id in ("good", "bad"):
        space.play(DONE, run_id=run_id)
    sql("UPDATE runs SET summary = CAST(x'ff' AS TEXT) WHERE id = 'bad'")
    assert listed(space) == {"bad": "failed", "good": "complete"}


def test_a_sub_agent_keeps_one_mcp_server_even_if_its_settings_change_with_each_call(space):
    space.tasklet(file="child.yml", mcp={"raw": serving(space, ["get"], env={"SEEN": "$STDIN"})})
    space.tasklet(action("ask", tasklet="child.yml"))
    counts = []

    def count() -> None:
        """Counts the servers."""
        words = [" ".join(one.cmdline()) for one in psutil.Process().children()]
        counts.append(sum("raw.py" in one for one in words))

    steps = [step for n in range(3) for step in ({"ask": str(n)}, DONE)]
    space.play(*steps, {"count": {}}, DONE, tools=[count])
    assert counts == [1]


@pytest.mark.parametrize("part", ["header", "pages", "checkpoint"])
def test_a_corrupt_store_is_reported_as_damaged_and_not_as_a_full_disk(space, part):
    space.tasklet()
    space.play({"update_goal": "a"}, DONE, run_id="r", pause_after=1)
    file = data_folder() / "runs.db"
    if part == "checkpoint":
        sql("UPDATE checkpoints SET checkpoint = ?", b"\xc1")
    else:
        kept = 0 if part == "header" else 8192
        file.write_bytes(file.read_bytes()[:kept].ljust(file.stat().st_size, b"\xff"))
    printed = space.cli("resume", "r")
    assert (printed.code, "damaged" in printed.err, "space" in printed.err) == (3, True, False)


@pytest.mark.parametrize("room", [300_000, 500_000, 700_000])
def test_a_disk_that_fills_ends_the_run_with_exit_code_3(space, room):
    space.tasklet(action("mark", "sh -c 'echo $0 >> marks'", "1"))
    script = space.script(*({"mark": str(number)} for number in range(40)), DONE)
    process = space.spawn(
        *("task.yml", "-G", script, "--run-id", "r", "--json"),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room)),
    )
    out, err = process.communicate()
    assert (process.returncode, json.loads(out)["status"]) == (3, "failed")
    assert ("its disk" in err, "Traceback" in err, "without you" in err) == (True, False, False)
    assert space.cli("resume", "r").code == 0
    marks = space.read("marks").split()
    assert 39 <= len(marks) == len(set(marks))


def test_a_command_dies_with_graph_nerve_even_if_no_file_can_be_written(space):
    program = (
        "import graph_nerve, os, resource\n"
        "graph = graph_nerve.compile('task.yml', generator=os.environ['G'])\n"
        "import tempfile; tempfile.gettempdir()\n"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))\n"
        "graph.invoke({})"
    )
    space.tasklet(action("hang", "sleep 60"))
    env = os.environ | {"G": space.script({"hang": {}})}
    with subprocess.Popen([sys.executable, "-c", program], env=env) as process:
        children = psutil.Process(process.pid).children
        [sleeper] = until(lambda: [one for one in children() if one.name() == "sleep"])
        process.kill()
    assert until(lambda: is_gone(sleeper.pid), 5)


@pytest.mark.parametrize("special", ["pipe", "/dev/zero"])
def test_a_special_file_is_refused_wherever_a_path_is_read(space, special):
    os.mkfifo("pipe")
    (space.folder / "tools.py").symlink_to(special)
    space.tasklet(file="plain.yml")
    space.tasklet(file="included.yml", system_prompt=f"$file://{special}")
    space.tasklet(action("f", python="tools.py:f"), file="python.yml")
    commands = [["included.yml"], ["python.yml"], [special], ["eval", special]]
    commands.append(["plain.yml", "-G", f"replay://{special}"])
    assert [space.cli(*words).code for words in commands] == [2] * 5


@BOTH
def test_a_fork_keeps_its_history_when_the_original_is_removed(space):
    space.tasklet()
    goals = [{"update_goal": f"goal {number}"} for number in range(1, 5)]
    space.play(*goals, DONE, run_id="a")
    for original, step, name in (("a", 4, "b"), ("b", 3, "c")):
        graph_nerve.fork(original, step=step, run_id=name)
        assert space.cli("rm", original).code == 0
        other = space.script(*[{"update_goal": "other"}] * 3, DONE, file="other.yml")
        space.play(generator=other, prompt="Unrelated.", run_id=original)
    events = []
    graph_nerve.fork("c", step=2, on_event=events.append)
    sent = str(next(event for event in events if event.type == "model_asked").added)
    assert ("goal 2" in sent, "goal 3" in sent, "other" in sent) == (True, False, False)
    space.cli("rm", "--older-than", "0s")
    assert sql("SELECT count(*) FROM checkpoints") == [(0,)]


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
    assert stored_bytes() < 150_000
    assert len(list(data_folder("locks").iterdir())) == 1
