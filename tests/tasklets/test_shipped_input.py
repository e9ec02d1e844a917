"""The shipped tasklets on input as it comes: large, empty, missing, compressed or not UTF-8."""

import bz2
import csv
import gzip
import io
import lzma
import random
import sqlite3
import subprocess
from contextlib import closing

import openpyxl
import pytest

from graph_nerve.spec.locate import SHIPPED
from tests.support import DONE

LOG = "INFO up\nWARN disk 99%\nERROR write failed\n"
FINDING = {"task_complete": {"result": {"evidence": "", "cause": "", "severity": "none"}}}
NOISE = random.Random(1).randbytes(5000)
FIELDS = '{"issuer": "Acme", "number": null, "date": null, "total": 5, "currency": "EUR"}'


def investigate(space, name, content, *steps):
    space.write(name, content)
    return space.play(*steps, FINDING, tasklet="log_investigator", variables={"LOG": name}).outputs


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("app.log.1.gz", gzip.compress(LOG.encode())),
        ("app.log.bz2", bz2.compress(LOG.encode("utf-8-sig"))),
        ("app.log.xz", lzma.compress(LOG.replace("\n", "\r\n").encode("utf-16"))),
        ("no-mark.log", LOG.encode("utf-16-le")),
    ],
    ids=["gz", "bz2 with a mark", "xz of UTF-16", "UTF-16 with no mark"],
)
def test_a_log_reads_the_same_however_it_is_stored(space, name, content):
    errors = investigate(space, name, content)[0]
    assert errors == "1-INFO up\n2-WARN disk 99%\n3:ERROR write failed"


def test_nul_and_latin_1_bytes_hide_no_line_of_a_log(space):
    """As reported in https://github.com/BurntSushi/ripgrep/issues/1398."""
    content = b"INFO up\n" + bytes(5000) + "ERROR café closed\nFATAL no disk\n".encode("latin-1")
    errors, searched, _ = investigate(space, "app.log", content, {"search_log": {"text": "café"}})
    assert "2:ERROR caf\ufffd closed\n3:FATAL no disk" in errors
    assert "1 lines are not UTF-8" in searched


def test_a_log_with_long_lines_still_fits_the_task(space):
    errors = investigate(space, "app.log", f"ERROR {'x' * 100_000}\n" * 12)[0]
    assert errors.count("[99606 more characters: search_log]") == 10


def test_a_long_log_says_what_is_left_out(space):
    content = "INFO ok\nERROR retrying\n" * 20_000 + "Out of memory: Killed process 7\n"
    searches = [{"search_log": {"text": text, "most": 2}} for text in ("retrying", "killed")]
    errors, many, last, _ = investigate(space, "a.log", content, *searches)
    assert "19991 later lines are left out (19990 with 'error', 1 with 'killed')" in errors
    assert many.startswith("2:ERROR retrying\n4:ERROR retrying\n[19998 later lines are left out")
    assert last == "40001:Out of memory: Killed process 7"


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("absent.log", None, "no such file"),
        ("blank.log", b"\n\0\0\n", "empty"),
        ("empty.gz", gzip.compress(b""), "empty"),
        ("half.gz", gzip.compress(LOG.encode() * 9000)[:-9], "ended before"),
        ("app.zst", NOISE, "binary"),
    ],
    ids=["absent", "blank", "empty archive", "half an archive", "binary"],
)
def test_no_model_is_asked_about_a_log_that_cannot_be_read(space, server, name, content, cause):
    if content is not None:
        space.write(name, content)
    printed = space.cli("run", "log_investigator", "-D", f"LOG={name}", "-G", server.generator())
    assert (printed.code, server.requests) == (2, [])
    assert name in printed.err and cause in printed.err


@pytest.fixture
def history(space):
    """A repository of 300 commits, in Latin-1, whose log is set to print in UTF-16."""
    commit = "commit refs/heads/main\ncommitter t <t@example.com> 1 +0000\nencoding ISO-8859-1\n"
    commits = "".join(f"{commit}data <<END\nCafé {number}\nEND\n" for number in range(300))
    subprocess.run(["git", "init", "-qb", "main"], check=True)
    subprocess.run(["git", "fast-import", "--quiet"], input=commits.encode("latin-1"), check=True)
    subprocess.run(["git", "config", "i18n.logOutputEncoding", "UTF-16"], check=True)


