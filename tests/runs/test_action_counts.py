"""Wherever a result is shown, it says how many actions ran and how many failed."""

import html
import json

import pytest
from langgraph.types import interrupt

import graph_nerve
from tests.store.test_stored_formats import load
from tests.support import (
    DONE,
    ECHO,
    END,
    FIXTURES,
    NOTE,
    SAVE,
    WAIT,
    action,
    note,
    note_calls,
    notes,
    play_stages,
    report,
    sql,
    status,
    until,
    write,
)

BROKEN = action("broken", "false")
CLAIM = {"task_complete": "The customer has been notified."}


def closing_lines(printed):
    """What the terminal says after the run's status."""
    return printed.err.rpartition("\ncomplete\n")[2].splitlines()


def test_a_later_turn_that_only_claims_an_effect_does_not_borrow_the_first_turns_count(space):
    space.tasklet(NOTE)
    script = space.script(*note_calls("ann"), CLAIM, CLAIM)
    first = space.cli("run", "task.yml", "-G", script, "--run-id", "r")
    assert closing_lines(first)[0] == "1 action ran"

    second = space.cli("resume", "r", "-P", "Now tell Bob.")
    assert (second.out, notes(space)) == ("The customer has been notified.\n", ["ann"])
    assert closing_lines(second)[0] == "no actions ran in this turn (1 in the whole run)"


def test_a_denied_or_invented_call_is_neither_run_nor_failed(space):
    space.tasklet(NOTE | {"confirm": True}, BROKEN)
    script = space.script(*note_calls("ann"), {"send_fax": "ann"}, {"broken": None}, DONE)
    printed = space.cli("run", "task.yml", "-G", script, "--deny-all")
    assert (closing_lines(printed)[0], notes(space)) == ("1 action ran, 1 failed", [])


def test_a_sub_agents_calls_count_once_across_a_pause_inside_it(space):
    replies = [*note_calls("a"), {"broken": None}, {"send": "b"}, DONE]
    send = NOTE | {"name": "send", "confirm": True}
    child = write(space, "child", NOTE, BROKEN, send, replies=replies)
    space.tasklet(action("delegate", tasklet=child))
    assert space.play({"delegate": "Go."}, DONE, run_id="r").run.status == "paused"
    printed = space.cli("resume", "r", "--approve")
    assert (closing_lines(printed)[0], notes(space)) == ("3 actions ran, 1 failed", ["a", "b"])


def counts(run):
    return run.actions.ran, run.actions.failed, run.actions.unknown


def test_endings_and_bookkeeping_are_no_actions_whatever_they_are_called(space):
    space.write("skills/mail/SKILL.md", "---\nname: mail\ndescription: Mail.\n---\nBe brief.")
    aliased = action("notify", alias="goal.update_goal")
    space.tasklet(aliased, action("echo", payload="x"), skills=["skills"])
    replies = [SAVE, {"recall_memory": "city"}, {"add_plan_step": "Mail"}, {"notify": "Mail"}]
    replies += [ECHO, {"read_skill": "mail"}, {"delete_plan_step": 9}, CLAIM]
    played = space.play(*replies)
    assert played.errors == [*[None] * 6, "refused", None]
    assert (counts(played.run), played.run.actions_text) == ((0, 0, 0), "no actions ran")


def test_a_command_counts_though_it_has_a_bookkeeping_name_or_completes_the_task(space):
    space.tasklet(NOTE | {"name": "save_memory", "complete_task": True}, using=["task"])
    assert counts(space.play({"save_memory": "a"}).run) == (1, 0, 0)


def test_a_skipped_call_and_the_evaluator_do_not_count(space):
    last = NOTE | {"complete_task": True}
    space.tasklet(BROKEN, last, evaluator={"command": "sh -c 'test -e notes && exit 42; true'"})
    played = space.play([{"broken": None}, {"note": "a"}], {"note": "b"})
    assert ("skipped" in played.errors, notes(space)) == (True, ["b"])
    assert counts(played.run) == (2, 1, 0)


def test_a_refusal_by_the_action_and_a_timeout_are_failures(space):
    space.tasklet(action("slow", "sleep 30", timeout=0.1), using=["task", "filesystem"])
    played = space.play({"read_file": "missing.txt"}, {"slow": None}, DONE)
    assert (played.errors, counts(played.run)) == (["refused", "timeout", None], (2, 2, 0))


def test_each_link_of_a_chain_and_the_first_action_count(space):
    first = action("fetch", "echo ticket")
    space.tasklet(first, NOTE | {"name": "log", "then": "note"}, NOTE, start_with="fetch")
    assert counts(space.play({"log": "a"}, DONE).run) == (3, 0, 0)


def test_a_workflow_counts_commands_and_calls_but_not_the_stages_around_them(space):
    write(space, "agent", NOTE, replies=[*note_calls("x"), DONE])
    tasks = {"each": note(for_each=["a", "b", "c"], max_parallel=3), "agent": {}}
    tasks |= {"unset": note("z") | {"if": "false"}, "last": {"tool": "false"}}
    run = play_stages(space, tasks).run
    assert (sorted(notes(space)), counts(run)) == (["a", "b", "c", "x"], (5, 1, 0))


