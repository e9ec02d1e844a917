"""Nothing that happens inside a run can hurt the store, or another run."""

import json
import resource

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

import graph_nerve
from graph_nerve.machine.home import data_folder
from graph_nerve.machine.stop import StopSignal
from graph_nerve.server.worker.attempt import attempt_run
from tests.support import BOTH, DONE, action, listed, nested, sql
from tests.support.server import Raw, Unparsed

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


def test_a_huge_output_of_a_function_is_no_result_and_no_variable(space):
    def huge() -> str:
        """Gives much."""
        return "word " * 4_000_000

    space.tasklet(action("huge", store_to="KEPT", complete_task=True))
    played = space.play({"huge": {}}, DONE, tools=[huge])
    assert "over 1 MB" in played.outputs[0]
    assert played.run.result == "done" and "KEPT" not in played.run.variables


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


@pytest.mark.parametrize("part", ["header", "pages", "event"])
def test_a_corrupt_store_is_reported_as_damaged_and_not_as_a_full_disk(space, part):
    space.tasklet()
    space.play({"update_goal": "a"}, DONE, run_id="r", pause_after=1)
    file = data_folder() / "runs.db"
    if part == "event":
        sql("UPDATE events SET body = ? WHERE type = 'model_replied'", "{")
    else:
        kept = 0 if part == "header" else 8192
        file.write_bytes(file.read_bytes()[:kept].ljust(file.stat().st_size, b"\xff"))
    printed = space.cli("resume", "r")
    assert (printed.code, "damaged" in printed.err, "space" in printed.err) == (3, True, False)


@pytest.mark.parametrize("room", [300_000, 500_000, 700_000])
def test_a_disk_that_fills_ends_the_run_with_exit_code_3(space, room):
    space.tasklet(action("mark", "sh -c 'echo $0 >> marks'", "1"))
    script = space.script(*({"mark": str(number)} for number in range(40)), DONE)
    space.cli("runs")  # Makes the store, so that the disk fills during the run.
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
