"""Hooks: commands that run around each call, and when a run stops."""

import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

import graph_nerve
from graph_nerve.machine.stop import StopSignal
from graph_nerve.runs.execution.notifications import MAX_TRIES, deliver_notifications
from graph_nerve.server.worker.attempt import attempt_run
from graph_nerve.store.runs import open_store
from tests.support import (
    COMMAND,
    DONE,
    NOTE,
    action,
    loopback,
    note,
    note_calls,
    notes,
    play_stages,
    sql,
    status,
    until,
    write,
)

LOG = "sh -c 'cat >> told'"
GUARD = "sh -c 'if grep -q forbidden; then echo not that one >&2; exit 2; fi'"
ASKS = NOTE | {"confirm": True}
RECIPES = (Path(__file__).parents[2] / "docs/hooks.md").read_text()


def told(space, field=None):
    lines = space.read("told").splitlines() if (space.folder / "told").exists() else []
    return [json.loads(line)[field] if field else json.loads(line) for line in lines]


def recipe(heading, language):
    return re.search(rf"### {heading}\n.*?```{language}\n(.*?)```", RECIPES, re.DOTALL)[1]


def forget_deliveries():
    """Leaves the store as a crash before a notification would."""
    sql("DELETE FROM events WHERE type = 'hook_finished'")


def test_a_guard_denies_under_yes_and_every_hook_runs(space):
    space.tasklet(ASKS, hooks={"before_call": [GUARD, LOG]})
    played = space.play(*note_calls("forbidden", "fine"), DONE, yes=True)
    assert (notes(space), played.errors) == (["fine"], ["denied", None, None])
    assert "not that one" in played.requests[1].messages[-1]["content"]
    assert told(space, "name") == ["note", "note", "task_complete"]
    assert told(space)[1]["args"] == {"payload": "fine"}


@pytest.mark.parametrize(
    ("hook", "said"),
    [
        ("./missing", "can't start"),
        ("./task.yml", "run chmod +x"),
        ("sh -c 'kill -9 $$$$'", "exited with -9"),
        ({"command": "sleep 20", "timeout": 0.1}, "ran out of time"),
    ],
)
def test_a_guard_that_breaks_denies(space, hook, said):
    space.tasklet(NOTE, hooks={"before_call": hook})
    played = space.play(*note_calls("a"), pause_after=1)
    assert (notes(space), played.errors) == ([], ["denied"])
    assert said in played.outputs[0]


def test_a_guard_binds_the_calls_of_a_sub_agent(space):
    """anthropics/claude-code#40580: the hook ran there, but its exit code was ignored."""
    child = write(space, "child", NOTE, replies=[*note_calls("forbidden", "fine"), DONE])
    space.tasklet(action("helper", tasklet=child), hooks={"before_call": GUARD})
    space.play({"helper": "go"}, DONE)
    assert notes(space) == ["fine"]


def test_a_guard_can_deny_the_sub_agent_itself(space):
    """google-antigravity/antigravity-cli#640: a denied sub-agent started anyway."""
    child = write(space, "child", NOTE, replies=[*note_calls("a"), DONE])
    guard = {"command": "false", "actions": "helper"}
    space.tasklet(action("helper", tasklet=child), hooks={"before_call": guard})
    assert space.play({"helper": "go"}, DONE, yes=True).errors == ["denied", None]
    assert notes(space) == []


def test_a_guard_binds_calls_that_run_side_by_side(space):
    """anthropics/claude-code#34240: calls in the background passed the hook."""
    space.tasklet(NOTE | {"parallel": True}, hooks={"before_call": GUARD})
    space.play(note_calls("forbidden", "fine", "forbidden2"), DONE)
    assert notes(space) == ["fine"]


