"""Which batch a command belongs to, and which of its rows are new."""

import openpyxl
import pytest

from tests.runs.test_batch import rows
from tests.support import action

PAY = action("pay", ["sh", "-c", 'echo "$$0" >> paid; wc -l < paid', "$WHO"], complete_task=True)


@pytest.fixture
def pay(space):
    """Returns a function that runs a paying tasklet. A row's result is its place in `paid`."""
    space.tasklet(PAY)
    space.write("paid", "")
    script = space.script({"pay": None})

    def run(*flags, source="rows.csv"):
        return space.cli("run", "task.yml", "-G", script, "--each", source, *flags)

    return run


def paid(space):
    return space.read("paid").split()


def results(text, column="who"):
    return {row[column]: row["result"].strip() for row in rows(text)}


def test_equal_rows_are_each_done_once_after_a_stop(space, pay):
    """https://github.com/NousResearch/hermes-agent/issues/86523"""
    space.write("rows.csv", "who\nann\nann\nann\n")
    pay("--limit", 1)
    assert (pay().code, paid(space)) == (0, ["ann"] * 3)


def test_rows_keep_their_own_results_when_the_file_is_sorted_and_annotated(space, pay):
    """https://github.com/NousResearch/hermes-agent/pull/95346"""
    space.write("rows.csv", "id,who,note\n1,ann,\n2,ann,\n3,bob,\n")
    pay()
    space.write("rows.csv", "id,who,note\n4,ann,\n3,bob,checked\n2,ann,\n1,ann,\n")
    printed = pay()
    assert results(printed.out, "id") == {"1": "1", "2": "2", "3": "3", "4": "4"}
    assert "1 of 4 rows is new" in printed.err


def test_resume_keeps_the_model_and_the_flags_that_the_batch_began_with(space):
    """https://github.com/frankbria/codeframe/issues/741"""
    space.tasklet(PAY | {"confirm": True})
    space.write("rows.csv", "who\nann\nbob\n")
    script = space.script({"pay": None})
    space.cli("run", "task.yml", "-G", script, "--each", "rows.csv", "-o", "out.csv")
    [batch] = space.cli("runs", "--json").json
    assert space.cli("resume", batch["run_id"], "--yes").code == 0
    assert results(space.read("out.csv")) == {"ann": "1", "bob": "2"}


def test_resume_needs_neither_the_input_nor_the_tasklets_file(space, pay):
    """https://github.com/promptfoo/promptfoo/pull/10893"""
    space.script()
    space.write("rows.csv", "who\n" + "ann\n" * 12)
    assert "10 rows in a row failed" in pay().err
    space.script({"pay": None})
    for name in ("rows.csv", "task.yml"):
        (space.folder / name).unlink()
    printed = space.cli("resume", space.cli("runs", "--json").json[0]["run_id"])
    assert (printed.code, paid(space), len(rows(printed.out))) == (0, ["ann"] * 12, 12)


def test_an_equal_row_of_another_file_runs(space, pay):
    space.write("march.csv", "who\nann\n")
    space.write("april.csv", "who\nann\nbob\n")
    assert [pay(source=name).code for name in ("march.csv", "april.csv")] == [0, 0]
    assert paid(space) == ["ann", "ann", "bob"]


def test_each_sheet_is_a_batch_whether_or_not_it_was_named(space, pay):
    book = openpyxl.Workbook()
    book.remove(book.active)

    def add_sheet(name):
        sheet = book.create_sheet(name)
        sheet.append(["who"])
        sheet.append(["ann"])
        book.save(space.folder / "pay.xlsx")

    add_sheet("March")
    pay(source="pay.xlsx")
    add_sheet("April")
    codes = [pay("--sheet", name, source="pay.xlsx").code for name in ("march", "April")]
    assert (codes, paid(space)) == ([2, 0], ["ann", "ann"])


def test_a_finished_batch_with_actions_writes_its_results_and_names_redo(space, pay):
    space.write("rows.csv", "who\nann\n")
    pay()
    printed = pay("-o", "out.csv", source=space.folder / "rows.csv")
    assert (printed.code, paid(space), results(space.read("out.csv"))) == (2, ["ann"], {"ann": "1"})
    assert "--redo" in printed.err and "the results are from 20" in printed.err


@pytest.mark.parametrize(
    ("keys", "flags", "is_new"),
    [
        ({"limits": {"steps": 9}}, [], False),
        ({"description": "Pays.", "name": "payer", "timeout": 9}, [], False),
        ({"hooks": {"before_call": "true"}}, ["--max-iterations", 9, "--yes"], False),
        ({"system_prompt": "You pay."}, [], True),
        ({}, ["-P", "Pay now."], True),
        ({}, ["--temperature", 0], True),
        ({}, ["--attach", "rows.csv"], True),
    ],
)
def test_only_another_request_or_action_makes_a_row_new(space, pay, keys, flags, is_new):
    space.write("rows.csv", "who\nann\n")
    pay()
    space.tasklet(PAY, **keys)
    printed = pay(*flags)
    assert (len(paid(space)), f"{int(is_new)} of 1 rows" in printed.err) == (1 + is_new, True)


def test_a_stopped_row_goes_on_under_the_tasklets_new_limit(space, pay):
    space.script({"save_memory": {"key": "a", "payload": "b"}}, {"pay": None})
    space.write("rows.csv", "who\nann\n")
    space.tasklet(PAY, limits={"steps": 1})
    [first] = rows(pay().out)
    space.tasklet(PAY, limits={"steps": 2})
    [second] = rows(pay().out)
    assert (first["status"], second["status"]) == ("limit", "complete")
    assert first["run_id"] == second["run_id"]


def test_a_row_that_was_taken_out_or_a_prompt_that_is_put_back_runs_no_more(space, pay):
    space.write("rows.csv", "who\nann\nbob\n")
    pay()
    space.write("rows.csv", "who\nbob\n")
    pay("-P", "Pay again.")
    space.write("rows.csv", "who\nbob\nann\n")
    assert (results(pay().out), len(paid(space))) == ({"ann": "1", "bob": "2"}, 3)


def test_a_limit_loses_no_finished_result(space, pay):
    space.write("rows.csv", "who\nann\nbob\ncy\n")
    pay("-o", "out.csv")
    pay("--limit", 1, "-o", "out.csv")
    assert results(space.read("out.csv")) == {"ann": "1", "bob": "2", "cy": "3"}
    assert pay("--limit", 1, "-o", "out.csv", "-P", "Pay again.").code == 0
    assert results(space.read("out.csv")) == {"ann": "4", "bob": "2", "cy": "3"}
    marks = ["earlier round" in row["reason"] for row in rows(space.read("out.csv"))]
    assert marks == [False, True, True]


def test_a_paused_run_whose_row_has_changed_can_no_longer_act(space, pay):
    space.tasklet(PAY | {"confirm": True})
    space.write("rows.csv", "who\nanne\n")
    [old] = rows(pay().out)
    space.write("rows.csv", "who\nann\n")
    pay("--yes")
    assert (space.cli("resume", old["run_id"], "--approve").code, paid(space)) == (2, ["ann"])


def test_a_skipped_row_runs_only_with_all_rows(space, pay):
    space.write("rows.csv", "who,amount\nann,120.50\nbob,80.00\ncy,45.00\nTotal,245.50\n")
    printed = pay()
    assert (printed.code, rows(printed.out)[3]["status"]) == (0, "skipped")
    assert "total" in rows(printed.out)[3]["reason"]
    assert (pay("--all-rows").code, paid(space)) == (0, ["ann", "bob", "cy", "Total"])
