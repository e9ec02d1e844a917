"""Resuming a run that was interrupted, has failed or has finished."""

import signal

import pytest

import graph_nerve
from tests.support import DONE, NOTE, action, is_gone, note_calls, until

HANG = "sh -c 'echo run >> notes; test -e pid && exit; sleep 60 & echo $! > new; mv new pid; wait'"


@pytest.mark.parametrize(
    ("number", "code", "idempotent"),
    [(signal.SIGINT, 130, False), (signal.SIGTERM, 143, True), (signal.SIGKILL, -9, False)],
)
def test_an_interrupted_call_is_repeated_on_resume_only_if_idempotent(
    space, number, code, idempotent
):
    space.tasklet(NOTE, action("hang", HANG, idempotent=idempotent))
    script = space.script(*note_calls("first"), {"hang": None}, DONE)
    process = space.spawn("task.yml", "-G", script, "--run-id", "r", "--json")
    until((space.folder / "pid").exists)
    assert "another process" in space.cli("resume", "r").err
    assert space.cli("rm", "r").code == 2
    process.send_signal(number)
    out, err = process.communicate()
    assert (process.returncode, "Traceback" in err) == (code, False)
    assert code < 0 or '"status": "interrupted"' in out
    assert until(lambda: is_gone(space.read("pid")))
    assert space.cli("show", "r", "--json").json["status"] == "interrupted"

    (space.folder / "task.yml").unlink()  # The run has the tasklet as it was.
    resumed = space.cli("resume", "r")
    assert resumed.code == 0
    assert space.read("notes").split() == ["first", "run", "run"][: 3 if idempotent else 2]
    assert ("outcome is unknown" in resumed.err) != idempotent


def test_resuming_a_finished_run_does_nothing(space):
    space.tasklet(NOTE)
    run = space.play(*note_calls("a"), DONE).run
    assert graph_nerve.resume(run.run_id) == run
    assert space.read("notes") == "a\n"


def test_a_failed_run_can_be_resumed_with_another_generator(space):
    space.tasklet(NOTE)
    failed = space.play(*note_calls("a")).run
    assert failed.status == "failed"
    resumed = graph_nerve.resume(failed.run_id, generator=space.script(DONE, file="other.yml"))
    assert (resumed.status, resumed.steps, space.read("notes")) == ("complete", 2, "a\n")


def test_resume_needs_the_python_actions_to_be_passed_again(space):
    def ping() -> str:
        return "pong"

    space.tasklet()
    run = space.play({"ping": None}, DONE, tools=[ping], max_iterations=1).run
    assert "pass ping in tools=" in space.cli("resume", run.run_id).err
    assert graph_nerve.resume(run.run_id, tools=[ping], max_iterations=2).status == "complete"
