"""A batch as one stored thing: `--redo`, the commands that take it, and its stored formats."""

import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from graph_nerve.machine.home import data_folder
from graph_nerve.runs.batch.local import LocalRunner
from graph_nerve.runs.options import new_config
from tests.runs.test_batch import SAY, rows
from tests.runs.test_batch_identity import PAY, paid, pay, results
from tests.server.test_page import hidden
from tests.support import FIXTURES, action, until
from tests.support.served import Served

__all__ = ["pay"]

OLD_PAY = ["sh", "-c", 'echo "$$0" >> paid; printf "paid %s" "$$0"', "$WHO"]


def only_entry(space):
    [entry] = space.cli("runs", "--json").json
    return entry


def test_redo_runs_the_chosen_rows_into_the_same_results(space, pay, database):
    space.write("rows.csv", "who\nann\nbob\ncy\n")
    pay()
    assert results(pay("--redo", "2,4-9").out) == {"ann": "4", "bob": "2", "cy": "5"}
    assert results(pay("--redo", "2,4-9").out) == {"ann": "6", "bob": "2", "cy": "7"}
    assert results(pay().out) == {"ann": "6", "bob": "2", "cy": "7"}
    assert (pay("--redo", "failed").code, len(paid(space))) == (0, 7)
    assert only_entry(space)["usage"]["steps"] == 7


@pytest.mark.parametrize("rows_named", ["some", "4-3", "1", "9", ""])
def test_a_wrong_redo_runs_nothing(space, pay, rows_named):
    space.write("rows.csv", "who\nann\n")
    printed = pay("--redo", rows_named)
    assert (printed.code, "--redo" in printed.err, paid(space)) == (2, True, [])


def test_a_mended_prompt_can_be_given_to_the_failed_rows_alone(space, pay):
    space.write("rows.csv", "who\nann\nbob\n")
    pay("--limit", 1)
    space.script({"task_impossible": "no account"})
    pay()
    space.script({"pay": None})
    printed = pay("--redo", "failed", "-P", "Open an account, and pay.")
    assert (printed.code, results(printed.out)) == (0, {"ann": "1", "bob": "2"})


@pytest.fixture
def held_at_b(space):
    """Returns a command, and a function that starts it and returns once its row `b` hangs."""
    space.tasklet(action("say", ["sh", "-c", SAY, "$WORD"], complete_task=True))
    space.write("rows.csv", "word\na\nb\nc\n")
    script = space.script({"say": None}, {"task_complete": "checked"})
    words = "run", "task.yml", "-G", script, "--each", "rows.csv"

    def start(*flags):
        space.write("notes", "")
        space.write("hold-b", "")
        process = space.spawn(*words, *flags)
        until(lambda: "b" in space.read("notes"))
        (space.folder / "hold-b").rename(space.folder / "was-held")
        return process

    return words, start


def test_a_killed_redo_is_carried_on_by_the_same_command(space, held_at_b):
    words, start = held_at_b
    space.cli(*words)
    process = start("--redo", "all")
    process.kill()
    process.communicate()
    space.cli("report", only_entry(space)["run_id"], "-o", "now.csv")
    assert results(space.read("now.csv"), "word") == {"a": "a", "b": "b", "c": "c"}
    assert space.cli(*words, "--redo", "all").code == 0
    assert space.read("notes").split() == ["a", "b", "c"]


def test_cancel_stops_a_batch_in_another_process_and_resume_goes_on(space, held_at_b, database):
    words, start = held_at_b
    process = start()
    try:
        batch = only_entry(space)
        assert (batch["status"], space.cli(*words).code) == ("running", 2)
        assert space.cli("rm", batch["run_id"]).code == 2
        assert space.cli("cancel", batch["run_id"]).code == 0
        process.communicate(timeout=20)
    finally:
        process.kill()
    assert process.returncode == 130
    assert only_entry(space)["counts"] == {"complete": 1, "cancelled": 1, "queued": 1}
    assert space.cli("resume", batch["run_id"]).code == 0
    assert space.read("notes").split() == ["a", "b", "c"]


def test_show_report_and_rm_take_a_batch(space, pay, database):
    space.tasklet(PAY | {"confirm": True})
    space.write("rows.csv", "who\n<b>ann\nbob\n")
    pay("--limit", 1, "--yes")
    waiting = rows(pay().out)[1]["run_id"]
    batch = only_entry(space)["run_id"]
    shown = space.cli("show", batch[:9]).out
    assert "1 complete, 1 paused" in shown and waiting in shown
    space.cli("report", batch, "-o", "page.html")
    assert "&lt;b&gt;ann" in space.read("page.html")
    assert space.cli("resume", batch, "--approve").code == 2
    assert space.cli("resume", batch, "--temperature", 1).code == 2
    assert "kept" in space.cli("rm", "--status", "paused").err
    assert space.cli("rm", batch).code == 0
    assert (space.cli("runs", "--json").json, space.cli("show", waiting).code) == ([], 2)


def test_an_answered_row_reaches_the_results_unless_they_were_edited(space, pay):
    space.tasklet(PAY | {"confirm": True})
    space.write("rows.csv", "who\nann\nbob\n")
    pay("-o", "out.csv")
    first, second = rows(space.read("out.csv"))
    space.cli("resume", first["run_id"], "--approve")
    assert results(space.read("out.csv")) == {"ann": "1", "bob": ""}
    space.write("out.csv", "my own notes")
    printed = space.cli("resume", second["run_id"], "--approve")
    assert (space.read("out.csv"), "left alone" in printed.err) == ("my own notes", True)