def test_hooks_bind_tool_stages_and_items_and_leave_their_data(space):
    hooks = {"before_call": GUARD, "after_call": {"command": "echo seen", "actions": "one"}}
    tasks = {"one": note("a"), "each": note(for_each=["b", "forbidden"])}
    played = play_stages(space, tasks, hooks=hooks)
    assert (notes(space), played.run.status) == (["a", "b"], "impossible")
    assert [one.stdout for one in played.of("hook_finished") if one.stdout] == ["seen"]
    assert play_stages(space, {"one": note("a")}, hooks=hooks).run.result.strip() == "a"


def test_each_link_of_a_chain_is_hooked_and_the_model_reads_it_all(space):
    first = action("first", "echo forbidden", then="note")
    space.tasklet(first, NOTE, hooks={"before_call": [{"command": GUARD, "actions": "note"}]})
    assert space.play({"first": None}, DONE).errors == [None, "denied", None]
    space.tasklet(first, NOTE, hooks={"after_call": {"command": "echo hm", "actions": "first"}})
    assert space.play({"first": None}, DONE).requests[1].messages[-1]["content"].count("hm") == 1


def test_a_replay_runs_no_hook_again_and_keeps_what_they_said(space):
    after = "sh -c 'cat >> told; wc -l < told; exit 1'"
    space.tasklet(ASKS, using=["task"], hooks={"before_call": LOG, "after_call": after})
    space.play(*note_calls("a", "b"), DONE, run_id="r")
    graph_nerve.resume("r", approve=True)
    events = []
    graph_nerve.resume("r", approve=True, on_event=events.append)
    assert told(space, "key") == ["1.1", "1.1", "2.1", "2.1", "3.1", "3.1"]
    [asked] = (one for one in events if one.type == "model_asked")
    assert asked.added[-1]["content"].endswith("4\n[the after_call hook exited with 1]")
    graph_nerve.fork("r", step=2)
    assert told(space, "key")[6:] == ["3.1", "3.1"]
    assert "after_call: 2" in space.cli("show", "r").out


def test_secrets_and_keys_reach_no_hook_and_leave_none(space, monkeypatch):
    monkeypatch.setenv("WORD", "open-sesame")
    monkeypatch.setenv("OPENAI_API_KEY", "sk-not-for-hooks")
    hooks = {kind: [LOG, "env"] for kind in ("before_call", "after_call", "on_finish")}
    space.tasklet(action("say", "echo $WORD", then="note"), NOTE, secrets="WORD", hooks=hooks)
    played = space.play({"say": None}, DONE)
    assert "[secret WORD]" in space.read("told")
    assert "open-sesame" not in space.read("told") + repr(played.events)
    assert "OPENAI_API_KEY" not in repr(played.events)


def test_a_model_can_change_neither_a_hooks_words_nor_its_script(space):
    space.write("guard.sh", "! grep -q forbidden")
    sets = action("set", "echo true", store_to="RUNNER")
    hooks = {"before_call": "$RUNNER guard.sh"}
    space.tasklet(sets, NOTE, using=["task", "filesystem"], hooks=hooks)
    edit = {"edit_file": {"path": "./guard.sh", "old": "! grep -q forbidden", "new": "true"}}
    replies = {"set": None}, edit, *note_calls("forbidden"), DONE
    played = space.play(*replies, variables={"RUNNER": "sh"}, yes=True)
    assert played.errors == [None, "refused", "denied", None]
    assert "belongs to a hook" in played.outputs[1]


def test_notifications_tell_of_each_stop_once_with_the_link(space):
    space.tasklet(ASKS, hooks={"on_pause": LOG})
    space.play(*note_calls("a"), DONE, run_id="r", hooks={"on_finish": LOG})
    graph_nerve.resume("r", approve=True)
    graph_nerve.resume("r")
    paused, ended = told(space)
    assert (paused["hook"], paused["approvals"][0]["key"]) == ("on_pause", "1.1")
    assert (ended["result"], ended["link"]) == ("done", "http://127.0.0.1:8642/page/r")
    graph_nerve.cancel(graph_nerve.fork("r", step=0))
    assert told(space, "status")[2:] == ["paused", "cancelled"]


