"""What completes a task, and what keeps it from completing."""

import json
import sys

import pytest

from tests.support import DONE, MODELS, action, echo

EVALUATOR = """
import json, sys
seen = json.load(sys.stdin)
print(json.dumps(seen), file=open("seen.jsonl", "a"))
last = [m for m in seen["chat"]["history"]["messages"] if m["type"] == "agent"][-1]["data"]
if last["content"] == seen["globals"]["ANSWER"]:
    sys.exit(42)
print("not yet")
"""


def test_task_complete_is_skipped_after_a_failure_in_the_same_reply(space):
    space.tasklet(action("deploy", "false"))
    played = space.play([{"deploy": None}, DONE], {"task_impossible": "it fails"})
    assert played.errors[:2] == ["failed", "skipped"]
    assert played.run.status == "impossible"


def test_complete_on_exit_does_not_complete_the_task_after_a_failure_in_the_same_reply(space):
    space.tasklet(action("deploy", "false"), action("end", "sh -c 'exit 65'", complete_on_exit=65))
    run = space.play([{"deploy": None}, {"end": None}], {"task_impossible": "it fails"}).run
    assert run.status == "impossible"


def test_calls_after_task_complete_are_not_run(space):
    space.tasklet(action("touch", "touch made"))
    assert space.play([DONE, {"touch": None}]).run.status == "complete"
    assert not (space.folder / "made").exists()


def test_complete_on_exit_makes_stdout_the_result(space):
    space.tasklet(action("a", "sh -c 'echo found; echo noise >&2; exit 65'", complete_on_exit=65))
    run = space.play({"a": None}).run
    assert (run.status, run.result) == ("complete", "found")


def test_a_call_that_ends_the_task_does_not_hide_a_failure_beside_it(space):
    ends = action("exit", "sh -c 'exit $0'", "0", parallel=True, complete_on_exit=65)
    space.tasklet(ends, using=["task"])
    run = space.play([{"exit": "1"}, {"exit": "65"}], {"task_impossible": "It failed."}).run
    assert run.status == "impossible"


def test_a_tasklet_with_no_way_to_finish_says_so(space):
    space.tasklet(using=["time"])
    printed = space.cli("task.yml", "-G", space.script({"wait": 0}), "--max-iterations", 1)
    assert "no way to finish" in printed.err


def test_an_evaluator_gives_feedback_and_completes_the_task(space):
    space.write("judge.py", EVALUATOR)
    evaluator = {"command": [sys.executable, "judge.py"]}
    space.tasklet(action("try", payload="x", args={"n": "1"}), using=[], evaluator=evaluator)
    guess = {"try": {"payload": "p", "n": "2"}}
    played = space.play(guess, "wrong", "right", variables={"ANSWER": "right"})
    run = played.run
    assert (run.status, run.result, run.usage.invalid_replies) == ("complete", "right", 0)
    feedback = [message["content"] for message in played.requests[-1].messages[2::2]]
    assert feedback == ["p\n\nnot yet", "not yet"]
    call = {"tool_name": "try", "argument": "p", "named_arguments": {"n": "2"}}
    chat = json.loads(space.read("seen.jsonl").splitlines()[0])["chat"]
    assert chat["prompt"] == "Do it."
    assert chat["history"]["messages"] == [
        {"type": "agent", "data": {"content": "", "tool_call": call}},
        {"type": "feedback", "data": {"tool_call": call, "result": {"Text": "p"}}},
    ]


@pytest.mark.parametrize("vendor", ["openai", "azure", "anthropic", "groq", "ollama", "http"])
def test_ends_on_text_makes_a_plain_reply_the_result_but_never_an_empty_one(space, vendors, vendor):
    space.tasklet(action("echo", payload="text"), using=[], ends_on="text")
    vendors.script(echo("hi"), "", "It said hi.")
    run = space.play(generator=vendors.generator(vendor, MODELS.get(vendor, "m"))).run
    assert (run.status, run.result, run.usage.invalid_replies) == ("complete", "It said hi.", 1)
    assert len(vendors.requests) == 3


@pytest.mark.parametrize("call_format", ["native", "json", "xml"])
def test_ends_on_text_takes_no_extra_request_in_any_format(space, server, call_format):
    space.tasklet(action("echo", payload="text"), using=["task"], ends_on="text")
    server.script({"echo": "hi"}, "I failed.")
    run = space.play(generator=server.generator(), call_format=call_format).run
    assert (run.status, run.result, len(server.requests)) == ("complete", "I failed.", 2)


def test_ends_on_text_still_lets_the_model_give_up(space):
    space.tasklet(using=["task"], ends_on="text")
    assert space.play({"task_impossible": "No data."}).run.status == "impossible"


def test_a_lean_request_has_only_what_the_author_wrote_until_an_output_is_cut(space, server):
    space.tasklet(action("count", "seq 100000"), using=[], ends_on="text")
    server.script({"count": {}}, "Many.")
    space.play(generator=server.generator())
    assert server.requests[0].text == "You help.\nDo it."
    assert [one.offered for one in server.requests] == [["count"], ["read_output", "count"]]


@pytest.mark.parametrize("ends_on", ["call", "text"])
def test_the_prompt_says_how_to_end(space, ends_on):
    space.tasklet(using=["task"], ends_on=ends_on)
    [request] = space.play(DONE).requests
    assert ("task_complete" in request.system) == (ends_on == "call")
    assert "task_impossible" in request.system
