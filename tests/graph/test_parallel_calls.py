"""The calls of one reply that may run together."""

import threading

import pytest
from langchain_core.tools import tool

from tests.support import APPEND, DONE, action

MEET = 'touch "at-$0"; until [ $(ls at-* | wc -l) -ge 3 ]; do sleep 0.02; done; sleep 0.$0; echo $0'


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
    space.tasklet(read, action("note", APPEND, "x"), using=["task"])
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


def test_read_only_functions_of_one_reply_run_together(space):
    both = threading.Barrier(2)

    @tool
    def look(place: str) -> str:
        """Looks."""
        both.wait(10)
        return place

    look.metadata = {"read_only": True}
    space.tasklet(using=["task"])
    played = space.play([{"look": "a"}, {"look": "b"}], DONE, tools=[look])
    assert (sorted(played.outputs[:2]), played.errors) == (["a", "b"], [None] * 3)
