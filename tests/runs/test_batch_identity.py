"""Which batch a command belongs to, and which of its rows are new."""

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
