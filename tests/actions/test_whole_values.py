"""An output that becomes a result or a variable is whole, or its call fails."""

import pytest

from tests.support import DONE, action


@pytest.mark.parametrize(
    "keys", [{"complete_task": True}, {"store_to": "KEPT"}, {"complete_on_exit": 7}]
)
def test_an_output_that_was_cut_becomes_no_result_and_no_variable(space, keys):
    code = keys.get("complete_on_exit", 0)
    space.tasklet(action("count", f"sh -c 'seq 300000; exit {code}'", **keys))
    played = space.play({"count": None}, DONE)
    assert played.errors[0] == "failed" and "over 1 MB" in played.outputs[0]
    assert played.run.result == "done" and "KEPT" not in played.run.variables


def test_a_long_result_is_whole(space):
    space.tasklet(action("count", "seq 100000", complete_task=True))
    assert len(str(space.play({"count": None}).run.result).split()) == 100_000


@pytest.mark.parametrize("keys", [{"complete_task": True}, {"store_to": "KEPT"}])
def test_a_search_that_is_handed_on_is_not_cut_to_the_window(space, keys):
    space.write("notes.txt", "\n".join(f"match {number}" for number in range(900)))
    find = {"name": "find", "description": "Finds.", "alias": "filesystem.search_files", **keys}
    space.tasklet(find)
    run = space.play({"find": {"pattern": "match"}}, DONE, context_window=8192).run
    assert "match 899" in run.variables.get("KEPT", run.result)


def test_an_output_that_an_evaluator_accepts_is_the_result_whole(space):
    space.tasklet(action("count", "seq 100000"), evaluator={"command": ["sh", "-c", "exit 42"]})
    assert len(space.play({"count": None}).run.result.split()) == 100_000
