"""A case's `replay`, and the expectations `that` and `judge`."""

import json
from xml.etree import ElementTree

import pytest

from tests.support import DONE, action, listed
from tests.support.server import Loose, error

OUTPUT = {"type": "object", "properties": {"n": {"type": "integer"}, "ok": {"type": "boolean"}}}
TYPED = [{"task_complete": {"result": {"n": 3, "ok": False}}}]
KIND = {"judge": "It is kind."}


def suite(space, *cases, file="suite.yml"):
    space.write(file, {"tasklet": "task.yml", "cases": list(cases)})
    return "eval", file


def verdict(word):
    return json.dumps({"reason": "I read it.", "verdict": word})


@pytest.fixture(autouse=True)
def tasklet(space, monkeypatch):
    """Writes a tasklet, and fails a test that would load the embedded model."""
    monkeypatch.setattr("graph_nerve.models.connect._local", lambda *_: pytest.fail("a download"))
    space.tasklet()


@pytest.mark.parametrize(
    ("that", "problem"),
    [
        (["result.n == 3", "not result.ok"], None),
        (["result.n == 3", "result.ok"], "it is false that result.ok"),
        ("result.missing != 1", "can't tell whether result.missing != 1"),
        ("result.okay", "there is no key 'okay': did you mean 'ok'?"),
        ("(result.n | string).team", "a text has no key 'team'"),
        ("result.items", "can't tell whether"),
    ],
)
def test_expressions_read_a_typed_result(space, that, problem):
    space.tasklet(output=OUTPUT)
    words = suite(space, {"replay": TYPED, "expect": {"that": that}})
    [trial] = space.cli(*words, "--json").json["trials"]
    assert [problem in one for one in trial["problems"]] == [True] * bool(problem)


def test_a_script_is_a_file_beside_the_suite_a_recording_or_a_list_in_json(space):
    space.tasklet(output=OUTPUT)
    script = space.script(*TYPED, file="evals/script.yml")
    space.cli("task.yml", "-G", script, "--record-to", "evals/run.jsonl")
    rows = [{"replay": one, "that": "result.n == 3"} for one in ("script.yml", "run.jsonl", TYPED)]
    space.write("evals/cases.jsonl", "\n".join(map(json.dumps, rows)))
    words = "evals/cases.jsonl", "-T", "task.yml", "--concurrency", 3, "--repeats", 2, "--json"
    [score] = space.cli("eval", *words).json["scores"]
    assert (score["generator"], score["passed"], score["usage"]["cost"]) == ("replay://case", 6, 0)


def test_a_script_stands_in_for_the_models_that_a_tasklet_names(space, server):
    space.tasklet(file="child.yml", generator=server.generator(), prompt="Do $STDIN")
    ask = action("ask", payload="x", tasklet="child.yml")
    space.tasklet(ask, generator="local://default")
    replies = [{"ask": "this"}, {"task_complete": "inner"}, {"task_complete": "outer"}]
    words = suite(space, {"replay": replies, "expect": {"contains": "outer", "actions": "ask"}})
    assert (space.cli(*words, "--min-pass", 1).code, server.requests) == (0, [])


def test_a_generator_flag_sets_the_scripts_aside_and_says_so(space):
    words = suite(space, {"replay": [DONE], "expect": {"contains": "live"}})
    printed = space.cli(*words, "-G", space.script({"task_complete": "live"}), "--min-pass", 1)
    assert (printed.code, "replay scripts are not played" in printed.err) == (0, True)


def test_a_finished_trial_is_reused_only_while_its_script_is_the_same(space):
    space.script(DONE)
    short = {"name": "short", "replay": ["Hm."]}
    words = suite(space, {"replay": "script.yml", "expect": {"contains": "done"}}, short)
    printed = space.cli(*words)
    assert (printed.code, "the replay of short has no reply 2" in printed.out) == (3, True)
    assert "pass (earlier)" in space.cli(*words).err
    space.script({"task_complete": "changed"})
    assert "FAIL case 1" in space.cli(*words).out