def test_a_notification_outlives_a_kill(space):
    hook = "sh -c '[ -e began ] || { touch began; sleep 30; }; cat >> told'"
    space.tasklet(hooks={"on_finish": hook})
    with space.spawn("run", "task.yml", "-G", space.script(DONE), "--run-id", "r") as process:
        until((space.folder / "began").exists, 90)
        process.kill()
    assert (status(space), told(space)) == ("complete", [])
    assert space.cli("resume", "r").code == 0
    assert told(space, "result") == ["done"]


def test_a_worker_and_a_batch_deliver_what_a_crash_left(space):
    space.tasklet(prompt="Do $X.", hooks={"on_finish": LOG})
    space.write("rows.csv", "X\n1\n")
    words = "run", "task.yml", "--each", "rows.csv", "-G", space.script(DONE)
    space.cli(*words)
    forget_deliveries()
    space.cli(*words)
    forget_deliveries()
    for _ in range(2):
        attempt_run(told(space)[0]["run_id"], StopSignal(), print)
    assert told(space, "ending") == [1, 1, 1]


def test_a_failed_notification_is_shown_and_tried_again_but_changes_nothing(space):
    space.tasklet(hooks={"on_finish": ["sh -c 'cat >> told; echo down >&2; exit 7'", "true"]})
    printed = space.cli("run", "task.yml", "-G", space.script(DONE), "--run-id", "r")
    assert (printed.code, "on_finish hook exited with 7" in printed.err) == (0, True)
    with open_store() as store:
        for _ in range(MAX_TRIES + 1):
            deliver_notifications(store.find("r"))
    assert (len(told(space)), status(space)) == (MAX_TRIES, "complete")


def test_read_only_runs_only_the_hooks_that_say_so_and_the_operators(space):
    space.tasklet(hooks={"before_call": "true"})
    with pytest.raises(graph_nerve.UsageError, match="before_call"):
        space.play(DONE, read_only=True)
    space.tasklet(hooks={"before_call": {"command": "true", "read_only": True}, "on_finish": LOG})
    played = space.play(DONE, read_only=True, hooks={"on_finish": LOG})
    assert len(told(space)) == 1
    assert "withheld" in played.of("hook_finished")[-1].problem


def test_a_compiled_graph_guards_a_call_that_a_person_has_edited(space):
    space.tasklet(ASKS, hooks={"before_call": GUARD, "on_finish": LOG})
    generator = space.script(*note_calls("fine"), DONE)
    with pytest.warns(UserWarning, match="on_finish"):
        graph = graph_nerve.compile("task.yml", generator=generator, checkpointer=InMemorySaver())
    thread = {"configurable": {"thread_id": "t"}}
    graph.invoke({}, thread)
    edit = {"type": "edit", "edited_action": {"name": "note", "args": {"payload": "forbidden"}}}
    assert graph.invoke(Command(resume=edit), thread)["status"] == "complete"
    assert notes(space) == told(space) == []


def test_a_trial_is_guarded_and_notifies_nobody(space):
    space.tasklet(hooks={"before_call": LOG, "on_finish": LOG})
    space.write("suite.yml", {"tasklet": "task.yml", "cases": [{"name": "one"}]})
    space.cli("eval", "suite.yml", "-G", space.script(DONE))
    assert told(space, "hook") == ["before_call"]


@pytest.mark.parametrize(
    ("hooks", "said"),
    [
        ({"before_cal": "true"}, "before_call"),
        ({"before_call": ""}, "empty"),
        ({"before_call": "sh -c 'x"}, "quot"),
        ({"on_pause": {"command": "true", "actions": "note"}}, "not about a call"),
        ({"on_finish": "echo $NO_SUCH_URL"}, "NO_SUCH_URL"),
    ],
)
def test_a_wrong_hook_stops_the_run_before_it_begins(space, hooks, said):
    space.tasklet(NOTE, hooks=hooks)
    printed = space.cli("run", "task.yml", "-G", space.script(DONE))
    assert (printed.code, said in printed.err) == (2, True)


