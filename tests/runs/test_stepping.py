"""Stepping through a run, and editing its state."""

import pytest

import graph_nerve
from tests.support import DONE, SAVE, action


def test_a_run_can_be_stepped_edited_and_resumed(space):
    space.tasklet(action("say", "echo $WORD||old"))
    run = space.play(SAVE, {"say": None}, DONE, pause_after=1).run
    assert (run.status, run.steps, run.memory) == ("paused", 1, {"city": "Oslo"})
    changes = {"goal": "Other", "plan": ["a"], "memory": {"city": None, "town": "Lima"}}
    run = graph_nerve.edit(run, variables={"WORD": "new"}, **changes)
    assert (run.status, run.goal, run.memory) == ("paused", "Other", {"town": "Lima"})

    events = []
    assert graph_nerve.resume(run, pause_after=1, on_event=events.append).steps == 2
    assert "Goal:\nOther\n\nPlan:\n1. [ ] a\n\nMemories:\n- town: Lima" in events[1].system
    assert events[-2].content == "new"
    assert graph_nerve.resume(run).status == "complete"
    with pytest.raises(graph_nerve.UsageError, match="fork it"):
        graph_nerve.edit(run, goal="Too late")
    fork = graph_nerve.edit(graph_nerve.fork(run, step=1, pause_after=0), goal="Forked")
    assert graph_nerve.resume(fork).goal == "Forked"


def test_a_run_cannot_be_edited_while_paused_inside_a_sub_agent(space):
    space.tasklet(action("ask", tasklet="child.yml"))
    space.tasklet(file="child.yml")
    run = space.play(SAVE, {"ask": "x"}, SAVE, DONE, DONE, pause_after=3).run
    with pytest.raises(graph_nerve.UsageError, match="between steps"):
        graph_nerve.edit(run, goal="Other")
    assert graph_nerve.resume(run).steps == 5


@pytest.mark.usefixtures("database")
def test_a_run_is_paused_edited_resumed_and_forked(space):
    space.tasklet()
    recall = {"recall_memory": "city"}
    assert space.play(SAVE, recall, DONE, run_id="r", pause_after=1).run.status == "paused"
    graph_nerve.edit("r", memory={"city": "Rome"})
    assert "Rome" in space.cli("resume", "r").err
    fork = space.cli("fork", "r", "--step", 2, "-P", "Hurry.", "--json").json
    assert (fork["status"], fork["steps"], fork["memory"]) == ("complete", 3, {"city": "Rome"})


def test_a_run_is_edited_before_its_first_step(space):
    space.tasklet(action("say", "echo $WORD||old"))
    run, events = space.play({"say": None}, DONE, pause_after=0).run, []
    graph_nerve.edit(run, goal="Other", memory={"town": "Lima"}, variables={"WORD": "new"})
    run = graph_nerve.resume(run, on_event=events.append)
    assert (run.status, run.goal, run.memory) == ("complete", "Other", {"town": "Lima"})
    assert "Other" in events[1].system and "town: Lima" in events[1].system
    assert next(one.content for one in events if one.type == "action_finished") == "new"


def test_a_run_is_edited_while_its_first_call_waits_for_approval(space):
    space.tasklet(action("say", "echo $WORD||old", confirm=True))
    run, events = space.play({"say": None}, DONE).run, []
    graph_nerve.edit(run, goal="Other", variables={"WORD": "new"})
    run = graph_nerve.resume(run, approve=True)  # That was for the old command.
    assert (run.status, run.approvals[0].command) == ("paused", "echo new")
    run = graph_nerve.resume(run, approve=True, on_event=events.append)
    assert (run.status, run.goal) == ("complete", "Other")
    assert next(one.content for one in events if one.type == "action_finished") == "new"