@pytest.mark.parametrize(
    ("case", "message"),
    [
        ({}, "case 2 has no 'replay'"),
        ({"replay": "absent.yml"}, "absent.yml: can't be read"),
        ({"replay": DONE}, "suite.yml:6: 'replay': give a file's name"),
        ({"replay": [{"a": 1, "b": 2}]}, "suite.yml:6: this is not a reply"),
        ({"expect": {"that": "n > 1"}}, "write result.n"),
        ({"expect": {"that": "result.n = 1"}}, "suite.yml:6: an entry of 'that': it is not an"),
        ({"expect": {"judge": " "}}, "it is empty"),
        ({"expect": KIND}, "pass one with -J"),
    ],
)
def test_a_wrong_case_runs_nothing(space, case, message):
    printed = space.cli(*suite(space, {"replay": [DONE]}, case))
    assert (printed.code, message in printed.err, listed(space)) == (2, True, {}), printed.err


def test_a_judge_is_labelled_in_every_output_and_its_cost_is_counted(space, server):
    cases = [{"replay": [DONE], "expect": KIND | more} for more in ({}, {}, {"contains": "no"})]
    judge = server.generator("openai", "gpt-4o")
    words = *suite(space, *cases), "-J", judge, "--fail-if", "result == 'x'"
    server.script(*[Loose(verdict("pass")), Loose(verdict("fail"))] * 2)
    results = space.cli(*words, "--json", "--junit", "out.xml").json
    trials, [score] = results["trials"], results["scores"]
    assert [one["judge"] and one["judge"]["passed"] for one in trials] == [True, False, None]
    assert (score["passed"], score["judge"]["generator"], score["judge"]["trials"]) == (1, judge, 2)
    assert results["usage"]["cost"] == score["judge"]["usage"]["cost"] > 0
    asked = {"task": "Do it.", "result": "done", "criterion": "It is kind."}
    assert json.loads(server.requests[0].last) == asked
    assert space.cli("show", trials[0]["judge"]["run_id"], "--json").json["gate"] is None
    assert f"model judge {judge} passed" in ElementTree.parse("out.xml").findtext(".//system-out")
    printed = space.cli(*words)
    assert "pass case 1 on replay://case (model-judged)" in printed.err
    assert f"A model, {judge}, judged 2" in printed.out
    assert "model-judged" in printed.out.splitlines()[-1]


@pytest.mark.parametrize(
    "reply",
    [
        '{"reason": "It is rude.", "score": 0}',  # promptfoo 10611: no verdict was a pass.
        "It would pass if it were kind, but it is not.",  # opencompass 2598: a word was a grade.
        '{"reason": "x", "verdict": true}',
        "",
    ],
)
def test_an_unreadable_verdict_is_no_pass_and_is_tried_again(space, reply):
    words = *suite(space, {"replay": [DONE], "expect": KIND}), "-J", space.script(*[reply] * 3)
    printed = space.cli(*words, "--json")
    [trial] = printed.json["trials"]
    assert (printed.code, trial["passed"], trial["judge"]["passed"]) == (3, False, None)
    assert "gave no verdict" in trial["problems"][0]
    assert trial["judge"]["usage"]["input_tokens"] > 0
    space.script(verdict("pass"))
    assert space.cli(*words, "--min-pass", 1).code == 0


def test_a_judge_that_is_down_is_no_pass(space, server):
    server.script(error(500, "down"))
    words = suite(space, {"replay": [DONE], "expect": KIND})
    printed = space.cli(*words, "-J", server.generator(), "--retries", 0)
    assert (printed.code, "gave no verdict" in printed.out, "0/1" in printed.out) == (3, True, True)


def test_a_judge_that_cannot_be_set_up_stops_the_evaluation_before_any_trial(space):
    printed = space.cli(*suite(space, {"replay": [DONE], "expect": KIND}), "-J", "replay://no.yml")
    assert (printed.code, listed(space)) == (2, {})


def test_a_key_that_the_output_lacks_is_warned_of_once_before_any_trial(space):
    space.tasklet(output=OUTPUT)
    case = {"replay": TYPED, "expect": {"that": "result.okay or result.n"}}
    said = space.cli(*suite(space, case, case)).err
    warning = "'that' reads result.okay, but 'output' has no such key: did you mean 'ok'?"
    assert said.count(warning) == 1 and said.index(warning) < said.index("[1/2]")
