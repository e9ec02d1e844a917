"""`start_with`: an action whose output is part of the task."""

import pytest

import graph_nerve
from tests.support import DONE, ECHO, action, report

COUNT = "sh -c 'echo x >> runs; seq 3000; echo noise >&2'"


def write(space, tool=COUNT, file="task.yml", **keys):
    first = action("gather", tool, hidden=True, **keys)
    space.tasklet(first, action("echo", payload="x"), file=file, start_with="gather")


def test_it_runs_once_and_a_resumed_or_forked_run_has_its_whole_output(space):
    write(space)
    played = space.play(ECHO, DONE, pause_after=1, context_window=32_000)
    task = played.requests[0].messages[0]["content"]
    numbers = "\n".join(map(str, range(1, 3001)))
    assert task.startswith(f"<gather>\n{numbers}\n</gather>\n\n") and task.endswith("Do it.")
    assert graph_nerve.resume(played.run).status == "complete"
    assert graph_nerve.fork(played.run, step=0).status == "complete"
    assert space.read("runs") == "x\n"
    assert "gather" in space.cli("show", played.run.run_id).out
    report(space, played.run.run_id)
    assert "2999" in space.read("run.html")


@pytest.mark.parametrize(
    ("tool", "flags", "said"),
    [
        ("sh -c 'echo no disk >&2; exit 3'", [], "no disk"),
        ("true", [], "no output"),
        ("seq 3000000", [], "over 20 MB"),
        (COUNT, ["--read-only"], "read-only"),
    ],
)
def test_its_failure_is_exit_2_and_leaves_no_run(space, server, tool, flags, said):
    write(space, tool)
    printed = space.cli("run", "task.yml", "-G", server.generator(), "--run-id", "r", *flags)
    assert printed.code == 2 and said in printed.err
    assert not server.requests and not (space.folder / "runs").exists()
    assert space.cli("show", "r").code == 2


def test_it_waits_for_its_approval(space):
    write(space, "echo facts", confirm=True)
    paused = space.play(DONE).run
    assert paused.approvals[0].command == "echo facts"
    assert graph_nerve.resume(paused, approve=True).status == "complete"


def test_in_a_sub_agent_its_failure_fails_the_call(space):
    write(space, "false", file="child.yml")
    space.tasklet(action("delegate", tasklet="child.yml"))
    played = space.play({"delegate": "Go."}, DONE)
    assert "child ended as 'impossible'" in played.outputs[1] and played.run.status == "complete"


def test_a_compiled_graph_runs_it_for_each_task(space):
    write(space, "sh -c 'echo x >> runs; echo facts'")
    graph = graph_nerve.compile("task.yml", generator=space.script(DONE, DONE))
    assert [graph.invoke({})["status"] for _ in range(2)] == ["complete"] * 2
    assert space.read("runs") == "x\nx\n"


@pytest.mark.parametrize("keys", [{"payload": "x"}, {"then": "echo"}, {"store_to": "X"}, {}])
def test_check_names_a_wrong_one_and_runs_nothing(space, keys):
    write(space, **keys)
    assert (space.cli("check", "task.yml").code == 0) == (not keys)
    assert not (space.folder / "runs").exists()
