"""Sub-agents, judges and workflows."""

import os
from pathlib import Path

import pytest

import graph_nerve
from tests.support import DONE, action, until

NOTE = action("note", "sh -c 'echo $0 >> notes'", "x")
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
    assert (run.status, run.approval.scope) == ("paused", ["child"])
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


@pytest.fixture
def flow(space):
    hang = action("hang", "sh -c 'touch hanging; sleep 60'")
    space.tasklet(action("keep", payload="x", store_to="FOUND", complete_task=True), file="one.yml")
    space.tasklet(NOTE, hang, file="two.yml", prompt="Use $FOUND")
    space.script({"keep": "$TOPIC"}, file="first.yml")
    tasks = {"one": {"generator": "replay://first.yml"}, "two": {"store_to": "LAST"}}
    return space.write(
        "workflow.yml", {"name": "w", "tasks": tasks, "report": "$TOPIC $FOUND $LAST"}
    )


def test_a_workflow_passes_variables_and_reports(space, flow):
    assert "no value for $TOPIC:" in space.cli("-W", flow).err
    printed = space.cli("-W", flow, "-DTOPIC=t", "-G", space.script(DONE), "--json")
    assert (printed.json["result"], printed.json["steps"]) == ("t $TOPIC done", 2)
    assert printed.json["variables"]["FOUND"] == "$TOPIC"
    other = space.script({"task_complete": "forked"}, file="other.yml")
    fork = graph_nerve.fork(printed.json["run_id"], step=1, generator=other)
    assert fork.result == "t $TOPIC forked"
    graph = graph_nerve.compile(flow, generator=other)
    assert [name for name, _ in graph.get_subgraphs()] == ["one", "two"]
    assert graph.invoke({"variables": {"TOPIC": "t"}})["result"] == fork.result


def test_a_failed_stage_fails_the_workflow(space, flow):
    space.script({"task_impossible": "no data"}, file="first.yml")
    printed = space.cli("run", flow, "-DTOPIC=t", "-G", space.script({"note": "ran"}))
    assert (printed.code, printed.out) == (1, "")
    assert "stage one: no data" in printed.err
    assert not (space.folder / "notes").exists()


def test_a_killed_workflow_picks_up_inside_its_stage(space, flow):
    script = space.script({"note": "a"}, {"hang": None}, {"note": "b"}, DONE)
    process = space.spawn(flow, "-DTOPIC=t", "-G", script, "--run-id", "w")
    until((space.folder / "hanging").exists)
    process.kill()
    process.communicate()
    run = graph_nerve.resume("w")
    assert (run.result, run.steps, space.read("notes")) == ("t $TOPIC done", 5, "a\nb\n")


def test_a_stage_at_its_own_limit_resumes_with_a_higher_one(space, flow):
    space.tasklet(NOTE, file="two.yml", limits={"steps": 1})
    run = space.play({"note": "a"}, DONE, tasklet=flow, variables={"TOPIC": "t"}).run
    assert run.reason.startswith("stage two reached")
    assert graph_nerve.resume(run.run_id, max_iterations=9).status == "complete"
