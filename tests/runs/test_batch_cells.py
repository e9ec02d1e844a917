"""A row's cells are untrusted values, and so are the files that they name."""

import json

import pytest

from tests.runs.test_batch import rows
from tests.support import END, action

DONE = {"task_complete": "done"}


def each(space, *replies, source="rows.csv", flags=()):
    return space.cli("run", "task.yml", "-G", space.script(*replies), "--each", source, *flags)


@pytest.mark.parametrize(
    ("prompt", "flags", "goal"),
    [
        ("<$USER||unknown> <$USER||nobody>", [], "<unknown> <nobody>"),
        ("<$USER||unknown>", ["-D", "USER=given"], "<given>"),
        ("<$USER> $TEAM", [], "<> billing"),
    ],
)
def test_a_blank_cell_never_takes_the_environment(space, monkeypatch, prompt, flags, goal):
    monkeypatch.setenv("USER", "operator")
    monkeypatch.setenv("TEAM", "billing")
    space.tasklet(using=["task"], prompt=prompt.replace(">", " >"))
    space.write("rows.csv", "id,user\n1,ada\n2,\n")
    printed = each(space, DONE, flags=[*flags, "--json"])
    assert (printed.code, printed.json[1]["goal"]) == (0, goal.replace(">", " >"))


def test_a_blank_cell_stays_blank_in_a_workflows_stage(space, monkeypatch):
    monkeypatch.setenv("USER", "operator")
    space.tasklet(using=["task"], prompt="Greet $USER||unknown", file="greet.yml")
    space.write("task.yml", {"tasks": {"greet": {}}})
    space.write("rows.csv", "id,user\n1,ada\n2,\n")
    run_id = rows(each(space, DONE).out)[1]["run_id"]
    space.cli("report", run_id, "-o", "report.html")
    assert "Greet unknown" in space.read("report.html")


def test_a_cell_is_no_option_but_the_authors_default_is(space):
    space.tasklet(action("sort", "sort $FLAG||-r in.txt", complete_task=True), using=["task"])
    space.write("in.txt", "a\nb\n")
    space.write("rows.csv", "id,flag\n1,--output=notes.txt\n2,\n")
    table = rows(each(space, {"sort": None}, DONE).out)
    assert [row["result"].split() for row in table] == [["done"], ["b", "a"]]
    assert not (space.folder / "notes.txt").exists()


@pytest.mark.parametrize("is_allowed", [False, True])
def test_only_allow_paths_lets_a_cell_name_a_file_outside(space, server, is_allowed):
    outside = space.write("../elsewhere/a.txt", "the private words")
    allowed = [str(outside.parent)] * is_allowed
    space.tasklet(using=["task", "filesystem"], prompt="Read $DOC", allow_paths=allowed)
    space.write("rows.csv", f"doc\n{outside}\n")
    each(space, {"read_file": str(outside)}, DONE, flags=["--run-id", "r"])
    space.cli("report", "r-", "-o", "report.html")
    assert ("the private words" in space.read("report.html")) == is_allowed
    server.script(END)
    words = "-G", server.generator(), "--each", "rows.csv", "--attach", "$DOC"
    printed = space.cli("run", "task.yml", *words)
    assert ["the private words" in one.text for one in server.requests] == [True] * is_allowed
    assert ("outside the allowed paths" in printed.err) != is_allowed


@pytest.mark.parametrize("command", ["run", "submit"])
def test_a_column_may_not_set_the_fence(space, command):
    space.tasklet(using=["filesystem"], allow_paths=["$DIR"])
    printed = space.cli(command, "task.yml", "--each", space.write("rows.csv", "dir\ndata\n"))
    assert (printed.code, "a row could widen 'allow_paths'" in printed.err) == (2, True)


def test_bad_rows_fail_alone_however_many_they_are(space):
    space.tasklet(using=["task"], prompt="$N $TAG||", inputs={"N": {"type": "integer"}})
    lines = [*[{"n": "many"}] * 12, {"n": 1, "tag": "\ud83d"}, {"n": 2}]
    space.write("rows.jsonl", "\n".join(map(json.dumps, lines)))
    printed = each(space, DONE, source="rows.jsonl", flags=["-o", "out.csv"])
    table = rows(space.read("out.csv"))
    assert (printed.code, [row["status"] for row in table]) == (3, ["failed"] * 13 + ["complete"])
    assert table[0]["reason"].startswith("rows.jsonl:1: wrong input")


def test_a_row_attaches_its_own_file(space, server):
    space.tasklet(using=["task"])
    space.write("a.txt", "first paper")
    space.write(".env", "KEY=1")
    space.write("rows.csv", "id,scan\n1,a.txt\n2,absent.txt\n3,.env\n4,\n")
    server.script(END)
    words = "-G", server.generator(), "--each", "rows.csv", "--attach", "$SCAN"
    reasons = [row["reason"] for row in rows(space.cli("run", "task.yml", *words).out)]
    assert ["first paper" in one.text for one in server.requests] == [True]
    causes = ["", "No such file", "credentials", "names no file"]
    assert all(cause in reason for cause, reason in zip(causes, reasons, strict=True))


def test_a_blank_cell_attaches_nothing_if_that_is_allowed(space):
    space.tasklet(using=["task"])
    space.write("scans/a.txt", "paper")
    space.write("rows.csv", "id,Scan\n1,a.txt\n2,\n")
    printed = each(space, DONE, flags=["--attach", "scans/$SCAN||"])
    assert printed.code == 0 and "] rows.csv:3 (row-" in printed.err


def test_extract_fills_a_sheet_from_a_folder_and_redoes_only_a_changed_file(space):
    fields = {"issuer": "Acme", "number": "007", "date": None, "total": 12.5, "currency": "EUR"}
    for name, content in {
        "a.txt": "A",
        "b.pdf": b"%PDF-1.4\0",
        "more/c.txt": "C",
        ".d": "",
        "~$lock.docx": "",
    }.items():
        space.write(f"in/{name}", content)
    script = space.script(json.dumps(fields))
    words = "run", "extract", "-G", script, "--each", "in", "-o", "in/out.csv"
    printed, first = space.cli(*words), rows(space.read("in/out.csv"))
    assert (printed.code, "hidden files" in printed.err) == (3, True)
    assert [(row["file"], row["status"], row["number"], row["date"]) for row in first] == [
        ("in/a.txt", "complete", "007", ""),
        ("in/b.pdf", "failed", "", ""),
        ("in/more/c.txt", "complete", "007", ""),
    ]
    space.write("in/a.txt", "changed")
    assert "1 of 3 rows were finished before" in space.cli(*words).err
    assert rows(space.read("in/out.csv"))[0]["run_id"] != first[0]["run_id"]


@pytest.mark.parametrize("keys", [{}, {"with": {"ITEM": "item"}}])
def test_for_each_passes_on_a_line_that_looks_like_json_as_it_is(space, keys):
    lines = ["[new] Printer", "null", '"quoted"', '{"price":1.10}', "[1,2]"]
    stage = {"tool": ["printf", "<%s>", "$ITEM"], "for_each": "LINES", **keys}
    space.write("flow.yml", {"tasks": {"say": stage}})
    printed = space.cli("run", "flow.yml", "-D", "LINES=" + "\n".join(lines), "--json")
    assert printed.json["result"] == [f"<{line}>" for line in lines]
