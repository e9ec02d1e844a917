"""What a resume takes from the journal, whatever has changed since."""

import json
import os
import time

import pytest

import graph_nerve
from graph_nerve.machine.stop import StopSignal
from graph_nerve.runs.conversation import open_conversation
from graph_nerve.runs.options import Options
from graph_nerve.spec.expressions import evaluate
from tests.support import (
    DONE,
    END,
    NOTE,
    PNG,
    action,
    data,
    echo,
    note,
    note_calls,
    notes,
    play_stages,
    sql,
)
from tests.support.raw_mcp import serving
from tests.support.server import error, stalling

ECHO = action("echo", payload="text")
NAMES = [f"name{number}" for number in range(12)]


def forget_after(kind, key):
    """Leaves the journal as a `kill -9` just after this event would."""
    [(number,)] = sql("SELECT seq FROM events WHERE type = ? AND key = ?", kind, key)
    sql("DELETE FROM events WHERE seq > ?", number)
    sql("UPDATE runs SET summary = NULL, status = 'running'")


def test_a_difference_of_keys_is_in_the_order_of_its_left_side():
    values = {"a": dict.fromkeys(NAMES), "b": {"name3": 1}, "c": {"name0": 1}}
    assert evaluate("a.keys() - b.keys() - c.keys()", values) == NAMES[1:3] + NAMES[4:]
    assert evaluate("(a.keys() - b.keys()) | length - 1", values) == 10


def test_each_item_runs_once_though_a_new_process_orders_sets_differently(space):
    """As in https://github.com/nuonco/nuon/pull/1765."""
    each = note(for_each="(a.keys() - b.keys()) | list", max_parallel=1)
    tasks = {"a": data(dict.fromkeys(NAMES)), "b": data({"other": 1}), "each": each}
    play_stages(space, tasks, options={"run_id": "r"})
    forget_after("action_finished", "3[7]")
    space.write("notes", "\n".join(notes(space)[:7]) + "\n")
    resumed = space.spawn("resume", "r", env=os.environ | {"PYTHONHASHSEED": "1"})
    assert (resumed.wait(), sorted(notes(space))) == (0, sorted(NAMES))


@pytest.mark.parametrize("has_value", [True, False], ids=["today's journal", "labels only"])
def test_a_resume_goes_on_with_the_items_that_the_stage_began_with(space, has_value):
    tasks = {"names": data(["a", "b", "c"]), "each": note(for_each="names", max_parallel=1)}
    play_stages(space, tasks, options={"run_id": "r"})
    forget_after("action_finished", "2[1]")
    space.write("notes", "")
    stage = "type = 'action_started' AND key = '2'"
    started = json.loads(sql(f"SELECT body FROM events WHERE {stage}")[0][0])
    order = ["a", "c", "b"]
    started |= {"item_values": order, "for_each": order if has_value else None}
    sql(f"UPDATE events SET body = ? WHERE {stage}", json.dumps(started))
    assert (graph_nerve.resume("r").status, notes(space)) == ("complete", ["c", "b"])


def test_a_call_that_was_cut_short_is_unknown_though_its_tool_has_gone(space):
    space.tasklet(mcp={"shop": serving(space, ["charge"])})
    space.play({"charge": {}}, DONE, run_id="r")
    forget_after("action_started", "1.1")
    serving(space, ["charge_card"])
    events = []
    graph_nerve.resume("r", on_event=events.append)
    assert next(event.error for event in events if event.type == "action_finished") == "unknown"


def test_a_message_is_sent_after_a_stopped_reply_and_then_a_line_in_mid_turn(space, server):
    space.tasklet(ECHO, using=[])
    server.script(stalling("Half of"), echo("a"), "First answer.", "Second answer.")
    stop, typed = StopSignal(), [None, ("Use tabs.", [])]

    def stop_midway(delta):
        if "of" in delta.text:
            stop.request("stopped")

    space.play(generator=server.generator(), run_id="r", on_delta=stop_midway, stop=stop)
    with open_conversation(None, "r", Options.of({})) as chat:
        first = chat.send(None, steer=lambda: typed.pop(0) if typed else None)
        second = chat.send("And then?")
    assert (first.result, second.result) == ("First answer.", "Second answer.")
    assert server.requests[-1].last.endswith("And then?")
    assert "Half" not in server.requests[-1].text


@pytest.fixture
def change_surroundings(space, monkeypatch):
    """Returns a function that moves the machine to another time zone, and edits `AGENTS.md`."""

    def change():
        monkeypatch.setenv("TZ", "XYZ-9")
        time.tzset()
        space.write("AGENTS.md", "Use spaces.")

    space.write("AGENTS.md", "Use tabs.")
    yield change
    monkeypatch.undo()
    time.tzset()


def assert_begins_as(request, earlier):
    """Only the last message may have grown, by a line of news."""
    *same, last = earlier.messages
    assert request.messages[: len(same)] == same
    assert request.messages[len(same)]["content"].startswith(last["content"])
    assert request.body.get("tools") == earlier.body.get("tools")


