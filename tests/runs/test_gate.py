"""The gate: `fail_if` and `--fail-if`."""

import json
import re

import pytest

import graph_nerve
from tests.support import action, data, report
from tests.support.served import Served

SEVERE = "'high' in result.findings | map(attribute='severity')"
OUTPUT = {"type": "object", "properties": {"findings": {"type": "array"}}}


def found(*severities):
    return {"findings": [{"severity": one} for one in severities]}


def end(result):
    return {"task_complete": {"result": result}}


def run(space, result, *flags):
    return space.cli("run", "task.yml", "-G", space.script(end(result)), "--run-id", "r", *flags)


@pytest.fixture(autouse=True)
def tasklet(space):
    space.tasklet(using=["task"], output=OUTPUT, fail_if=SEVERE)


@pytest.mark.parametrize("flags", [[], ["--json"], ["--record-to", "events.jsonl"]])
@pytest.mark.parametrize(("severities", "code"), [((), 0), (("low",), 0), (("low", "high"), 5)])
def test_the_result_is_printed_and_the_code_is_the_same_in_any_form(space, flags, severities, code):
    # duriantaco/skylos#273: with --json, a gate that had failed exited with 0.
    printed = run(space, found(*severities), *flags)
    assert printed.code == code and f"the gate {'failed' if code else 'passed'}" in printed.err
    assert printed.json.get("result", printed.json) == found(*severities)


def test_every_view_of_the_run_tells_of_the_gate(space):
    shown = run(space, found("high"), "--json").json
    gate = {"fail_if": SEVERE, "passed": False, "error": None}
    assert (shown["status"], shown["reason"], shown["gate"]) == ("complete", None, gate)
    assert space.cli("show", "r", "--json").json == shown == space.cli("runs", "--json").json[0]
    assert "[gate failed]" in space.cli("runs").out and space.cli("show", "r").code == 0
    views = space.cli("show", "r").out, report(space, "r"), graph_nerve.resume("r")._repr_html_()
    assert all("the gate failed, as this is true" in view for view in views)


@pytest.mark.parametrize(
    ("source", "result"),
    [
        (SEVERE, {}),
        (SEVERE, {"findings": [{"level": "high"}]}),
        (SEVERE, "All is well."),
        ("result.count == 3", "A text has a method of that name."),
        ("result['items'] == []", {}),
        ("not result.values", {}),
        ("result.score < 5", {"score": "3"}),
        ("1 / result.score < 0", {"score": 0}),
    ],
)
def test_an_expression_that_cannot_be_evaluated_fails_the_gate(space, source, result):
    stage = {"tool": ["echo", result]} if isinstance(result, str) else data(result)
    space.write("task.yml", {"tasks": {"give": stage}, "fail_if": source})
    printed = run(space, None, "--json")
    assert (printed.code, printed.json["result"]) == (5, result)
    assert printed.json["gate"]["error"] and "can't be evaluated" in printed.err


@pytest.mark.parametrize(
    ("source", "cure"),
    [
        ("", "not an expression"),
        ("result.findings >", "not an expression"),
        ("{{ result }}", "no braces"),
        ("findings | length", "write result.findings"),
        ("result == high", "'high' in quotes"),
        ("result | lenght", "lenght"),
    ],
)
def test_a_malformed_gate_is_refused_before_anything_runs(space, source, cure):
    flagged = run(space, found(), "--fail-if", source)
    assert (flagged.code, flagged.out) == (2, "") and cure in flagged.err
    space.tasklet(fail_if=source)
    assert re.search(f"task.yml:3: 'fail_if'.*{cure}", space.cli("check", "task.yml").out)
    assert run(space, "x").code == 2 and space.cli("runs", "--json").json == []


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"output": OUTPUT, "fail_if": "result.finding"}, "did you mean 'findings'"),
        (
            {"fail_if": "result.findings or result.lower() == 'x'"},
            "findings, but the result is text",
        ),
        ({"fail_when": "result"}, "use 'fail_if'"),
        ({"failif": "result"}, "did you mean 'fail_if'"),
        ({"tool_box": [{"tools": [action("a", fail_if="result")]}]}, "at the top"),
    ],
)
def test_check_points_out_a_gate_that_would_not_work(space, keys, said):
    assert said in space.cli("check", space.tasklet(file="other.yml", **keys)).out


