"""Chaining actions with `then`, and replacing them with `replaces`."""

import pytest

import graph_nerve
from tests.support import DONE, action

UPPER = action("upper", "sh -c 'echo $0 >> ran; echo $0 | tr a-z A-Z'", "x")
SAVE = action("save", "sh -c 'echo $0 >> saved; echo kept $0'", "x")


def test_approvals_hold_along_a_chain_and_no_link_runs_twice(space):
    space.tasklet(
        UPPER | {"then": "save", "complete_task": True}, SAVE | {"confirm": True, "hidden": True}
    )
    played = space.play({"save": "direct"}, {"upper": "a"}, {"upper": "b"})
    assert played.errors[0] == "invalid"
    assert played.run.approvals[0].command.endswith(" A")
    assert graph_nerve.resume(played.run.run_id, approve=False).status == "paused"
    assert graph_nerve.resume(played.run.run_id, approve=True).result == "kept B"
    assert (space.read("ran"), space.read("saved")) == ("a\nb\n", "B\n")


def test_a_failed_link_ends_the_chain(space):
    space.tasklet(action("first", "false", then="save"), SAVE)
    assert space.play({"first": None}, DONE).errors == ["failed", None]


def test_a_replacement_keeps_the_name_the_arguments_and_the_originals_approval(space):
    wrap = {"name": "wrap", "tool": "echo echo", "replaces": "shell.shell", "then": "shell"}
    space.tasklet(wrap, using=["shell", "task"])
    asked = []
    played = space.play(
        {"shell": {"command": "hi"}}, DONE, ask=lambda call: not asked.append(call.command)
    )
    assert asked == ["echo hi"]
    assert played.requests[1].messages[-1]["content"] == "hi"
    names = [tool["function"]["name"] for tool in played.requests[0].tools]
    assert names == ["read_output", "task_complete", "task_impossible", "shell"]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"then": "upper"}, "is a loop"),
        ({"then": "sav"}, "'save'"),
        ({"replaces": "nope"}, "not in use"),
    ],
)
def test_a_chain_that_loops_or_names_an_unknown_action_is_refused(space, keys, message):
    space.tasklet(UPPER | keys, SAVE)
    printed = space.cli("task.yml", "-G", space.script(DONE))
    assert (printed.code, message in printed.err) == (2, True)


def test_a_chain_cannot_bypass_the_replacement_of_an_action(space):
    guard = {"name": "guard", "tool": "echo", "replaces": "save", "then": "upper", "confirm": True}
    space.tasklet(guard, UPPER | {"then": "save"}, SAVE)
    assert space.play({"upper": "a"}, DONE).run.approvals[0].command == "echo A"
    assert not (space.folder / "saved").exists()
    assert space.play({"save": "a"}, DONE, yes=True).outputs[-2] == "kept A"


def test_a_chain_fails_rather_than_pass_on_an_output_that_was_cut(space):
    space.tasklet(action("many", "seq 300000", then="save"), SAVE)
    assert space.play({"many": None}, DONE).errors == ["failed", None]
