"""Forking a run."""

import pytest

import graph_nerve
from tests.support import (
    BOTH,
    DONE,
    END,
    NOTE,
    data,
    note,
    note_calls,
    notes,
    play_stages,
    sql,
)


def test_fork_leaves_the_original_as_it_was(space):
    space.tasklet(NOTE)
    save = {"save_memory": {"key": "k", "text": "early"}}
    original = space.play(*note_calls("a"), save, {"update_goal": "Late"}, DONE).run
    before = space.cli("show", original.run_id).out
    other = space.script(*note_calls("forked"), {"task_complete": "other"}, file="other.yml")
    flags = "--step", 2, "-G", other, "-P", "Be $BRIEF", "--save-to", "state.txt", "--json"
    fork = space.cli("fork", original.run_id, *flags).json
    assert (fork["result"], fork["steps"], fork["memory"]) == ("other", 4, {"k": "early"})
    assert fork["goal"] == "Be $BRIEF"
    assert "Be $BRIEF" in space.read("state.txt").partition("last request")[2]
    assert space.read("notes") == "a\nforked\n"
    assert space.cli("show", original.run_id).out == before
    assert "from 0 to 4" in space.cli("fork", original.run_id, "--step", 9).err
    assert graph_nerve.fork(fork["run_id"], step=3).result == "other"
    assert graph_nerve.fork(fork["run_id"], step=1, generator=other).steps == 3
    assert graph_nerve.fork(original.run_id, step=0).goal == "Late"


def test_a_fork_does_not_inherit_approvals(space):
    space.tasklet(NOTE | {"confirm": True})
    original = space.play(*note_calls("a", "b"), DONE, yes=True).run
    assert graph_nerve.fork(original.run_id, step=1).status == "paused"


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
    assert sql("SELECT count(*) FROM events") == [(0,)]


def test_a_fork_replaces_a_later_message_or_keeps_an_earlier_one(space, server):
    space.tasklet(using=["task"])
    server.script(*[END] * 5)
    run = graph_nerve.resume(space.play(generator=server.generator()).run, prompt="Second.")
    for step, users in ((0, []), (1, []), (2, ["Second."])):
        fork = graph_nerve.fork(run, step=step, prompt="Other.")
        said = [one["content"] for one in server.requests[-1].messages if one["role"] == "user"]
        assert (fork.status, said) == ("complete", ["Do it.", *users, "Other."])


@pytest.mark.usefixtures("worker")
def test_a_fork_follows_the_last_round_and_refuses_branches(space):
    tasks = {"loop": note("loop", until="round == 2", max_rounds=2), "last": note("last")}
    assert graph_nerve.fork(play_stages(space, tasks).run, step=1).result == "last"
    assert notes(space) == ["loop", "loop", "last", "last"]
    with pytest.raises(graph_nerve.UsageError, match="side by side"):
        graph_nerve.fork(play_stages(space, {"a": data(1), "b": data(2, needs=[])}).run, step=1)