def test_the_flag_beats_the_key_and_stays_with_the_run(space):
    script = space.script(end(found("low")), end(found()))
    options = {"generator": script, "fail_if": "result.findings", "pause_after": 0}
    assert graph_nerve.run("task.yml", run_id="r", **options).gate is None
    assert [space.cli("resume", "r").code for _ in range(2)] == [5, 5]
    assert graph_nerve.fork("r", step=0).failed_gate
    assert graph_nerve.resume("r", prompt="Again.", pause_after=0).gate is None
    assert space.cli("resume", "r").code == 0


def test_a_complete_run_takes_a_new_gate_with_no_new_request(space):
    assert run(space, found("low")).code == 0
    printed = space.cli("resume", "r", "--fail-if", "result.findings")
    assert (printed.code, printed.json) == (5, found("low"))
    assert graph_nerve.resume("r").failed_gate and "gate failed" in report(space, "r")
    later = graph_nerve.resume("r", fail_if="false")
    assert (later.gate.passed, later.steps) == (True, 1)


def test_a_run_that_is_not_complete_keeps_its_own_code(space):
    script = space.script({"task_impossible": "No diff."})
    printed = space.cli("run", "task.yml", "-G", script, "--fail-if", "true", "--json")
    assert (printed.code, printed.json["gate"]) == (1, None)


def test_a_gate_stores_no_secret(space):
    space.tasklet(action("tell", "echo $PIN", complete_task=True), secrets=["PIN"])
    printed = run(space, "x", "-D", "PIN=hunter22", "--fail-if", "'hunter22' in result")
    assert printed.code == 2 and "hunter22" not in printed.err
    ended = space.play({"tell": None}, variables={"PIN": "hunter22"}, fail_if="{}[result]").run
    assert "[secret PIN]" in ended.gate.error


def test_a_server_gives_the_result_with_its_gate(space):
    with Served(space, "task.yml", "-G", space.script(end(found("high")))) as served:
        called = served.mcp(lambda client: client.call_tool("work", {}))
        reply, chunks = served.chat("work", "Go."), list(served.chat("work", "Go.", stream=True))
    assert called.is_error and called.structured_content == found("high")
    assert "the gate failed" in called.content[1].text and "gate failed" in space.read("serve.log")
    assert json.loads(reply.choices[0].message.content) == found("high")
    assert called.meta["graph-nerve/run"]["gate"] == reply.gate == chunks[-1].gate
    assert reply.gate["passed"] is False


def test_a_trial_fails_only_by_the_flag(space):
    script = space.script(end(found("high")))
    space.write("suite.yml", {"tasklet": "task.yml", "cases": [{"name": "one"}]})
    assert space.cli("eval", "suite.yml", "-G", script).code == 0
    flagged = space.cli("eval", "suite.yml", "-G", script, "--fail-if", SEVERE)
    assert "gate failed" in flagged.out + flagged.err


def test_a_batch_tells_of_its_rows_gates_and_takes_a_new_one_without_running_again(space):
    space.tasklet(prompt="Check $NAME.", using=["task"], output=OUTPUT, fail_if=SEVERE)
    space.write("rows.csv", "name\nAnn\n")
    words = "run", "task.yml", "-G", space.script(end(found("high"))), "--each", "rows.csv"
    printed = space.cli(*words)
    assert printed.code == 5 and "the gate failed" in printed.out
    printed = space.cli(*words, "--fail-if", "false")
    assert printed.code == 0 and "gate" not in printed.out and "finished before" in printed.err
