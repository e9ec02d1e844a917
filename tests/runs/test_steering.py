"""Messages that come in mid-turn, and replies that are stopped midway: both must replay."""

import json
from dataclasses import replace

import pytest

import graph_nerve
from graph_nerve.machine.stop import StopSignal
from graph_nerve.models.providers import PROVIDERS
from graph_nerve.runs.conversation import open_conversation
from graph_nerve.runs.options import Options
from tests.support import MARK, MODELS, action, echo, roles
from tests.support.server import error, stalling

ECHO = action("echo", payload="text")


def talk(generator, turns, typed, **options):
    """Chats as the run `r`. `typed` has what was typed before each step, or None."""
    typed, options = iter(typed), Options.of({"generator": generator} | options)
    with open_conversation(graph_nerve.load("task.yml"), "r", options) as conversation:
        for message in turns:
            run = conversation.send(message, steer=lambda: (t := next(typed, None)) and (t, []))
    return run


def stop_at(space, server, word, **options):
    """Runs until `word` has streamed, and stops there."""
    stop, shown = StopSignal(), []

    def watch(delta):
        shown.append(delta.text)
        if word in "".join(shown):
            stop.request("stopped")

    given = {"on_delta": watch, "stop": stop, "run_id": "r"} | options
    return space.play(generator=server.generator(), **given).run


@pytest.mark.parametrize("call_format", ["native", "json", "xml"])
def test_a_line_is_read_at_the_next_step_and_replays_in_its_place(space, server, call_format):
    space.tasklet(ECHO, MARK, using=[])
    server.script({"mark": {}}, echo("a"), "Done.", error(401, "no"), *["Fine."] * 3)
    typed = [None, "Use tabs."]
    talk(server.generator(), ["Fix it.", "Thanks."], typed, call_format=call_format)
    _, steered, last, failed = server.requests
    assert steered.last.endswith("Use tabs.") and "stopped" not in failed.text
    assert ("not finished" in steered.text) == (call_format == "native")
    assert failed.messages[: len(last.messages)] == last.messages
    assert graph_nerve.resume("r").status == "complete"
    assert server.requests[-1].messages == failed.messages
    assert graph_nerve.fork("r", step=2).goal == "Fix it.\n\nUse tabs."
    assert server.requests[-1].messages == last.messages
    assert graph_nerve.fork("r", step=1).goal == "Fix it."
    assert "tabs" not in server.requests[-1].text and space.read("marks") == "x\n"


@pytest.mark.parametrize("vendor", MODELS)
def test_each_vendor_takes_a_line_before_any_step(space, vendors, vendor, monkeypatch):
    monkeypatch.setitem(PROVIDERS, vendor, replace(PROVIDERS[vendor], url=vendors.url))
    space.tasklet(ECHO, using=[])
    vendors.script(echo("a"), "Done.")
    generator = vendors.generator(vendor, MODELS[vendor])
    if vendors.key:  # The mock is at the vendor's own address here.
        monkeypatch.setenv(PROVIDERS[vendor].keys[0], vendors.key)
    run = talk(generator, ["Go."], ["One.", None, "Two."])
    assert (run.result, run.goal) == ("Done.", "Go.\n\nOne.\n\nTwo.")
    needs_none = vendor in ("openai", "azure", "anthropic", "deepseek", "xai")
    assert ("not finished" not in json.dumps(vendors.requests[-1].body)) == needs_none


def test_a_line_outlasts_a_failed_request_and_a_cut_beside_the_task(space, server):
    space.tasklet(ECHO, using=[], compaction="drop")
    server.script("Hi.", echo("a"), error(401, "no"), *map(echo, "bcde"), "Done.")
    talk(server.generator(), ["Hello.", "Fix it."], [None, None, "Use tabs."], window=2)
    assert graph_nerve.resume("r").status == "complete"
    assert server.requests[3].messages == server.requests[2].messages
    assert "Goal:\nFix it.\n\nUse tabs." in server.requests[-1].text
    assert "writes again below] Fix it.\n[m6, while you worked] Use" in server.requests[-1].text


def test_a_sub_agent_leaves_the_line_for_its_parent(space, server):
    space.tasklet(ECHO, file="child.yml")
    space.tasklet(action("ask", tasklet="child.yml"), using=[])
    server.script({"ask": "Go."}, echo("a"), {"task_complete": "ok"}, "Done.")
    talk(server.generator(), ["Fix it."], [None, "Use tabs."])
    assert ["tabs" in one.text for one in server.requests] == [False, False, False, True]


def test_a_line_that_cannot_be_sent_is_reported_and_the_turn_goes_on(space, server):
    space.tasklet(using=[])
    server.script("Done.")
    assert talk(server.generator(), ["Go."], ["x" * 20_000_001]).result == "Done."
    assert "your message was not sent" in space.cli("show", "r").out


def test_a_stopped_reply_is_in_the_history_once_a_message_follows_it(space, server):
    space.tasklet(using=[], secrets=["PIN"])
    pin = {"variables": {"PIN": "4711x"}}
    server.script(stalling("<think>Hm.</think>One: wait. ", "Two: go 471"), *["Going."] * 3)
    assert stop_at(space, server, "go", **pin).usage.output_tokens > 0
    graph_nerve.resume("r", prompt="Take option two.", **pin)
    said = [one["content"] for one in server.requests[1].messages[2:]]
    assert said == ["One: wait. Two: go\n\n(I was stopped here.)", "Take option two."]
    graph_nerve.resume("r", prompt="Thanks.", **pin)
    graph_nerve.fork("r", step=1, prompt="Thanks.", **pin)
    assert [one.messages[:4] for one in server.requests[2:]] == [server.requests[1].messages] * 2
    assert "Two: go [stopped]" in space.cli("show", "r").out


def test_a_stopped_reply_is_replaced_if_the_step_is_taken_again(space, server):
    space.tasklet(using=[])
    server.script(stalling("Half of"), "Whole.", "Fine.")
    stop_at(space, server, "of")
    assert graph_nerve.resume("r").result == "Whole."
    graph_nerve.resume("r", prompt="Thanks.")
    assert server.requests[1].messages == server.requests[0].messages
    assert roles(server.requests[2]) == ["system", "user", "assistant", "user"]
    assert "Half" not in server.requests[2].text


def test_a_chat_offers_no_ending_but_takes_one_and_shows_its_answer_once(space, server):
    space.tasklet(ECHO, using=["task"])
    server.script({"task_complete": "Forty-two."}, "Fine.", {"task_impossible": "No."})
    assert talk(server.generator(), ["Go.", "Thanks."], []).usage.invalid_replies == 0
    assert space.play(generator=server.generator()).run.status == "impossible"
    first, second, outside = server.requests
    assert {*first.offered, *second.offered} == {"echo", "read_output"}
    assert json.dumps(second.messages).count("Forty-two.") == 1
    assert {"task_complete", "task_impossible"} < set(outside.offered)
