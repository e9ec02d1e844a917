"""Sub-agents and judges."""

import os
from pathlib import Path

import graph_nerve
from tests.support import DONE, NOTE, action

ASK = {"ask": "the question"}


def family(space, *child_actions, **child_keys):
    space.tasklet(action("ask", tasklet="child.yml"))
    space.tasklet(*child_actions, file="child.yml", **{"prompt": "Answer $STDIN"} | child_keys)


def test_a_sub_agent_has_its_own_state_and_its_progress_is_indented(space):
    family(space)
    save = {"save_memory": {"key": "k", "text": "child's"}}
    script = space.script(ASK, save, {"task_complete": "the answer"}, DONE)
    printed = space.cli("task.yml", "-G", script, "--json")
    assert (printed.json["steps"], printed.json["memory"]) == (4, {})
    assert "  │ goal: Answer the question" in printed.err
    assert "\n    the answer" in printed.err


def test_a_sub_agent_that_fails_is_a_failed_call_for_its_caller(space):
    family(space, NOTE, limits={"steps": 1})
    for reply in ({"task_impossible": "no"}, {"note": "a"}):
        played = space.play(ASK, reply, DONE)
        assert (played.errors[-2], played.run.status) == ("failed", "complete")


def test_a_sub_agent_gets_the_variables_that_its_action_defines(space):
    ask = action("ask", tasklet="child.yml", define={"WORD": "$PAYLOAD $TOKEN"})
    space.tasklet(ask, secrets=["TOKEN"])
    space.tasklet(action("note", "sh -c 'echo $$0 > notes' $WORD"), file="child.yml")
    space.play(ASK, {"note": None}, DONE, DONE, variables={"TOKEN": "hunter2"})
    assert space.read("notes") == "the question hunter2\n"
    assert not any(
        b"hunter2" in file.read_bytes()
        for file in Path(os.environ["GRAPH_NERVE_HOME"]).glob("runs.db*")
    )


def test_a_judge_runs_on_its_own_model(space):
    space.tasklet(action("ask", judge="child.yml"))
    space.tasklet(file="child.yml", prompt=None)
    judge = space.script({"task_complete": "guilty"}, file="judge.yml")
    printed = space.cli("task.yml", "-G", space.script(ASK, DONE), "-J", judge)
    assert "goal: the question" in printed.err
    assert (printed.code, "guilty" in printed.err) == (0, True)


def test_a_sub_agent_obeys_approvals_and_limits_and_resumes_where_it_stopped(space):
    family(space, NOTE | {"confirm": True})
    notes = [{"note": text} for text in "abc"]
    run = space.play(ASK, *notes, DONE, DONE, max_iterations=3).run
    assert (run.status, run.approvals[0].scope) == ("paused", ["child"])
    assert graph_nerve.resume(run.run_id, approve=True).status == "paused"
    assert graph_nerve.resume(run.run_id).status == "paused"
    assert graph_nerve.resume(run.run_id, approve=False).status == "limit"
    run = graph_nerve.resume(run.run_id, max_iterations=9, yes=True)
    assert (run.status, run.steps, space.read("notes")) == ("complete", 6, "a\nc\n")


def test_loops_and_deep_nesting_are_refused(space):
    space.tasklet(action("again", tasklet="task.yml"))
    assert "call itself" in space.cli("task.yml").err
    for n in range(7):
        space.tasklet(action("down", tasklet=f"{n + 1}.yml"), file=f"{n}.yml")
    assert "nest 5 deep" in space.cli("0.yml").err
