"""The shipped `code_review`, on real repositories, with a model that knows only its request."""

import json
import re
import subprocess
from pathlib import Path

import pytest

import graph_nerve
from tests.support import COMMAND, PNG, loopback

ROOT = Path(__file__).parents[2]
CLEAN = {"task_complete": {"result": {"summary": "Read.", "findings": []}}}
BUG = "share = total / 0"


def git(*words):
    identity = "-c", "user.name=t", "-c", "user.email=t@example.com"
    subprocess.run(["git", *identity, *words], check=True, capture_output=True)


def commit():
    git("add", "-A")
    git("commit", "-qm", "Change")


def find_bugs(task):
    findings, file = [], None
    for line in task.split("\n"):
        if heading := re.match(r"=== (.*) \(", line):
            file = heading[1]
        if added := re.fullmatch(rf"(\d+)\t\+{BUG}", line):
            place = {"file": file, "line": int(added[1])}
            findings.append(place | {"severity": "high", "message": "It divides by zero."})
    return findings


class Reviewer:
    """A model behind OpenAI's protocol, which reports each added BUG that it is shown."""

    def __init__(self):
        self.requests, self.gives_up, self.next_call = [], False, None

    def __call__(self, method, path, body):
        if method != "POST" or not path.endswith("/chat/completions"):
            return 404, {}, b"{}"
        request = json.loads(body)
        self.requests.append(request["messages"][1]["content"])
        result = {"summary": "Read.", "findings": find_bugs(self.requests[-1])}
        function = {"name": "task_complete", "arguments": json.dumps({"result": result})}
        if self.next_call and "tools" in request:
            name, args = self.next_call(request["messages"])
            function = {"name": name, "arguments": json.dumps(args)}
        if self.gives_up:
            function = {"name": "task_impossible", "arguments": '{"reason": "Too hard."}'}
        call = {"index": 0, "id": "c", "type": "function", "function": function}
        delta = {"role": "assistant", "tool_calls": [call]}
        if "tools" not in request:  # A part of a long diff.
            delta = {"role": "assistant", "content": json.dumps(result)}
        chunk = {"choices": [{"index": 0, "delta": delta, "finish_reason": "tool_calls"}]}
        stream = f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n"
        return 200, {"Content-Type": "text/event-stream"}, stream.encode()


@pytest.fixture
def model(space, monkeypatch):
    with loopback(reviewer := Reviewer()) as address:
        monkeypatch.setenv("NERVE_GENERATOR", f"openai://m@{address}")
        yield reviewer


@pytest.fixture(autouse=True)
def branch(space, monkeypatch):
    """A repository on the branch `topic`, which has no commit of its own yet."""
    for name in ("BASE", "REPO", "GITHUB_BASE_REF", "CI_MERGE_REQUEST_TARGET_BRANCH_NAME"):
        monkeypatch.delenv(name, raising=False)
    git("init", "-qb", "main")
    space.write(".gitignore", "*.yml\nignored\n")
    space.write("add.py", "a = 1\nb = 2\n")
    space.write(".env", "PIN=old-hunter2\n")
    commit()
    git("checkout", "-qb", "topic")


@pytest.fixture
def planted(space):
    space.write("add.py", f"a = 1\nb = 2\n{BUG}\n")
    commit()


def review(space, *words):
    return space.cli("run", "code_review", "--fail-if", "result.findings", *words)


def places(printed):
    assert printed.code == 5, printed.err
    return [(finding["file"], finding["line"]) for finding in printed.json["findings"]]


def clone(space, monkeypatch, *options):
    git("clone", "-q", *options, f"file://{space.folder}", "../clone")
    monkeypatch.chdir("../clone")


def test_the_documented_ci_job_passes_only_a_sound_review(space, planted, model, monkeypatch):
    page = (ROOT / "docs/command.md").read_text()
    job = re.search(r"## A CI job.*?```sh\n(.*?)```", page, re.DOTALL)[1]
    clone(space, monkeypatch)
    script = f'graph-nerve() {{ {" ".join(COMMAND)} "$@"; }}\n{job}'
    done = subprocess.run(["bash", "-c", script], capture_output=True, text=True)
    assert done.returncode == 5, done.stderr
    assert json.loads(Path("review.json").read_text())["findings"][0]["line"] == 3

    assert "`run code_review --fail-if result.findings`" in (ROOT / "README.md").read_text()
    Path("review.json").write_text("")  # As the shell leaves it while the job runs.
    git("checkout", "-q", "--detach")
    assert places(review(space)) == [("add.py", 3)]
    model.gives_up = True
    assert review(space).code == 1
    git("checkout", "-q", "main")
    empty = review(space)
    assert (empty.code, len(model.requests)) == (2, 3) and "nothing to review" in empty.err