def test_release_notes_are_written_from_every_commit(space, history):
    [request] = space.play("- Notes.", tasklet="release_notes").requests
    subjects = "\n".join(f"- Café {number}" for number in reversed(range(300)))
    assert subjects in request.messages[0]["content"]


@pytest.mark.parametrize(
    ("variable", "cause"),
    [
        ("RANGE=HEAD..HEAD", "has no commits"),
        ("RANGE=v9..HEAD", "bad revision"),
        ("REPO=nowhere", "set REPO"),
        ("REPO=shallow", "--unshallow"),
    ],
)
def test_no_release_notes_are_written_without_the_commits(space, history, server, variable, cause):
    subprocess.run(
        ["git", "clone", "-q", "--depth=2", space.folder.as_uri(), "shallow"], check=True
    )
    printed = space.cli("run", "release_notes", "-D", variable, "-G", server.generator())
    assert (printed.code, server.requests) == (1, [])
    assert cause in printed.err


def test_release_notes_read_repo_inside_another_repositorys_hook(space, history, monkeypatch):
    subprocess.run(["git", "init", "-q", "other"], check=True)
    monkeypatch.setenv("GIT_DIR", str(space.folder / "other" / ".git"))
    [request] = space.play("- Notes.", tasklet="release_notes").requests
    assert "- Café 299" in request.messages[0]["content"]


def test_a_shallow_clone_that_holds_the_whole_range_gives_notes(space, history):
    subprocess.run(
        ["git", "clone", "-q", "--depth=2", space.folder.as_uri(), "shallow"], check=True
    )
    variables = {"REPO": "shallow", "RANGE": "HEAD~..HEAD"}
    assert space.play("- A.", tasklet="release_notes", variables=variables).run.status == "complete"


def workbook(**sheets):
    book, file = openpyxl.Workbook(), io.BytesIO()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(file)
    return file.getvalue()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("t.csv", "Tickets\r\n\r\nId;Text\r\n1;Café down, again\r\n".encode("utf-16")),
        ("t.csv", "text\nCafé down, again\n".encode("utf-8-sig")),
        ("t.xlsx", workbook(About=[["Our tickets"]], May=[["Text"], ["Café down, again"]])),
    ],
    ids=["UTF-16 under a title", "one column", "workbook"],
)
def test_triage_reads_a_table_as_a_batch_does(space, name, content):
    space.write(name, content)
    filed = {"task_complete": {"result": {"topic": "outage", "urgent": False}}}
    played = space.play(filed, "An outage.", tasklet="triage", variables={"TICKETS": name})
    assert "Café down, again" in played.requests[0].messages[0]["content"]
    assert played.run.result == "An outage."


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "No such file"),
        (b"", "no header row"),
        (b"id,text\n", "no tickets"),
        (b"id,body\n1,Down\n", "a column 'text'"),
        (b"id,text\n1,Down\n2,\n", "row 3 has no text"),
        (b"id,text\n1,Down, again\n", "in quotes"),
        (b'id,text\n1,"Down\n2,Slow\n', "check its quotes"),
        (b"id,text\n1,Caf\xe9\n", "line 2 is not UTF-8"),
    ],
)
def test_triage_says_why_it_cannot_sort_every_ticket(space, content, cause):
    if content is not None:
        space.write("t.csv", content)
    played = space.play("A digest.", tasklet="triage", variables={"TICKETS": "t.csv"})
    assert (played.run.status, played.requests) == ("impossible", [])
    assert cause in played.run.reason and "--" not in played.run.reason


