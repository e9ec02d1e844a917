"""Actions that run commands."""

import json
import os
import subprocess
import sys

import psutil
import pytest

from tests.support import DONE, action, is_gone, until

ARGV = f"{sys.executable} -Ic 'import json, sys; print(json.dumps(sys.argv[1:]))'"
NASTY = 'a b; $(touch pwned) `id` $HOME \'q\' "d"\n{"k": 1}'


@pytest.mark.parametrize(
    ("words", "argv"),
    [
        ("", ["--n", "v w", NASTY]),
        ("x=$PAYLOAD end", [f"x={NASTY}", "end", "--n", "v w"]),
        ("$ATTRIBUTES.n $VAR 'two words'", ["v w", NASTY, "two words", NASTY]),
    ],
)
def test_a_value_is_never_split_into_arguments_or_run_by_a_shell(space, words, argv):
    space.tasklet(action("show", f"{ARGV} {words}", "text", args={"n": "1"}))
    played = space.play({"show": {"n": "v w", "payload": NASTY}}, DONE, variables={"VAR": NASTY})
    assert json.loads(played.outputs[0]) == argv
    assert not (space.folder / "pwned").exists()


@pytest.mark.parametrize(
    ("words", "example", "payload", "error"),
    [
        ("", "ls", "-oProxyCommand=x", "refused"),
        ("", "ls", "-4oProxyCommand=x", "refused"),
        ("$PAYLOAD", "ls", "--help", "refused"),
        ("", "-l", "-a", None),
        ("--", "ls", "-x", None),
        ("--name=$PAYLOAD", "ls", "-x", None),
        ("", "3", "-5", None),
    ],
)
def test_a_payload_is_refused_if_it_would_become_an_unintended_option(
    space, words, example, payload, error
):
    space.tasklet(action("show", f"{ARGV} {words}", example))
    assert space.play({"show": payload}, DONE).errors[0] == error


def test_json_sent_as_an_object_reaches_the_command_as_text(space):
    space.tasklet(action("show", "echo", "{}"))
    assert space.play({"show": {"payload": {"a": [1]}}}, DONE).outputs[0] == '{"a": [1]}'


@pytest.mark.parametrize(
    ("tool", "keys", "output", "error"),
    [
        ("sh -c 'echo out; echo err >&2'", {}, "out\n[stderr] err", None),
        ("sh -c 'echo out; echo err >&2'", {"ignore_stderr": True}, "out", None),
        ("sh -c 'echo out; exit 3'", {}, "out\n[exit code 3]", "failed"),
        ("cat", {}, "", None),
        (r"printf '\377\000a'", {}, "\ufffd\ufffda", None),
        ("no-such-program", {}, "can't run no-such-program", "failed"),
    ],
)
def test_the_model_sees_a_commands_output_stderr_and_exit_code(space, tool, keys, output, error):
    space.tasklet(action("a", tool, **keys))
    played = space.play({"a": None}, DONE)
    assert output in played.outputs[0] if error else output == played.outputs[0]
    assert played.errors[0] == error


def test_a_command_runs_in_the_tasklets_folder(space):
    space.tasklet(action("a", "pwd"), file="inner/task.yml")
    assert space.play({"a": None}, DONE, tasklet="inner").outputs[0].endswith("/inner")


def test_complete_task_and_store_to_apply_only_if_the_command_succeeds(space):
    script = "sh -c 'echo $1; echo noise >&2; test $1 = good' sh"
    space.tasklet(action("a", script, "x", complete_task=True, store_to="OUT"))
    run = space.play({"a": "bad"}, {"a": "good"}).run
    assert (run.steps, run.result, run.variables) == (2, "good", {"OUT": "good"})


def test_a_stored_variable_feeds_a_later_command(space):
    space.tasklet(action("keep", payload="x", store_to="KEPT"), action("use", "echo $KEPT"))
    played = space.play({"use": None}, {"keep": "$HOME"}, {"use": None}, DONE)
    assert played.errors[0] == "refused"
    assert played.outputs[2] == "$HOME"


def test_a_timeout_kills_the_whole_process_group(space):
    script = """sh -c 'trap "" TERM; sleep 60 & echo $! > pid; echo began; wait'"""
    space.tasklet(action("a", script, timeout="300ms"), timeout="1h")
    played = space.play({"a": None}, DONE)
    assert played.errors[0] == "timeout"
    assert "began" in played.outputs[0]
    assert until(lambda: is_gone(space.read("pid")))


def test_a_daemon_that_keeps_the_pipes_does_not_hold_up_the_run(space):
    space.tasklet(action("a", "sh -c 'sleep 4 & echo started'"))
    played = space.play({"a": None}, DONE)
    assert played.outputs[0] == "started"
    assert played.of("action_finished")[0].usage.seconds < 3.5


def test_define_stores_the_same_value_that_the_command_got(space):
    space.tasklet(action("note", "echo $LOG", define={"LOG": "$LOG||start $PAYLOAD"}, payload="x"))
    played = space.play({"note": "a"}, DONE)
    assert (played.outputs[0], played.run.variables["LOG"]) == ("start a", "start a")


def test_a_command_that_kills_graph_nerve_at_once_does_not_outlive_it(space):
    space.tasklet(action("a", "sh -c 'echo $$$$ > pid; kill -9 $$PPID; exec sleep 60'"))
    space.spawn("task.yml", "-G", space.script({"a": None})).communicate()
    assert until(lambda: is_gone(space.read("pid")), 5)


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