@pytest.mark.parametrize("options", [[], ["--no-single-branch"]])
def test_a_shallow_clone_is_refused(space, planted, model, monkeypatch, options):
    """https://github.com/melodic-software/claude-code-plugins/issues/4245"""
    clone(space, monkeypatch, "--depth=1", *options)
    Path("build.log").write_text("An earlier step of the job left this.\n")
    printed = review(space)
    assert printed.code == 2 and "fetch-depth: 0" in printed.err and not model.requests


@pytest.mark.parametrize(
    ("default", "words"), [("main", []), ("master", []), ("trunk", ["-D", "BASE=trunk"])]
)
def test_a_branch_is_compared_with_its_merge_base(space, planted, model, default, words):
    git("checkout", "-q", "main")
    git("branch", "-M", default)
    space.write("later.py", "on_the_default_branch = 1\n")
    commit()
    git("checkout", "-q", "topic")
    space.write("add.py", f"{BUG}\na = 1\nb = 2\n{BUG}\n")
    space.write("src/-x café.py", f"{BUG}\n")
    space.write("ignored", f"{BUG}\n")
    assert places(review(space, *words)) == [("add.py", 1), ("add.py", 4), ("src/-x café.py", 1)]
    assert "later.py" not in model.requests[0]
    assert places(review(space, "-D", "BASE=HEAD~..HEAD", "-P", "Be brief.")) == [("add.py", 3)]


def test_the_default_branch_of_a_remote_may_have_any_name(space, planted, model, monkeypatch):
    git("branch", "-M", "main", "trunk")
    assert "-D BASE=BRANCH" in review(space).err
    git("checkout", "-q", "trunk")
    git("clone", "-q", "--bare", ".", "../bare")
    git("clone", "-qb", "topic", "../bare", "../clone")
    assert places(review(space, "-D", "REPO=../clone")) == [("add.py", 3)]


def test_a_repository_with_no_commit_is_all_new(space, model):
    git("init", "-q", "../new")
    space.write("../new/a.py", BUG)
    assert places(review(space, "-D", "REPO=../new")) == [("a.py", 1)]


@pytest.mark.parametrize(
    ("wrong", "cure"),
    [
        ("BASE=nosuch", "set BASE to a commit"),
        ("BASE=nosuch..HEAD", "set BASE to a commit"),
        ("BASE=--output=x", "set BASE to a commit"),
        ("BASE=HEAD", "nothing to review"),
        ("REPO=nowhere", "-D REPO=FOLDER"),
    ],
)
def test_no_model_is_asked_if_there_is_no_diff(space, planted, model, wrong, cure):
    printed = review(space, "-D", wrong)
    assert printed.code == 2 and cure in printed.err
    assert not model.requests and not (space.folder / "x").exists()


def test_every_line_of_a_long_diff_is_sent(space, model):
    lines = [f"value_{number} = {number}" for number in range(2400)]
    space.write("long.py", "\n".join([*lines[:1200], BUG, *lines[1200:]]))
    git("add", "-N", "long.py")
    assert places(review(space, "--context-window", 128_000)) == [("long.py", 1201)]
    assert all(f"+{line}\n" in model.requests[0] for line in lines)
    assert places(review(space, "--context-window", 8192)) == [("long.py", 1201)]
    assert all(sum(f"+{line}\n" in sent for sent in model.requests[1:]) == 1 for line in lines)
    for name in ("long.py", "longer.py"):
        space.write(name, "x" * 11_000_000)
    model.requests.clear()
    huge = review(space)
    assert huge.code == 2 and not model.requests and "over 20 MB" in huge.err


def test_every_finding_in_ten_thousand_lines_reaches_the_result(space, model):
    lines = [
        BUG if number % 25 == 0 else f"x = 1  # {'so on ' * 18}" for number in range(1, 10_001)
    ]
    space.write("long.py", "\n".join(lines))
    git("add", "-N", "long.py")
    found = places(review(space, "--context-window", 8192))
    assert found == [("long.py", number) for number in range(25, 10_001, 25)]