def test_a_secret_cell_is_not_stored_with_the_batch(space):
    space.tasklet(action("say", "echo $WORD", complete_task=True), secrets=["WORD"])
    space.write("rows.csv", "word\nhunter2\nswordfish\n")
    space.cli("run", "task.yml", "-G", space.script({"say": None}), "--each", "rows.csv")
    with closing(sqlite3.connect(data_folder() / "runs.db")) as database:
        dump = "".join(database.iterdump())
    assert "batch_rows" in dump and "hunter2" not in dump and "swordfish" not in dump


def load_batch(space, name, postgres=None):
    """Loads a batch whose two rows for ann are paid, whose bob waits, and whose cy is to come."""
    dump = (FIXTURES / name).read_text().replace("/FOLDER", str(space.folder))
    if postgres:
        postgres.load(space.write("dump.sql", dump.encode()))
    else:
        with closing(sqlite3.connect(data_folder() / "runs.db")) as database:
            database.executescript(dump)
    paying = {"name": "pay", "tool": OLD_PAY, "complete_task": True, "confirm": True}
    keys = {"name": "batch-fixture", "system_prompt": "You pay.", "prompt": "Pay $WHO."}
    space.write("task.yml", keys | {"functions": [{"actions": [paying]}]})
    space.write("terms.txt", "terms\n")
    space.write("rows.csv", "who,note\nann,a\nann,b\nbob,c\ncy,d\n")
    return "run", "task.yml", "-G", space.script({"pay": None}), "--attach", "terms.txt", "--yes"


def test_a_batch_of_an_earlier_release_goes_on_and_joins_one_batch_only(space):
    words = load_batch(space, "batch-007.sql")
    printed = space.cli(*words, "--each", "rows.csv")
    assert (printed.code, paid(space), only_entry(space)["rows"]) == (0, ["bob", "cy"], 4)
    assert rows(printed.out)[0]["run_id"] == "row-0a93d3915d5a"
    space.write("april.csv", "who\nann\n")
    assert (space.cli(*words, "--each", "april.csv").code, paid(space)[2:]) == (0, ["ann"])


def test_old_runs_of_a_changed_tasklet_are_told_of_before_any_row_runs(space):
    words = load_batch(space, "batch-007.sql")
    space.write("task.yml", space.read("task.yml").replace("You pay.", "You pay at once."))
    errors = space.cli(*words, "--each", "rows.csv").err
    assert errors.index("ran 3 rows with another version") < errors.index("[1/4]")


def test_a_redo_that_was_left_to_workers_ends_when_they_finish(space, pay, monkeypatch):
    def work(batch, job, notify):
        batch.recipe.queue = None
        LocalRunner(batch, job).run(lambda *_: None)

    monkeypatch.setattr("graph_nerve.runs.batch.queued.queue_rows", work)
    monkeypatch.setattr("graph_nerve.runs.queue.temporal.require_shared_store", lambda: None)
    monkeypatch.setattr("graph_nerve.runs.queue.submit.config_for_workers", new_config)
    space.write("rows.csv", "who\nann\n")
    words = "submit", "task.yml", "-G", space.script({"pay": None}), "--each", "rows.csv"
    for count in (1, 2):
        printed = space.cli(*words, "--redo", "all")
        assert (printed.code, len(paid(space))) == (0, count), printed.err


def test_listing_batches_imports_nothing_that_runs_them():
    code = "import sys, graph_nerve.runs.batch.batch; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"httpx", "langgraph_sdk", "graph_nerve.actions"}.intersection(loaded)


def test_an_old_run_with_another_attachment_is_not_taken_up(space):
    words = load_batch(space, "batch-007.sql")
    space.write("terms.txt", "other terms\n")
    with closing(sqlite3.connect(data_folder() / "runs.db")) as database, database:
        database.execute("UPDATE runs SET created = 1")  # Whatever this machine's clock says.
    space.cli(*words, "--each", "rows.csv", "--limit", 1)
    assert paid(space) == ["ann"]


@pytest.mark.parametrize("name", ["009", pytest.param("009-postgres", marks=pytest.mark.live)])
def test_a_stored_batch_opens_and_goes_on(space, request, name):
    postgres = request.getfixturevalue("postgres") if "postgres" in name else None
    load_batch(space, f"batch-{name}.sql", postgres)
    batch = only_entry(space)
    assert batch["counts"] == {"complete": 2, "paused": 1, "queued": 1}
    printed = space.cli("resume", batch["run_id"], "--yes")
    assert [row["result"] for row in rows(printed.out)] == ["paid ann", "paid ann", "paid bob"]
    assert paid(space) == ["bob"]


def test_the_digests_of_rows_never_change(space):
    """They are stored, so a change would make each row of every stored batch new."""
    load_batch(space, "batch-009.sql")
    words = "run", "task.yml", "--attach", "terms.txt", "--each", "rows.csv"
    space.cli(*words, "-G", "replay:///absent.yml", "--redo", "failed")
    with closing(sqlite3.connect(data_folder() / "runs.db")) as database:
        sql = "SELECT body ->> 'digest', cells_digest FROM batch_rows ORDER BY rowid DESC LIMIT 1"
        assert database.execute(sql).fetchall() == [
            ("885a3d7ff97b7039601a09a886f6f2cc", "93df263eacb03d5a")
        ]


def test_a_row_that_is_answered_on_the_page_reaches_the_results(space, pay):
    space.tasklet(PAY | {"confirm": True})
    space.write("rows.csv", "who\nann\n")
    pay("-o", "out.csv")
    run_id = rows(space.read("out.csv"))[0]["run_id"]
    with Served(space, command="ui") as ui:
        browser = ui.browse(ui.own_token)
        form = hidden(browser.get(f"/page/{run_id}")) | {"approve": "yes"}
        browser.post(f"/page/{run_id}/answer", data=form)
        until(lambda: "complete" in space.read("out.csv"))
    assert results(space.read("out.csv")) == {"ann": "1"}
