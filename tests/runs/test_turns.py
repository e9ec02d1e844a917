"""Later turns of a run: follow-up messages."""

import pytest

import graph_nerve
from tests.support import DONE, END, MARK, MODELS, SAVE, action, echo, roles, until
from tests.support.server import error


@pytest.mark.parametrize("call_format", ["native", "json", "xml"])
def test_a_message_adds_to_a_finished_run_and_changes_nothing_earlier(space, server, call_format):
    space.tasklet()
    server.script(SAVE, {"add_plan_step": {"step": "Pack"}}, END, END)
    first = space.play(generator=server.generator(), call_format=call_format).run
    run = graph_nerve.resume(first, prompt="And $HOME?")
    before, after = server.requests[-2:]
    assert after.messages[: len(before.messages)] == before.messages
    assert roles(after)[-2:] == ["assistant", "user"] and after.last.endswith("And $HOME?")
    assert (run.status, run.steps, run.goal) == ("complete", 4, "And $HOME?")
    assert (run.memory, run.plan) == (first.memory, first.plan)
    assert graph_nerve.resume(run).steps == 4


@pytest.mark.parametrize("vendor", MODELS)
def test_each_vendor_takes_a_later_turn(space, vendors, vendor):
    space.tasklet(action("echo", payload="text"), using=["task"])
    vendors.script(echo("a"), END, echo("b"), END)
    run = space.play(generator=vendors.generator(vendor, MODELS[vendor])).run
    assert graph_nerve.resume(run, prompt="Again.").steps == 4


def test_a_text_answer_is_followed_by_the_users_message_alone(space, server):
    space.tasklet(using=[])
    server.script("Paris.", "Berlin.")
    run = graph_nerve.resume(space.play(generator=server.generator()).run, prompt="And Germany?")
    assert run.result == "Berlin."
    said = [message["content"] for message in server.requests[-1].messages[1:]]
    assert said == ["Do it.", "Paris.", "And Germany?"]


def test_a_message_overtakes_the_calls_that_were_waiting(space, server, database):
    space.tasklet(action("risky", "touch risky", confirm=True), MARK)
    server.script([{"risky": {}}, {"mark": {}}], END)
    space.play(generator=server.generator(), run_id="r")
    assert "approve it first" in space.cli("resume", "r", "--approve", "-P", "Stop.").err
    run = space.cli("resume", "r", "-P", "No, leave it.", "--json").json
    assert (run["status"], run["approvals"]) == ("complete", [])
    assert server.requests[-1].text.count("Not run, because the user sent a new message") == 2
    assert not {"risky", "marks"} & {path.name for path in space.folder.iterdir()}


def test_a_message_outlasts_a_failed_request_and_is_read_once(space, server):
    space.tasklet()
    server.script(error(401, "no"), error(401, "no"), END)
    run = space.play(generator=server.generator()).run
    assert graph_nerve.resume(run, prompt="Hello?").status == "failed"
    assert graph_nerve.resume(run).status == "complete"
    assert roles(server.requests[-1]) == ["system", "user", "assistant", "user"]
    assert server.requests[-1].last.endswith("Hello?")


def test_a_turn_that_is_killed_goes_on_without_repeating_an_action(space):
    hang = action("hang", "sh -c 'echo x >> hangs; exec sleep 60'")
    space.tasklet(MARK, hang)
    space.play(DONE, {"mark": ""}, {"hang": ""}, {"task_complete": "two"}, run_id="r")
    with space.spawn("resume", "r", "-P", "More.") as process:
        until((space.folder / "hangs").exists, 60)
        process.kill()
    assert space.cli("show", "r", "--json").json["status"] == "interrupted"
    assert space.cli("resume", "r").out == "two\n"
    assert (space.read("marks"), space.read("hangs")) == ("x\n", "x\n")
    assert space.cli("show", "r", "--step", 4).out.count("[user]\nIt is now") == 2


def test_the_latest_message_outlasts_a_cut(space, server):
    space.tasklet(action("echo", payload="text"), using=["task"])
    server.script(END, *map(echo, "ab"), "Notes.", *map(echo, "cd"), "More notes.", END)
    run = space.play(generator=server.generator(), window=2).run
    run = graph_nerve.resume(run, prompt="Find the zebra.")
    assert (run.status, run.steps) == ("complete", 6)
    assert all("Find the zebra." in request.text for request in server.requests[1:])


def test_a_message_that_cannot_be_taken_leaves_the_run_as_it_was(space):
    space.tasklet(file="a.yml")
    space.play(DONE, tasklet=space.write("flow.yml", {"tasks": {"a": None}}), run_id="flow")
    space.play(DONE, tasklet="a.yml", run_id="r")
    for words, cause in (
        (["flow", "-P", "Hi"], "a workflow takes no message"),
        (["r", "-P", " "], "empty"),
        (["r", "-P", "x" * 20_000_001], "20 MB"),
        (["r", "-P", "Hi", "--attach", "none.txt"], "none.txt"),
    ):
        printed = space.cli("resume", *words)
        assert printed.code == 2 and cause in printed.err
        assert space.cli("show", words[0], "--json").json["status"] == "complete"