def test_the_judge_reads_the_code_and_rules_out_a_finding_from_a_part(space, model):
    def next_call(messages):
        task, last = messages[1]["content"], messages[-1]
        if "A reviewer suspects" in task:
            if last["role"] != "tool":
                return "read_file", {"path": "long.py", "limit": 2}
            return "task_complete", {
                "result": "rejected" if "never run" in last["content"] else "?"
            }
        if last["role"] != "tool":
            return "check_finding", {"payload": "long.py, line 1"}
        result = json.loads(re.search(r'{"summary".*}', task)[0])
        if "rejected" in last["content"]:
            del result["findings"][0]
        return "task_complete", {"result": result}

    space.write("long.py", "\n".join([BUG, "# never run", *["value = 1"] * 900, BUG]))
    git("add", "-N", "long.py")
    model.next_call = next_call
    assert places(review(space, "--context-window", 4096)) == [("long.py", 903)]


def test_each_kind_of_file_is_shown_or_named(space, model):
    space.write("old.py", "".join(f"kept_{number} = 1\n" for number in range(30)))
    space.write("gone.py", "check()\n")
    commit()
    git("mv", "old.py", "moved.py")
    git("rm", "-q", "gone.py")
    git("update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},vendor")
    (space.folder / "vendor").mkdir()
    space.write(".gitattributes", "add.py -diff\n")
    space.write("add.py", f"a = 1\r\nb = 2\r\n\f\r\n{BUG}\r\n".encode("utf-8-sig"))
    space.write("latin.py", f"# café\n{BUG}\n".encode("latin-1"))
    space.write("wide.ps1", f"# café\r\n{BUG}\r\n".encode("utf-16"))
    space.write("logo.png", PNG)
    (space.folder / "link").symlink_to(".env")
    found = places(review(space, "-D", "BASE=HEAD"))
    assert found == [("add.py", 4), ("latin.py", 2), ("wide.ps1", 2)]
    task = model.requests[0]
    assert "moved.py (renamed from old.py)" in task and "kept_" not in task
    assert "gone.py (deleted)\n@@\n\t-check()" in task and "caf\\xe9" in task
    assert "[logo.png is not shown" in task and "[vendor is not shown" in task
    assert "link (new, a symbolic link)" in task and "hunter2" not in task


def test_a_tracked_credential_file_reaches_neither_model(space):
    space.write(".env", "PIN=new-hunter2\n")
    with pytest.raises(graph_nerve.UsageError, match=r"(?s)nothing to review.*\.env is not shown"):
        space.play(CLEAN, tasklet="code_review")
    space.write("add.py", "total = a - b\n")
    prying = {"read_file": ".env"}, {"search_files": "PIN"}
    judge = space.script(*prying, {"read_file": "add.py"}, "confirmed", file="judge.yml")
    steps = *prying, {"check_finding": "add.py:1 subtracts"}, CLEAN
    played = space.play(*steps, tasklet="code_review", judge=judge)
    assert "[.env is not shown: it may hold credentials]" in played.outputs[0]
    assert "1\ttotal = a - b\n[lines 1 to 1 of 1]" in played.outputs
    assert played.outputs[-2] == "confirmed" and "hunter2" not in str(played.events)


def test_a_credential_file_is_not_shown_under_a_new_name(space, planted, model):
    git("mv", ".env", "notes.txt")
    assert review(space).code == 5 and "[notes.txt is not shown" in model.requests[0]


def test_it_reviews_repo_inside_another_repositorys_hook(space, planted, model, monkeypatch):
    git("init", "-q", "ignored")
    monkeypatch.setenv("GIT_DIR", str(space.folder / "ignored" / ".git"))
    monkeypatch.setenv("GIT_INDEX_FILE", str(space.folder / "ignored" / ".git" / "index"))
    [finding] = graph_nerve.run("code_review").result["findings"]
    assert (finding["file"], finding["line"]) == ("add.py", 3)


def test_the_files_that_a_job_wrote_are_no_change_to_review(space, model):
    space.write("junit.xml", "<testsuite/>\n")
    printed = review(space, "--record-to", "events.jsonl")
    assert (printed.code, model.requests) == (2, []) and "git add -N" in printed.err
    space.write("new.py", f"{BUG}\n")
    git("add", "-N", "new.py")
    assert review(space).code == 5


def test_a_stray_nul_does_not_hide_source_code(space, model):
    space.write("add.py", f"a = 1  # \0\n{BUG}\n")
    assert review(space).code == 5