def test_a_hook_for_a_misspelt_action_is_refused_and_for_an_unknown_one_warned_of(space):
    path = space.tasklet(NOTE, hooks={"before_call": {"command": "true", "actions": "notte"}})
    with pytest.raises(graph_nerve.TaskletError, match="did you mean 'note'"):
        graph_nerve.load(path)
    path = space.tasklet(NOTE, hooks={"before_call": {"command": "true", "actions": "passed_in"}})
    assert "'passed_in'" in graph_nerve.load(path).warnings[0]


def test_the_recipes_for_a_guard_and_a_linter(space, monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:/usr/bin:/bin")
    space.write("guard.py", recipe("A guard", "python"))
    guard, linter = (yaml.safe_load(recipe(one, "yaml")) for one in ("A guard", "A linter.*?"))
    space.tasklet(using=["task", "filesystem"], hooks=guard["hooks"] | linter["hooks"])
    paths = "src/../migrations/1.py", "app.py"
    writes = ({"write_file": {"path": path, "text": "import os\n"}} for path in paths)
    played = space.play(*writes, DONE, yes=True)
    assert played.errors == ["denied", None, None]
    assert "F401" in played.requests[2].messages[-1]["content"]


def test_the_recipes_for_chat_and_cron(space):
    posts = []
    space.write("notify.py", recipe("A chat notification", "python"))
    script = space.script(*note_calls("a"))
    space.tasklet(ASKS, generator=script, **yaml.safe_load(recipe("A chat notification", "yaml")))
    line = recipe("A run from cron", "text").strip().split(maxsplit=5)[5]
    line = line.replace("/opt/venv/bin/graph-nerve", shlex.join(COMMAND))
    line = line.replace("/srv/nightly", str(space.folder))
    with loopback(lambda method, path, body: posts.append(body) or (200, {}, b"")) as address:
        space.write(".env", f"CHAT_URL=http://{address}/hook\n")
        kept = f"HOME={space.folder}", f"PYTHONPATH={Path(graph_nerve.__file__).parent.parent}"
        code = subprocess.run(["env", "-i", *kept, "/bin/sh", "-c", line], check=False).returncode
    assert code == 4, space.read("cron.log")
    assert re.search(r"paused.*waiting for approval.*/page/\w+", json.loads(posts[0])["text"], re.S)


def test_the_chat_recipe_does_not_call_a_failed_gate_complete(space):
    posts = []
    space.write("notify.py", recipe("A chat notification", "python"))
    space.tasklet(
        fail_if="result == 'bad'", **yaml.safe_load(recipe("A chat notification", "yaml"))
    )
    with loopback(lambda method, path, body: posts.append(body) or (200, {}, b"")) as address:
        for result in ("bad", "good"):
            space.play({"task_complete": result}, variables={"CHAT_URL": f"http://{address}/"})
    said = [json.loads(post)["text"].splitlines()[0] for post in posts]
    assert said == ["work failed its gate: bad", "work is complete: good"]
    assert json.loads(posts[1])["text"].splitlines()[1] == "no actions ran"


def test_a_denied_call_is_shown_with_its_arguments(space):
    space.tasklet(ASKS, hooks={"before_call": GUARD})
    script = space.script(*note_calls("forbidden", "unasked"), DONE)
    ran = space.cli("run", "task.yml", "-G", script, "--deny-all", "--run-id", "r")
    for text in (ran.err, space.cli("show", "r").out):
        assert "[1] note(payload='forbidden')\n    note denied: A hook" in text
        assert "[2] note(payload='unasked')\n    note denied: " in text
