"""A batch's file of results, and its progress bar."""

import os
import pty
import signal
from contextlib import suppress
from datetime import datetime

import openpyxl
import pytest
from openpyxl.utils.escape import unescape

from tests.runs.test_batch import SAY, rows
from tests.support import action, until

FIELDS = {
    "zip": {"type": "string"},
    "total": {"type": "number"},
    "paid": {"type": "boolean"},
    "due": {"type": "string", "format": "date"},
    "status": {"type": ["string", "null"]},
}
ANSWER = {"zip": "00501", "total": -12.5, "paid": True, "due": "2026-03-01", "status": None}
DONE = {"task_complete": {"result": ANSWER}}
OUTPUT = {"type": "object", "properties": FIELDS}


def sheet(space, name="results"):
    header, *body = openpyxl.load_workbook(space.folder / "out.xlsx")[name].iter_rows()
    return [{name.value: cell for name, cell in zip(header, row, strict=True)} for row in body]


def answer_with(space, text):
    """Runs two rows whose `zip` is `text`, and returns the first row of the workbook."""
    space.tasklet(using=["task"], prompt="Do $WORD", output=OUTPUT)
    space.write("rows.csv", "word\n00501\nb\n")
    script = space.script({"task_complete": {"result": ANSWER | {"zip": text}}})
    printed = space.cli("run", "task.yml", "-G", script, "--each", "rows.csv", "-o", "out.xlsx")
    assert printed.code == 0
    return sheet(space)[0], printed.err


@pytest.mark.parametrize("text", ["00501", "=1+1", "#N/A", "4006381333931000123", "2026-03-01"])
def test_text_stays_text(space, text):
    """As in https://github.com/openfoodfacts/openfoodfacts-server/pull/9011."""
    row, _ = answer_with(space, text)
    assert (row["zip"].value, row["zip"].data_type, row["word"].value) == (text, "s", "00501")


def test_control_characters_are_kept(space):
    """As in https://github.com/baserow/baserow/issues/4849."""
    text = "\x1b[1mnet\x0b 30\r\n_x0041_\uffff"
    assert unescape(answer_with(space, text)[0]["zip"].value) == text


@pytest.mark.parametrize("text", ["line\r\n" * 5000, "😀" * 17_000], ids=["crlf", "emoji"])
def test_a_text_too_long_for_a_cell_is_whole_in_a_second_sheet(space, text):
    """As in https://github.com/jmcnamara/XlsxWriter/issues/812."""
    row, said = answer_with(space, text)
    parts = [
        one for one in sheet(space, "long cells") if one["cell"].value == row["zip"].coordinate
    ]
    assert "".join(unescape(one["text"].value) for one in parts) == text
    assert row["zip"].value.startswith("[cut: ") and "too long" in said


def test_limit_tries_the_first_rows_and_the_bar_counts_them(space):
    space.tasklet(using=["task"], prompt="$N", inputs={"N": {"type": "integer"}}, output=OUTPUT)
    space.write("rows.csv", "n\n1\nbad\n3\n")
    words = "run", "task.yml", "-G", space.script(DONE), "--each", "rows.csv"
    reader, writer = pty.openpty()
    process = space.spawn(*words, "--limit", 2, stderr=writer, env=os.environ | {"TERM": "xterm"})
    os.close(writer)
    shown = b""
    with suppress(OSError), os.fdopen(reader, "rb", buffering=0) as terminal:
        while data := terminal.read(4096):
            shown += data
    table = rows(process.communicate(timeout=30)[0])
    assert [(row["total"], row["due"]) for row in table] == [("-12.5", "2026-03-01"), ("", "")]
    assert b"2/2 done, 1 failed, " in shown and b"leaves out 1 of 3" in shown
    assert "1 of 3 rows were finished before" in space.cli(*words).err


def test_ctrl_c_again_and_again_leaves_a_whole_file(space):
    space.tasklet(action("say", ["sh", "-c", SAY, "$WORD"], complete_task=True))
    space.write("rows.csv", "word\n" + "a\n" * 200)
    space.write("out.xlsx", "old")
    words = "-G", space.script({"say": None}), "--each", "rows.csv", "--concurrency", 8
    process = space.spawn("run", "task.yml", *words, "-o", "out.xlsx")
    until((space.folder / "notes").exists)

    def press():
        process.send_signal(signal.SIGINT)
        return (space.folder / "out.xlsx").read_bytes() != b"old"

    until(press)
    errors = process.communicate(timeout=30)[1]
    assert process.returncode in (130, -signal.SIGINT), errors
    assert len(sheet(space)) == 200


def test_a_messy_workbook_is_killed_half_way_and_comes_out_typed(space):
    book = openpyxl.Workbook()
    for line in (["Orders, spring"], [], ["Word", "Count", "Note"]):
        book.active.append(line)
    for n in range(20):
        book.active.append([f"w{n}", "many" if n == 7 else n, None if n % 3 else "rush"])
    book.save(space.folder / "orders.xlsx")
    keys = {"inputs": {"COUNT": {"type": "integer"}}, "output": OUTPUT, "using": ["task"]}
    say = action("say", ["sh", "-c", SAY, "$WORD"])
    space.tasklet(say, prompt="Do $COUNT, $NOTE", **keys)
    script = space.script({"say": None}, DONE)
    words = "run", "task.yml", "-G", script, "--each", "orders.xlsx", "-o", "out.xlsx"
    hold, notes = space.write("hold-w10", ""), space.write("notes", "")
    process = space.spawn(*words)
    try:
        until(lambda: "w10" in notes.read_text())
    finally:
        process.kill()
        process.communicate()
    hold.unlink()
    assert space.cli(*words).code == 3
    assert notes.read_text().split() == [f"w{n}" for n in range(20) if n != 7]
    table = [{name: cell.value for name, cell in row.items()} for row in sheet(space)]
    assert [row["Word"] for row in table] == [f"w{n}" for n in range(20)]
    bad = table.pop(7)
    assert [row["Count"] for row in table] == [n for n in range(20) if n != 7]
    assert (bad["status"], bad["total"], "orders.xlsx:11" in bad["reason"]) == (
        "failed",
        None,
        True,
    )
    names = "status", "zip", "total", "paid", "due", "output_status"
    assert {tuple(map(row.get, names)) for row in table} == {
        ("complete", "00501", -12.5, True, datetime(2026, 3, 1), None)
    }


def test_a_text_that_is_wider_than_its_column_is_wrapped(space):
    space.tasklet(using=["task"], prompt="Greet $NAME")
    space.write("rows.csv", f"name\nAda\n{'a long name ' * 10}\n")
    script = space.script({"task_complete": "hi"})
    space.cli("run", "task.yml", "-G", script, "--each", "rows.csv", "-o", "out.xlsx")
    sheet = openpyxl.load_workbook(space.folder / "out.xlsx").active
    assert [bool(sheet[cell].alignment.wrap_text) for cell in ("A2", "A3")] == [False, True]
