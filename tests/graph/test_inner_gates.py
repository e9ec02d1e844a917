"""A gate binds wherever its tasklet runs: as a stage, as a sub-agent or as a compiled graph."""

import pytest
from langgraph.checkpoint.memory import InMemorySaver

import graph_nerve
from tests.support import action, note, notes, report, write

GATE = "result == 'a bug'"
FAILED = {"fail_if": GATE, "passed": False, "error": None}


def review(space, *results):
    replies = [{"task_complete": result} for result in results]
    return write(space, "review", replies=replies, fail_if=GATE)


def flow(space, keys=(), **more):
    tasks = {"review": dict(keys), "deploy": note("deployed")} | more
    return space.write("flow.yml", {"tasks": tasks})


@pytest.mark.parametrize("keys", [{}, {"for_each": [1, 2]}, {"until": "true", "max_rounds": 2}])
@pytest.mark.parametrize(("result", "code"), [("a bug", 5), ("fine", 0)])
def test_a_failed_gate_fails_its_stage_and_later_ones_do_not_run(space, keys, result, code):
    review(space, result, result)
    printed = space.cli("run", flow(space, keys), "--run-id", "r", "--json")
    assert (printed.code, notes(space)) == (code, [] if code else ["deployed"])
    if code:
        assert (printed.json["status"], printed.json["gate"]) == ("impossible", FAILED)
        assert "stage review" in printed.json["reason"] and "a bug" in printed.json["reason"]
        assert space.cli("resume", "r", "--fail-if", "false").code == 5
        assert "the gate failed" in report(space, "r") and not notes(space)


@pytest.mark.parametrize("keys", [{}, {"for_each": [1]}])
def test_a_failed_gate_holds_across_a_resume(space, keys):
    review(space, "a bug")
    beside = note("other", needs=[], confirm=True)
    assert space.cli("run", flow(space, keys, beside=beside), "--run-id", "r").code == 4
    assert (space.cli("resume", "r", "--approve").code, notes(space)) == (5, ["other"])


def test_the_gate_of_a_sub_agent_fails_its_call(space):
    """https://github.com/QwenLM/qwen-code/issues/9509: a sub-agent's failure read as a success."""
    space.tasklet(action("check", payload="x", tasklet=review(space, "a bug"), complete_task=True))
    played = space.play({"check": "this"}, {"task_impossible": "It has a bug."})
    assert played.run.status == "impossible"
    told = played.requests[-1].messages[-1]["content"]
    assert told.startswith("Error: review: the gate failed") and "was: a bug" in told


def test_a_compiled_graph_gives_the_gate_of_each_turn(space, server):
    server.script("a bug", {"task_impossible": {"reason": "No."}})
    file = space.tasklet(using=["task"], fail_if=GATE)
    graph = graph_nerve.compile(file, generator=server.generator(), checkpointer=InMemorySaver())
    thread = {"configurable": {"thread_id": "1"}}
    assert graph.invoke({"messages": [("user", "Look.")]}, thread)["gate"] == FAILED
    assert graph.invoke({"messages": [("user", "Again.")]}, thread)["gate"] is None


def test_a_compiled_workflow_gives_the_gate_of_a_stage_or_its_own(space):
    review(space, "a bug")
    assert graph_nerve.compile(flow(space)).invoke({})["gate"] == FAILED and not notes(space)
    space.write("own.yml", {"tasks": {"say": note("a-bug")}, "fail_if": "'bug' in result"})
    graph = graph_nerve.compile("own.yml", generator=space.script("unused"))
    assert graph.invoke({})["gate"]["passed"] is False


def test_a_gate_with_a_misspelt_key_is_refused(space):
    output = {"type": "object", "properties": {"blocked": {"type": "boolean"}}}
    space.tasklet(output=output, fail_if="result.blokced is true")
    printed = space.cli("run", "task.yml", "-G", space.script("unused"))
    assert printed.code == 2 and "did you mean 'blocked'" in printed.err
    space.tasklet(output=output)
    flags = "-G", space.script("unused"), "--fail-if", "result.blokced is true"
    assert space.cli("run", "task.yml", *flags).code == 2
