"""`run --each`: one run for each row, on this machine."""

import csv
import io
import json

import pytest

from tests.support import END, PNG, action, echo, until
from tests.support.server import error
from tests.support.vendors import THOUGHT

SAY = 'echo "$$0" >> notes; test ! -e "hold-$$0" || sleep 60; printf %s "$$0"'


@pytest.fixture
def batch(space):
    """Writes a tasklet that gives its variable back, and returns the command's words."""
    space.tasklet(action("say", ["sh", "-c", SAY, "$WORD"], complete_task=True))
    return "run", "task.yml", "-G", space.script({"say": None}), "--each", "rows.csv"


def rows(text):
    return list(csv.DictReader(io.StringIO(text.removeprefix("\ufeff"))))


def test_results_stand_beside_the_input_in_order_and_stay_text(space, batch, database):
    words = ["=1+1", "café", "café", "@cmd", "-5", "two\nlines"]
    lines = "".join(f'{n};;"{word}";open\r\n' for n, word in enumerate(words))
    space.write("rows.csv", f"\ufeffTickets\r\n\r\nid;note;Word;Status\r\n{lines}".encode())
    printed = space.cli(*batch, "--concurrency", 3, "-o", "out.csv")
    table = rows(space.read("out.csv"))
    assert (printed.code, printed.out, "6 complete" in printed.err) == (0, "", True)
    assert [*table[0]] == [
        "id",
        "note",
        "Word",
        "Status",
        "run_status",
        "result",
        "reason",
        "run_id",
        "actions_ran",
        "actions_failed",
        "actions_unknown",
    ]
    assert [row["result"] for row in table] == ["'=1+1", "café", "café", "'@cmd", *words[4:]]
    assert len({row["run_id"] for row in table}) == 6
    space.cli(*batch, "-o", "out.jsonl")
    assert [json.loads(line)["result"] for line in space.read("out.jsonl").splitlines()] == words


def test_rows_run_at_once(space, batch):
    meet = "touch at-$$0; until [ $(ls at-* | wc -l) -ge 3 ]; do sleep 0.02; done"
    space.tasklet(action("say", ["sh", "-c", meet, "$WORD"], complete_task=True), timeout=20)
    space.write("rows.csv", "word\na\nb\nc\n")
    assert space.cli(*batch, "--concurrency", 3).code == 0


@pytest.mark.parametrize("signal", [2, 9])
def test_the_same_command_does_only_the_unfinished_rows(space, batch, signal):
    space.script({"say": None}, {"task_complete": "checked"})
    space.write("rows.csv", "word\na\nb\nc\n")
    hold = space.write("hold-b", "")
    process = space.spawn(*batch, "-o", "out.csv")
    until(lambda: (space.folder / "notes").exists() and "b" in space.read("notes"))
    process.send_signal(signal)
    process.communicate(timeout=20)
    if signal == 2:
        statuses = [row["status"] for row in rows(space.read("out.csv"))]
        assert (process.returncode, statuses) == (130, ["complete", "interrupted", "queued"])
    hold.unlink()
    space.write("rows.csv", "word\nnew\na\nb\nc\n")
    printed = space.cli(*batch)
    assert [row["result"] for row in rows(printed.out)] == ["new", "a", "checked", "c"]
    assert space.read("notes").split() == ["a", "b", "new", "c"]
    assert space.cli(*batch, "--run-id", "again").code == 0
    assert len(space.read("notes").split()) == 8


def test_moving_a_column_or_adding_an_empty_one_repeats_no_row(space, batch):
    space.tasklet(action("say", ["sh", "-c", SAY, "$WORD$MORE"], complete_task=True))
    for content in ("word,more\na,b\n", "more,remarks,word\nb,,a\n"):
        space.write("rows.csv", content)
        assert (rows(space.cli(*batch).out)[0]["result"], space.read("notes")) == ("ab", "ab\n")


def test_a_row_that_needs_approval_pauses_and_the_batch_says_so(space, batch):
    space.tasklet(action("say", "echo $WORD", complete_task=True, confirm=True))
    space.write("rows.csv", "word\na\nb\n")
    printed = space.cli(*batch)
    assert (printed.code, "2 paused" in printed.err) == (4, True)
    assert space.cli("resume", rows(printed.out)[1]["run_id"], "--approve").out == "b\n"
    assert [run["status"] for run in space.cli(*batch, "--json").json] == ["paused", "complete"]
    assert space.cli(*batch, "--yes").code == 0


def test_a_batch_stops_when_every_row_fails(space, batch):
    space.script()
    space.write("rows.csv", "word\n" + "a\n" * 40)
    printed = space.cli(*batch)
    assert (printed.code, "10 rows in a row failed" in printed.err) == (3, True)
    assert rows(printed.out)[-1]["status"] == "queued"


def test_a_secret_column_is_masked_in_the_results(space, batch):
    space.tasklet(action("say", "echo $WORD", complete_task=True), secrets=["WORD"])
    space.write("rows.csv", "word\nhunter2\nswordfish\n")
    printed = space.cli(*batch)
    assert (printed.code, len(rows(printed.out)), "hunter2" in printed.out) == (0, 2, False)


@pytest.mark.parametrize(
    ("content", "flags", "message"),
    [
        ("word\na\n", ["--limit", 0], "1 or more"),
        ("word\na\n", ["--sheet", "Orders"], "only a workbook has sheets"),
        ("word\na\n", ["--encoding", "latin-99"], "is no encoding"),
        ("word\na\n", ["-o", "rows.csv"], "would replace the input"),
        ("word\na\n", ["-o", "out.ods"], ".csv, .xlsx or .jsonl"),
        ("word\na\n", ["-o", "absent/out.csv"], "can't write"),
        ("word\na\n", ["--concurrency", 0], "from 1 to"),
    ],
)
def test_a_wrong_batch_runs_nothing(space, batch, content, flags, message):
    space.write("rows.csv", content)
    printed = space.cli(*batch, *flags)
    assert (printed.code, message in printed.err, space.read("rows.csv")) == (2, True, content)
    assert not (space.folder / "notes").exists()


def test_a_picture_refused_in_one_row_is_sent_in_the_next(space, server):
    space.tasklet(using=["task"], prompt="Do $WORD.")
    space.write("rows.csv", "word\na\nb\n")
    server.script(error(400, "unknown variant `image_url`"), END, END)
    words = ["--each", "rows.csv", "--attach", space.write("dot.png", PNG)]
    assert space.cli("run", "task.yml", "-G", server.generator(), *words).code == 3
    assert ["data:image" in request.text for request in server.requests] == [True, True]


def test_thinking_refused_in_one_row_is_sent_back_in_the_next(space, vendors):
    def refuse(request):
        vendors.issued.clear()
        return error(400, "messages.1.content.0: Invalid `signature` in `thinking` block")(request)

    space.tasklet(action("echo", payload="x"), using=["task"], prompt="Do $WORD.")
    space.write("rows.csv", "word\na\nb\n")
    vendors.script(echo("a"), refuse, END, echo("b"), END)
    generator = vendors.generator("anthropic")
    assert space.cli("run", "task.yml", "-G", generator, "--each", "rows.csv").code == 0
    has_thought = [THOUGHT in json.dumps(one.body) for one in vendors.requests]
    assert has_thought == [False, True, False, False, True]
