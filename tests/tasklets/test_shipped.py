"""The shipped tasklets, with scripted replies and their real actions."""

import base64
import json
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

import graph_nerve
from tests.support import DONE, PNG, loopback

BUG = {"file": "add.py", "line": 1, "severity": "high", "message": "It subtracts."}


def review(*findings):
    return {"task_complete": {"result": {"summary": "Read.", "findings": list(findings)}}}


@pytest.fixture
def repository(space):
    git = ["git", "-c", "user.name=t", "-c", "user.email=t@example.com"]
    subprocess.run([*git, "init", "-q"], check=True)
    for subject in ("Add adding", "Mend adding"):
        space.write("add.py", f"# {subject}\ntotal = a + b\n")
        subprocess.run([*git, "add", "add.py"], check=True)
        subprocess.run([*git, "commit", "-qm", subject], check=True)


def test_code_review_takes_only_typed_findings(space, repository):
    space.write("add.py", "total = a - b\n")
    wrong = review(BUG | {"severity": "blocker"}), review(BUG | {"line": None})
    played = space.play(*wrong, review(), tasklet="code_review")
    assert played.errors == [None, "invalid", "invalid", None]
    typed = json.dumps({"summary": "Fine.", "findings": []})
    played = space.play("Looks good.", typed, tasklet="code_review")
    assert played.errors == [None, "failed", None]
    assert played.run.result == {"summary": "Fine.", "findings": []}
    assert f"{played.requests[0].system}{played.requests[0].tools}".count("a security hole") == 1


@pytest.mark.parametrize(("folder", "variables"), [("src", {}), ("..", {"REPO": "work"})])
def test_code_review_reads_the_repository_and_nothing_else(space, repository, folder, variables):
    space.write("src/[id] café.py", b"\xef\xbb\xbfimport add\r\nprint(add.total)\r\n")
    space.write(".gitignore", "local.txt\nscript.yml")
    for name in ("local.txt", ".env", "../private"):
        space.write(name, "total = hunter2")
    (space.folder / "link").symlink_to("../private")
    subprocess.run(["git", "add", "--intent-to-add", "src"], check=True)
    refused = ["local.txt", ".env", "../private", "link", ".git/config", "src"]
    steps = [{"read_file": "add.py"}, {"read_file": {"path": "src/[id] café.py", "offset": 2}}]
    steps += [{"search_files": "total|--help"}, {"search_files": "("}]
    steps += [{"read_file": path} for path in refused]
    options = {"working_folder": folder, "variables": variables}
    played = space.play(*steps, review(), tasklet="code_review", **options)
    assert played.outputs[1:4] == [
        "1\t# Mend adding\n2\ttotal = a + b\n[lines 1 to 2 of 2]",
        "2\tprint(add.total)\n[lines 2 to 2 of 2]",
        "add.py:2:total = a + b\nsrc/[id] café.py:2:print(add.total)\n"
        "[1 not searched: may hold credentials]",
    ]
    assert played.errors[4:] == ["failed"] * 7 + [None]


def test_log_investigator_searches_a_log_and_returns_a_structured_finding(space):
    space.write("app.log", "INFO up\nWARN disk 99%\nERROR write failed\n")
    finding = {"evidence": "ERROR write failed", "cause": "a full disk", "severity": "high"}
    searches = [{"search_log": {"text": text}} for text in ("disk", "$(absent)")]
    steps = *searches, {"task_complete": {"result": finding}}
    played = space.play(*steps, tasklet="log_investigator", variables={"LOG": "app.log"})
    assert "3:ERROR write failed" in played.requests[0].messages[0]["content"]
    assert played.outputs[1:3] == ["2:WARN disk 99%", "No line has that."]
    assert played.run.result == finding


def test_release_notes_turns_the_git_log_into_notes_for_a_version(space, repository):
    played = space.play("- Adding works.", tasklet="release_notes", variables={"VERSION": "1.0"})
    assert "- Mend adding\n- Add adding" in played.requests[0].messages[0]["content"]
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


@pytest.mark.usefixtures("worker")
def test_the_shipped_triage_pages_only_with_approval(space):
    sorted_ = {"task_complete": {"result": {"topic": "outage", "urgent": True}}}
    script = [sorted_] * 3 + ["Too long. " * 40, "Three outages."]
    run = space.play(*script, tasklet="triage").run
    assert "outage; outage; outage" in run.approvals[0].command
    assert graph_nerve.resume(run, approve=True).result.startswith("Three outages.\n\nPaged")


def test_the_prompt_assistant_rewrites_the_request_for_the_original_generator(space, embedder):
    requests = []

    def images(method, path, body):
        requests.append((path, json.loads(body)))
        if len(requests) == 1:
            return 503, {}, b"busy"
        reply = {"created": 1, "data": [{"b64_json": base64.b64encode(PNG).decode()}]}
        return 200, {"Content-Type": "application/json"}, json.dumps(reply).encode()

    better = "a mountain at dawn, oil on canvas"
    with loopback(images) as address:
        variables = {"IMAGE_GENERATOR": f"openai://gpt-image-1-mini@{address}"}
        replies = {"image_generator": {"prompt": "a mountain"}}, better, DONE
        played = space.play(*replies, tasklet="draw", embedder=embedder, variables=variables)
    assert requests[-1] == (
        "/v1/images/generations",
        {"prompt": better, "model": "gpt-image-1-mini"},
    )
    examples = played.requests[1].messages[0]["content"].split("\n\n")[1:-2]
    assert len(examples) == 5
    assert all("mountain" in example for example in examples)
    picture = Path(played.outputs[1])
    assert picture.read_bytes() == PNG
    shown = space.cli("show", played.run.run_id).out
    assert shown.index("prompt='a mountain'") < shown.index(f"prompt='{better}'")
    space.cli("rm", played.run.run_id)
    assert not picture.exists()


def test_a_missing_image_key_is_found_before_the_first_step(space):
    space.tasklet(using=["image", "task"])
    run = graph_nerve.run("task.yml", generator=space.script(DONE))
    assert (run.status, run.steps, "OPENAI_API_KEY" in run.reason) == ("failed", 0, True)


def test_the_demo_lists_real_processes(space):
    played = space.play({"list_processes": None}, DONE, tasklet="demo")
    sizes = [int(line.split()[-2]) for line in played.outputs[0].splitlines()]
    assert sizes == sorted(sizes, reverse=True)
    assert sizes[0] > 20
