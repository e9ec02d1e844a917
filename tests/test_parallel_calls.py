"""The calls of one reply that may run together."""

import pytest

import graph_nerve
from tests.support import DONE, action

MEET = 'touch "at-$0"; until [ $(ls at-* | wc -l) -ge 3 ]; do sleep 0.02; done; sleep 0.$0; echo $0'
NOTE = "sh -c 'echo $0 >> notes'"


def meet(**keys):
    """An action that ends only once three calls of it have begun."""
    return action("meet", ["sh", "-c", MEET], "1", timeout=20, **keys)


def results(played):
    return [one["content"] for one in played.requests[-1].messages if one["role"] == "tool"]


@pytest.mark.parametrize("key", ["read_only", "parallel"])
def test_calls_run_together_and_the_model_reads_them_in_order(space, key):
    space.tasklet(meet(**{key: True}), using=["task"])
    played = space.play([{"meet": n} for n in "312"], DONE)
    assert (played.outputs[:3], results(played)) == ([*"123"], [*"312"])


def test_an_effect_waits_for_the_calls_before_it_and_holds_up_those_after(space):
    read = action("read", "sh -c 'sleep 0.1; cat notes'", read_only=True)
    space.tasklet(read, action("note", NOTE, "x"), using=["task"])
    space.write("notes", "old\n")
    reads = [{"read": None}] * 2
    played = space.play([*reads, {"note": "new"}, *reads], DONE)
    assert results(played) == ["old", "old", "(no output)", "old\nnew", "old\nnew"]


def test_a_read_that_sets_a_variable_comes_before_its_reader(space):
    keep = action("keep", "sh -c 'sleep 0.1; echo kept'", read_only=True, store_to="X")
    space.tasklet(keep, action("show", "echo $X", read_only=True), using=["task"])
    assert results(space.play([{"keep": None}, {"show": None}], DONE)) == ["kept", "kept"]


@pytest.mark.parametrize("limit", [1, 2])
def test_max_parallel_bounds_them(space, limit):
    busy = "sh -c 'mkdir busy$0; sleep 0.2; ls -d busy* | wc -l; sleep 0.1; rmdir busy$0'"
    space.tasklet(action("busy", busy, "x", parallel=True), using=["task"], max_parallel=limit)
    assert max(results(space.play([{"busy": n} for n in "1234"], DONE))) == str(limit)


def test_sub_agents_run_together_and_wait_for_their_own_approvals(space):
    space.tasklet(action("ask", tasklet="child.yml", parallel=True), using=["task"])
    note = action("note", "sh -c 'echo $0 >> notes; echo $0' $STDIN", confirm=True)
    space.script({"note": None}, DONE, file="own.yml")
    space.tasklet(note, file="child.yml", generator="replay://own.yml")
    run = space.play([{"ask": name} for name in "abc"], DONE).run
    assert [one.command[-1] for one in run.approvals] == [*"abc"]
    graph_nerve.resume(run, approve=True, call=run.approvals[2].key)
    with pytest.raises(graph_nerve.UsageError, match="not between steps"):
        graph_nerve.edit(run, goal="Another.")
    graph_nerve.resume(run, approve=False)
    run = graph_nerve.resume(run, approve=True)
    assert (run.status, run.steps, space.read("notes")) == ("complete", 8, "c\nb\n")


def test_a_call_that_ends_the_task_does_not_hide_a_failure_beside_it(space):
    space.tasklet(action("exit", "sh -c 'exit $0'", "0", parallel=True), using=["task"])
    run = space.play([{"exit": "1"}, {"exit": "65"}], {"task_impossible": "It failed."}).run
    assert run.status == "impossible"


def test_a_compiled_graph_runs_each_call_once(space):
    space.tasklet(action("note", NOTE, "x", parallel=True), using=["task"])
    graph = graph_nerve.compile("task.yml", generator=space.script([{"note": "a"}] * 3, DONE))
    assert (graph.invoke({})["status"], space.read("notes")) == ("complete", "a\n" * 3)