def test_a_tool_that_asks_a_question_counts_once(space):
    def book() -> str:
        """Books a seat."""
        return interrupt("Which seat?")

    space.tasklet()
    paused = space.play({"book": None}, DONE, tools=[book]).run
    assert counts(paused) == (1, 0, 1)
    assert counts(graph_nerve.resume(paused, prompt="12A", tools=[book])) == (1, 0, 0)


@pytest.mark.parametrize(
    ("idempotent", "said"),
    [(False, "2 actions ran, 1 with no known outcome"), (True, "2 actions ran")],
)
def test_a_call_that_a_crash_cut_short_is_no_success_unless_it_runs_again(space, idempotent, said):
    space.tasklet(NOTE, action("wait", ["sh", "-c", WAIT], idempotent=idempotent))
    script = space.script(*note_calls("a"), {"wait": None}, CLAIM)
    process = space.spawn("run", "task.yml", "-G", script, "--run-id", "r")
    until((space.folder / "pids").exists)
    process.kill()
    process.wait()
    space.write("open", "")
    until(lambda: status(space) == "interrupted")
    assert "actions:   2 actions ran, 1 with no known outcome\n" in space.cli("show", "r").out
    assert closing_lines(space.cli("resume", "r"))[0] == said


def test_json_show_a_notification_and_a_notebook_agree(space):
    space.tasklet(NOTE, BROKEN, hooks={"on_finish": "sh -c 'cat > told.json'"})
    run = space.play(*note_calls("a"), {"broken": None}, DONE, *note_calls("b"), DONE).run
    assert "2 actions ran, 1 failed" in run._repr_html_()

    printed = space.cli("resume", run.run_id, "-P", "Again.", "--json").json
    text = "1 action ran in this turn (3 in the whole run, 1 failed)"
    wanted = {
        "actions": {"ran": 1, "failed": 0, "unknown": 0},
        "total_actions": {"ran": 3, "failed": 1, "unknown": 0},
        "actions_text": text,
    }
    shown = space.cli("show", run.run_id, "--json").json
    for told in (printed, shown, json.loads(space.read("told.json"))):
        assert {name: told[name] for name in wanted} == wanted
    assert f"actions:   {text}\n" in space.cli("show", run.run_id).out
    assert text in report(space, run.run_id)


def test_a_fork_counts_the_steps_that_it_keeps(space):
    space.tasklet(NOTE)
    run = space.play(*note_calls("a", "b"), DONE).run
    fork = graph_nerve.fork(run, step=1, generator=space.script(DONE, file="other.yml"))
    assert counts(fork) == (1, 0, 0)


def test_a_chat_counts_each_turn_under_its_answer(space, terminal):
    space.tasklet(NOTE)
    script = space.script(*note_calls("ann"), "Ann knows.", "Bob knows.")
    chat = terminal("chat", "task.yml", "-G", script)
    chat.type("Tell Ann.")
    chat.wait("1 action ran")
    chat.type("Tell Bob.")
    chat.wait("no actions ran in this turn (1 in the whole run)")


def test_a_batch_has_each_rows_counts_and_names_the_rows_that_did_nothing(space, server):
    space.tasklet(NOTE, BROKEN, prompt="Tell $WHO.")
    space.write("rows.csv", "who,actions_ran\nann,mine\nbob,mine\ncy,mine\n")
    server.script({"note": {"payload": "ann"}}, {"broken": {}}, END, END, {"broken": {}}, END, END)
    words = ["run", "task.yml", "--each", "rows.csv", "-G", server.generator(), "--concurrency", 1]
    printed = space.cli(*words, "-o", "out.jsonl", "--limit", 2)
    assert "over all rows: 2 actions ran, 1 failed\n1 complete row ran no action\n" in printed.err
    rows = [json.loads(line) for line in space.read("out.jsonl").splitlines()]
    names = ("actions_ran", "run_actions_ran", "actions_failed", "actions_unknown")
    assert [[row[name] for name in names] for row in rows] == [["mine", 2, 1, 0], ["mine", 0, 0, 0]]

    redone = space.cli(*words, "-o", "out.jsonl", "--limit", 2, "--redo", "all")
    said = "1 action ran in the rows' latest runs, 1 failed (3 since the batch began, 2 failed)"
    [batch] = space.cli("runs", "--json").json
    assert said in redone.err and said in space.cli("show", batch["run_id"]).out
    assert said in html.unescape(report(space, batch["run_id"]))


OLD_STORES = ["runs-001", "runs-002", "talk-004", "branches-005", "changes-006", "batch-009"]


@pytest.mark.parametrize("name", OLD_STORES)
def test_a_run_of_an_earlier_release_shows_no_count_in_place_of_a_false_one(space, name):
    load(FIXTURES / f"{name}.sql")
    with_calls = sql("SELECT DISTINCT run_id FROM events WHERE type = 'action_finished'")
    assert with_calls
    for (run_id,) in with_calls:
        assert space.cli("show", run_id, "--json").json["total_actions"] is None
    for listed in space.cli("runs", "--all", "--json").json:
        assert "actions ran" not in space.cli("show", listed["run_id"]).out


def test_an_earlier_releases_run_gets_counts_only_for_a_turn_that_is_wholly_new(space):
    load(FIXTURES / "runs-002.sql")
    script = space.script(DONE, DONE)
    assert graph_nerve.resume("inside", approve=True, generator=script).actions is None
    run = graph_nerve.resume("finished", prompt="Once more.", generator=space.script(DONE))
    assert (run.actions_text, run.total_actions) == ("no actions ran in this turn", None)
