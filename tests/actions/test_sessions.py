"""A command ends whole, though `timeout` puts part of it in a process group of its own."""

from pathlib import Path

import pytest

from tests.support import DONE, action, is_gone, until

PIPELINE = "timeout 50 sh slow.sh | tail"
AWAIT_START = {"shell": "until [ -e pid ]; do sleep 0.02; done"}


@pytest.fixture(autouse=True)
def slow_script(space):
    space.write("slow.sh", "echo $$ > pid.new; mv pid.new pid; exec sleep 50")
    space.tasklet(using=["task", "shell"])


def assert_it_ends(space):
    assert until(lambda: is_gone(space.read("pid")), 5)


@pytest.mark.parametrize("call", [{"shell": PIPELINE}, {"slow": {}}], ids=min)
def test_at_the_time_limit(space, call):
    space.tasklet(action("slow", ["sh", "-c", PIPELINE]), using=["task", "shell"], timeout=1)
    assert space.play(call, DONE, yes=True).errors[0] == "timeout"
    assert_it_ends(space)


@pytest.mark.parametrize("command", [PIPELINE, "timeout 50 sh slow.sh >/dev/null 2>&1 &"])
@pytest.mark.parametrize("last", [[{"job_stop": {"job": 1}}], []], ids=["stop", "end of the run"])
def test_as_a_job(space, monkeypatch, command, last):
    monkeypatch.setattr("graph_nerve.actions.builtin.shell.START_SECONDS", 0)
    job = {"shell": {"command": command, "background": True}}
    assert not any(space.play(job, AWAIT_START, *last, DONE, yes=True).errors)
    assert_it_ends(space)


@pytest.mark.parametrize("ending", ["terminate", "kill"])
def test_when_the_run_is_stopped_or_killed(space, ending):
    with space.spawn("task.yml", "-G", space.script({"shell": PIPELINE}), "--yes") as process:
        until(Path("pid").exists)
        getattr(process, ending)()
    assert_it_ends(space)
