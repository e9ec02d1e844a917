"""A task is not complete over the evaluator's head, or by a text that follows a failed call."""

import pytest

import graph_nerve
from tests.support import DONE, action

GIVE_UP = {"task_impossible": "No route."}
NEEDS_FILE = {"command": ["sh", "-c", "test -e fixed && exit 42; echo 2 tests fail"]}
FIX, CONNECT = action("fix", "touch fixed"), action("connect", "test -e fixed")
COUNT = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}


@pytest.mark.parametrize("claim", [DONE, "All done.", {"finish": None}])
def test_the_evaluator_overrules_any_completion_and_a_resume_keeps_that(space, claim):
    finish = action("finish", "echo finished", complete_task=True)
    space.tasklet(FIX, finish, using=["task"], ends_on="text", evaluator=NEEDS_FILE)
    paused = space.play(claim, {"fix": None}, pause_after=1).run
    assert paused.status == "paused"
    events = []
    run = graph_nerve.resume(paused, on_event=events.append)
    assert (run.status, run.steps) == ("complete", 2)
    [asked] = [event for event in events if event.type == "model_asked"]
    told = asked.added[-1]["content"]
    assert "not accepted it.\n2 tests fail" in told and "The task is complete" not in told


@pytest.mark.parametrize("command", ["true", "false", "sleep 5"])
def test_an_evaluator_that_is_silent_broken_or_late_completes_nothing(space, command):
    space.tasklet(using=["task"], evaluator={"command": command}, timeout=0.2)
    assert space.play(DONE, GIVE_UP).run.status == "impossible"


def test_an_accepted_completion_keeps_its_result(space):
    space.tasklet(using=["task"], evaluator={"command": "sh -c 'echo ok; exit 42'"})
    assert space.play(DONE).run.result == "done"


@pytest.mark.parametrize("using", [[], ["task"]])
@pytest.mark.parametrize(
    ("answer", "status", "result"),
    [
        (GIVE_UP, "impossible", "No route."),
        ({"task_complete": {}}, "complete", "The host is down."),
        ("It is down.", "complete", "It is down."),
    ],
)
def test_text_after_a_failed_call_gets_one_question(space, server, using, answer, status, result):
    """https://github.com/crewAIInc/crewAI/pull/6712: a narrated failure counted as a success."""
    space.tasklet(CONNECT, using=using, ends_on="text")
    server.script({"connect": {}}, "The host is down.", answer)
    run = space.play(generator=server.generator()).run
    assert (run.status, run.result, len(server.requests)) == (status, result, 3)
    assert "A call of connect failed" in server.requests[2].last
    assert {"task_complete", "task_impossible"} <= set(server.requests[2].offered)
    assert ("task_impossible" in server.requests[1].offered) == bool(using)


def test_a_call_that_was_tried_again_with_success_brings_no_question(space):
    """https://github.com/Agenta-AI/agenta/issues/4976: one failed call failed a good run."""
    space.tasklet(CONNECT, FIX, using=[], ends_on="text")
    run = space.play({"connect": None}, {"fix": None}, {"connect": None}, "It is up.").run
    assert (run.status, run.steps) == ("complete", 4)


def test_another_action_does_not_hide_the_failure_and_the_question_outlasts_a_pause(space):
    space.tasklet(CONNECT, FIX, using=[], ends_on="text")
    paused = space.play({"connect": None}, {"fix": None}, "Sorry.", GIVE_UP, pause_after=3).run
    assert (paused.status, graph_nerve.resume(paused).status) == ("paused", "impossible")


def test_a_typed_answer_after_a_failed_call_gets_the_question_too(space):
    space.tasklet(CONNECT, using=[], ends_on="text", output=COUNT)
    assert space.play({"connect": None}, '{"n": 0}', GIVE_UP).run.status == "impossible"
    done = {"task_complete": {"result": {"n": 0}}}
    assert space.play({"connect": None}, '{"n": 0}', done).run.result == {"n": 0}


@pytest.mark.parametrize("keys", [{}, {"evaluator": NEEDS_FILE}])
def test_in_a_chat_text_always_hands_the_turn_back(space, keys):
    space.tasklet(CONNECT, using=[], ends_on="text", **keys)
    graph = graph_nerve.compile("task.yml", generator=space.script({"connect": None}, "Which?"))
    assert graph.invoke({"messages": [("user", "Connect.")]})["result"] == "Which?"


@pytest.mark.parametrize(
    "text", ["task_impossible: no data", '{"action": "task_impossible", ', "`task_impossible`()"]
)
def test_a_garbled_ending_marked_as_text_in_the_json_format_is_not_the_result(space, server, text):
    space.tasklet(using=["task"], ends_on="text")
    server.script(text, GIVE_UP)
    run = space.play(generator=server.generator(), call_format="json").run
    assert (run.status, run.usage.invalid_replies) == ("impossible", 1)
