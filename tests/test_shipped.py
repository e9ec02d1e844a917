"""The shipped tasklets, with scripted replies and their real actions."""

import sqlite3
import subprocess
from contextlib import closing

import pytest

from tests.support import DONE


@pytest.fixture
def repository(space):
    git = ["git", "-c", "user.name=t", "-c", "user.email=t@example.com"]
    subprocess.run([*git, "init", "-q"], check=True)
    for subject in ("Add adding", "Mend adding"):
        space.write("add.py", f"# {subject}\ntotal = a + b\n")
        subprocess.run([*git, "add", "add.py"], check=True)
        subprocess.run([*git, "commit", "-qm", subject], check=True)


def test_code_review_reads_the_changes_and_has_a_judge_check_a_finding(space, repository):
    space.write("add.py", "total = a - b\n")
    judge = space.script({"task_complete": "confirmed"}, file="judge.yml")
    steps = {"read_changes": None}, {"check_finding": "add.py:1 subtracts"}, DONE
    played = space.play(*steps, tasklet="code_review", judge=judge)
    assert "+total = a - b" in played.outputs[0]
    assert "add.py:1 subtracts" in played.requests[2].messages[0]["content"]
    assert played.outputs[-2] == "confirmed"


def test_log_investigator_searches_a_log_and_returns_a_structured_finding(space):
    space.write("app.log", "INFO up\nWARN disk 99%\nERROR write failed\n")
    finding = {"evidence": "ERROR write failed", "cause": "a full disk", "severity": "high"}
    searches = [{"search_log": {"text": text}} for text in ("disk", "$(absent)")]
    steps = {"find_errors": None}, *searches, {"task_complete": {"result": finding}}
    played = space.play(*steps, tasklet="log_investigator", variables={"LOG": "app.log"})
    assert "3:ERROR write failed" in played.outputs[0]
    assert played.outputs[1:3] == ["2:WARN disk 99%", "No line has that."]
    assert played.run.result == finding


def test_release_notes_turns_the_git_log_into_notes_for_a_version(space, repository):
    steps = {"git_log": None}, {"task_complete": "- Adding works."}
    played = space.play(*steps, tasklet="release_notes", variables={"VERSION": "1.0"})
    assert "- Mend adding\n- Add adding" in played.requests[1].messages[0]["content"]
    assert played.run.result == "# 1.0\n\n- Adding works."


def test_sqlite_analyst_can_query_a_database_but_not_change_or_copy_it(space):
    with closing(sqlite3.connect("shop.db")) as database:
        database.executescript("CREATE TABLE sales (total); INSERT INTO sales VALUES (4), (5)")
    queries = ["SELECT sum(total) AS n FROM sales", "DELETE FROM sales", "VACUUM INTO 'copy'"]
    steps = {"list_tables": None}, *({"query": sql} for sql in queries), DONE
    played = space.play(
        *steps, tasklet="sqlite_analyst", prompt="Sum?", variables={"DATABASE": "shop.db"}
    )
    assert "CREATE TABLE sales" in played.outputs[0]
    assert played.outputs[1] == "n\n9"
    assert played.errors[2:4] == ["failed", "failed"]