def test_sqlite_analyst_shows_every_table_and_tells_values_apart(space):
    with closing(sqlite3.connect("shop.db")) as database:
        tables = "".join(f"CREATE TABLE t{number} (a);" for number in range(205))
        database.executescript(f"BEGIN; {tables} COMMIT")
    queries = [
        "SELECT NULL a, 'NULL' b, 'x | y' || char(10) c, CAST(x'636166e9' AS TEXT) d",
        "SELECT a FROM t0",
        "SELECT name FROM sqlite_master",
    ]
    steps = {"list_tables": None}, *({"query": sql} for sql in queries), DONE
    options = {"prompt": "What?", "variables": {"DATABASE": "shop.db"}}
    tables, values, nothing, many, _ = space.play(
        *steps, tasklet="sqlite_analyst", **options
    ).outputs
    assert tables.endswith("t204 (a)")
    assert values == 'a | b | c | d\nNULL | "NULL" | "x | y\\n" | caf\\xe9'
    assert nothing == "a\n(no rows)"
    assert "t199\n(rows after the first 200 are left out" in many


@pytest.mark.parametrize(
    ("content", "cause"), [(b"", "no tables"), (NOISE, "not a database")], ids=["empty", "binary"]
)
def test_no_model_is_asked_about_a_database_that_cannot_be_read(space, server, content, cause):
    space.write("shop.db", content)
    words = "run", "sqlite_analyst", "-P", "Sum?", "-D", "DATABASE=shop.db"
    printed = space.cli(*words, "-G", server.generator())
    assert printed.code and not server.requests
    assert cause in printed.err


@pytest.mark.parametrize(
    ("encoding", "told"), [("utf-16", "Say café."), ("latin-1", "unread bytes]\nSay caf\ufffd.")]
)
def test_the_assistant_reads_its_instructions_or_is_told_what_is_unread(space, encoding, told):
    space.write("AGENTS.md", "Say café.".encode(encoding))
    assert told in space.play(DONE, tasklet="assistant", prompt="Hi").requests[0].system


@pytest.mark.parametrize(("rows", "is_cut"), [(2, False), (3, True)])
def test_an_index_says_when_its_limit_leaves_rows_out(space, embedder, rows, is_cut):
    """The prompt assistant has such a limit, which a user's own PROMPTS may pass."""
    space.write("prompts.csv", "prompt\n" + "".join(f"cat {number}\n" for number in range(rows)))
    space.tasklet(rag={"source_path": "prompts.csv", "column": "prompt", "limit": 2})
    printed = space.cli("index", "task.yml", "-E", embedder)
    assert "2 passages" in printed.out
    assert ("prompts.csv: rows are left out" in printed.err) == is_cut


@pytest.mark.parametrize("content", [b"", gzip.compress(b"Leave", mtime=0), b"Caf\xe9"])
def test_ask_docs_asks_no_model_about_a_folder_it_cannot_read(space, server, embedder, content):
    space.write("docs/a.txt", content)
    words = "run", "ask_docs", "-P", "Leave?", "-D", "DOCS=docs", "-E", embedder
    printed = space.cli(*words, "-G", server.generator())
    assert (printed.code, server.requests) == (2, [])
    assert "nothing to index" in printed.err


@pytest.mark.parametrize("tasklet", ["extract", "flow.yml"])
def test_extract_is_refused_with_no_document(space, server, tasklet):
    space.write("flow.yml", {"tasks": {"read": {"tasklet": str(SHIPPED / "extract/task.yml")}}})
    printed = space.cli("run", tasklet, "-G", server.generator())
    assert (printed.code, server.requests) == (2, [])
    assert "--attach" in printed.err


def test_extract_takes_a_document_that_comes_as_the_prompt(space):
    assert space.play(FIELDS, tasklet="extract", prompt="Acme, 5 EUR").run.status == "complete"


def test_extract_fails_only_the_row_that_names_no_document(space):
    space.write("a.txt", "Acme, 5 EUR")
    space.write("rows.csv", "id,scan\n1,a.txt\n2,\n")
    words = "run", "extract", "--each", "rows.csv", "--attach", "$SCAN||"
    printed = space.cli(*words, "-G", space.script(FIELDS))
    statuses = [row["status"] for row in csv.DictReader(io.StringIO(printed.out))]
    assert statuses == ["complete", "failed"]


def test_the_error_at_the_end_of_a_long_line_is_shown(space):
    errors = investigate(space, "app.log", f'{{"a": "{"x" * 5000}", "error": "no disk"}}\n')[0]
    assert '"error": "no disk"' in errors