@pytest.mark.parametrize("call_format", ["native", "json", "xml"])
def test_a_resumed_request_begins_as_the_last_did(space, server, change_surroundings, call_format):
    space.write("skills/sums/SKILL.md", "---\nname: sums\ndescription: Adds.\n---\nRound down.")
    keys = {"skills": ["skills"], "context_files": ["AGENTS.md"], "compaction": "summary"}
    space.tasklet(ECHO, using=["task", "shell", "filesystem", "time"], **keys)
    job = {"shell": {"command": "sleep 60", "background": True}}
    server.script({"read_skill": {"name": "sums"}}, job, {"write_file": {"path": "a", "text": "b"}})
    options = {"call_format": call_format, "window": 4, "yes": True, "run_id": "r"}
    space.play(generator=server.generator(), pause_after=3, **options)
    assert space.cli("undo", "r").code == 0
    server.script(echo("a"), echo("b"), "Some notes.", echo("c"))
    assert graph_nerve.resume("r", pause_after=3).status == "paused"
    last = server.requests[-1]
    assert all(text in last.text for text in ("Round down.", "Some notes.", "Use tabs."))

    change_surroundings()
    space.write("skills/sums/SKILL.md", "---\nname: sums\ndescription: Adds.\n---\nRound up.")
    server.script(echo("d"))
    graph_nerve.resume("r", pause_after=1)
    assert_begins_as(server.requests[-1], last)
    assert "Use spaces." in server.requests[-1].last
    assert "told the model that this has changed" in space.cli("show", "r").out


@pytest.mark.parametrize("prompt", [None, "And be quick."])
def test_a_request_that_got_no_reply_is_sent_as_it_was(space, server, change_surroundings, prompt):
    space.tasklet(using=["task", "time"], context_files=["AGENTS.md"])
    server.script(error(401, "no"), END, END)
    assert space.play(generator=server.generator(), run_id="r").run.status == "failed"
    change_surroundings()
    assert graph_nerve.resume("r", prompt=prompt).status == "complete"
    graph_nerve.resume("r", prompt="Thanks.")
    failed, resumed, later = server.requests
    assert_begins_as(resumed, failed)
    assert later.messages[: len(resumed.messages)] == resumed.messages
    assert later.text.count("Use spaces.") == 1


def test_notes_that_were_paid_for_outlast_a_failed_request(space, server):
    space.tasklet(ECHO, using=["task"], compaction="summary")
    server.script(*map(echo, "abc"), "Some notes.", error(401, "no"), END)
    space.play(generator=server.generator(), run_id="r", window=2)
    assert graph_nerve.resume("r").status == "complete"
    assert server.requests[-1].messages == server.requests[-2].messages


@pytest.mark.parametrize(
    "lost",
    [
        "type = 'model_replied' AND key = '2'",
        "type IN ('action_started', 'action_finished') AND key = '2.1'",
        "type = 'model_asked'",
    ],
    ids=["a reply", "a call", "the requests"],
)
def test_a_replay_that_does_not_match_its_journal_stops_and_runs_nothing(space, lost):
    """As https://github.com/openworkflowdev/openworkflow/pull/44 asks."""
    space.tasklet(NOTE)
    space.play(*note_calls(*"abcd"), DONE, run_id="r", pause_after=3)
    sql(f"DELETE FROM events WHERE {lost}")
    printed = space.cli("resume", "r")
    assert printed.code == 3 and "does not match its journal" in printed.err
    assert notes(space) == [*"abc"]


def test_a_new_skill_is_news_and_the_earlier_text_stays(space, server):
    """As in https://github.com/Gitlawb/openclaude/pull/2070."""
    space.write("skills/sums/SKILL.md", "---\nname: sums\ndescription: Adds.\n---\nRound down.")
    space.tasklet(using=["task"], skills=["skills"])
    server.script(END, END, END)
    space.play(generator=server.generator(), run_id="r")
    space.write("skills/tax/SKILL.md", "---\nname: tax\ndescription: Finds the VAT.\n---\nAdd 20%.")
    graph_nerve.resume("r", prompt="Again.")
    graph_nerve.resume("r", prompt="Once more.")
    first, second, third = server.requests
    assert second.messages[:2] == first.messages and "Finds the VAT." in second.last
    assert third.text.count("Finds the VAT.") == 1


def test_the_tasks_date_stays_when_the_machine_is_a_day_ahead(space, server, change_surroundings):
    """As in https://github.com/anthropics/claude-code/issues/86299."""
    space.tasklet(ECHO, using=["task", "time"])
    server.script(echo("a"), END, END)
    space.play(generator=server.generator(), run_id="r")
    change_surroundings()
    graph_nerve.resume("r", prompt="Again.")
    assert_begins_as(server.requests[2], server.requests[1])
    assert "XYZ" in server.requests[2].last


def test_attachments_of_earlier_turns_are_sent_again_as_they_were(space, server):
    """As in https://github.com/HCF-STUDIOS/openhermit/pull/129."""
    space.tasklet(using=["task"])
    server.script(END, END)
    files = [space.write("dot.png", PNG), space.write("a.txt", "The first draft.")]
    space.play(generator=server.generator(), run_id="r", attach=files)
    space.write("a.txt", "Another text.")
    graph_nerve.resume("r", prompt="Again.")
    first, second = server.requests
    assert second.messages[:2] == first.messages
    assert "image_url" in second.text and "The first draft." in second.text
