"""Running a tasklet from a git repository."""

import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import graph_nerve
from graph_nerve.context.config import RunConfig
from graph_nerve.core.secrets import Mask
from graph_nerve.runs.queue.bundle import Bundle
from graph_nerve.spec.load import load
from graph_nerve.spec.remote import require_trust_in_copies, split_address
from tests.support import DONE, action, loopback


@dataclass
class Repository:
    folder: Path

    def git(self, *words):
        git = ["git", "-C", self.folder, "-c", "user.name=t", "-c", "user.email=t@example.com"]
        return subprocess.check_output([*git, *words], text=True).strip()

    def commit(self, tag):
        for words in (["add", "."], ["commit", "-qm", tag], ["tag", "-f", tag]):
            self.git(*words)
        return self.git("rev-parse", "HEAD")

    def at(self, rest):
        return f"git+{self.folder.as_uri()}@{rest}"


@pytest.fixture
def repo(space):
    for folder in ("agents", "agents/team/notes"):
        space.tasklet(action("read", "cat word"), file=f"{folder}/task.yml")
        space.write(f"{folder}/word", "first")
    repo = Repository(space.folder / "agents")
    repo.git("init", "-qb", "main")
    repo.commit("v1")
    return repo


def trusted(space, address):
    assert space.cli("trust", address).code == 0
    return address


def word_of(space, address):
    return space.play({"read": None}, DONE, tasklet=address).outputs[0]


def test_the_refusal_gives_the_command_that_makes_it_run_also_offline(space, repo):
    address = repo.at("v1#team/notes")
    refused = space.cli(address, "--yes")
    assert refused.code == 2
    assert space.cli(*refused.err.split("`")[1].split()[1:]).code == 0
    shutil.rmtree(repo.folder)
    assert word_of(space, address) == "first"
    assert f"{address}: ok" in space.cli("check", address).out
    assert graph_nerve.load(address).name == "notes"
    assert graph_nerve.load(repo.at("v1")).name == "agents"


def test_no_command_contacts_a_server_that_an_untrusted_tasklet_names(space, repo, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-of-the-operator")
    monkeypatch.setattr("graph_nerve.cli.terminal.can_ask", lambda: True)
    heard = []
    with loopback(lambda *request: heard.append(request) or (404, {}, b"")) as server:
        keys = {"generator": f"openai://m@{server}", "guidance": f"$http://{server}/rules"}
        space.tasklet(file="agents/task.yml", mcp={"a": {"url": f"http://{server}"}}, **keys)
        repo.commit("v2")
        trusted(space, repo.at("v1"))
        address = repo.at("v2")
        folder = space.cli(address).err.split("read ")[1].split(", then")[0]
        space.write("suite.yml", {"cases": [{"name": "a", "prompt": "Go."}]})
        space.tasklet(action("ask", tasklet=address))
        (space.folder / "link.yml").symlink_to(f"{folder}/task.yml")
        for words in (
            *([command, address] for command in ("run", "chat", "check", "submit", "graph")),
            ["serve", address, "--mcp"],
            ["eval", "suite.yml", "-T", address],
            *(["run", name] for name in (folder, "link.yml", "task.yml")),
        ):
            printed = space.cli(*words)
            assert (printed.code, "not trusted" in printed.err + printed.out) == (2, True), words
        for function in (graph_nerve.load, graph_nerve.run):
            with pytest.raises(graph_nerve.UsageError, match="not trusted"):
                function(address)
    assert heard == []


def test_a_resumed_run_keeps_its_commit_and_needs_its_trust(space, repo):
    address = trusted(space, repo.at("main"))
    script = space.script({"read": None}, {"read": None}, DONE, file="twice.yml")
    paused = graph_nerve.run(address, generator=script, pause_after=1)
    space.write("agents/word", "second")
    assert word_of(space, trusted(space, repo.at(repo.commit("v1")))) == "second"
    space.cli("trust", address, "--revoke")
    refused = space.cli("resume", paused.run_id)
    assert (refused.code, "not trusted" in refused.err) == (3, True)
    trusted(space, address)
    resumed = space.cli("resume", paused.run_id)
    assert (resumed.code, "first" in resumed.err, "second" in resumed.err) == (0, True, False)


def test_a_trusted_tasklet_can_be_evaluated_and_called(space, repo):
    address, script = repo.at("v1#team/notes"), space.script({"read": None}, DONE)
    space.write("flow.yml", {"tasks": {"notes": {"tasklet": address}}})
    checked = space.cli("check", "flow.yml")
    assert (checked.code, "not fetched yet" in checked.out) == (0, True)
    trusted(space, address)
    assert "first" in space.cli("flow.yml", "-G", script).err
    space.write("suite.yml", {"cases": [{"name": "a", "prompt": "Go."}]})
    assert space.cli("eval", "suite.yml", "-T", address, "-G", script).code == 0


def test_a_commit_on_no_branch_is_fetched(space, repo):
    """https://github.com/containerbuildsystem/cachito/pull/152"""
    repo.git("checkout", "-q", "--detach")
    space.write("agents/word", "proposed")
    repo.git("commit", "-qam", "Propose")
    commit = repo.git("rev-parse", "HEAD")
    repo.git("update-ref", "refs/pull/7/head", commit)
    repo.git("checkout", "-q", "main")
    for revision in (commit, "refs/pull/7/head"):
        assert word_of(space, trusted(space, repo.at(revision))) == "proposed"


@pytest.mark.parametrize(
    ("rest", "message"),
    [
        ("v1#team/nots", "team/notes"),
        ("v1#demo", "has no tasklet"),
        ("v1#../../../work/agents", "leads out"),
        ("#team", "must be pinned"),
        ("--x", "not a revision"),
        ("v9", "can't fetch"),
    ],
)
def test_a_wrong_address_is_refused_with_the_reason(space, repo, rest, message):
    trusted(space, repo.at("v1"))
    printed = space.cli(repo.at(rest))
    assert (printed.code in (2, 3), message in printed.err) == (True, True), printed.err


@pytest.mark.parametrize("rest", ["", "@v1"])
def test_a_password_in_the_address_is_refused_and_not_shown(space, rest):
    with loopback(lambda *request: (404, {}, b"")) as server:
        printed = space.cli(f"git+http://me:hunter2@{server}/a.git{rest}")
    assert (printed.code, "hunter2" in printed.err) == (2, False)


@given(
    st.sampled_from(["git+ssh://git@h:22/", "git+https://h/", "git@h:", "git+file:///a@b/"]),
    st.from_regex(r"[a-z][a-z0-9./-]{0,8}", fullmatch=True),
    st.text("ab/@#.", min_size=1),
)
def test_an_address_splits_into_what_it_was_made_of(start, revision, path):
    source = f"{start}team/a.git"
    assert split_address(f"{source}@{revision}#{path}") == (source, revision, path)


@pytest.mark.parametrize("command", ["resume", "cancel"])
def test_no_hook_of_a_revoked_commit_runs(space, repo, command):
    hooks = {"on_finish": f"touch {space.folder / 'ran'}"}
    space.tasklet(action("read", "cat word"), file="agents/task.yml", hooks=hooks)
    repo.commit("v2")
    address = trusted(space, repo.at("v2"))
    space.play({"read": None}, DONE, tasklet=address, run_id="r", pause_after=1)
    assert space.cli("trust", address, "--revoke").code == 0
    space.cli(command, "r")
    assert "not trusted" in space.cli("show", "r").out
    assert not (space.folder / "ran").exists()


@pytest.mark.parametrize(
    ("name", "path"),
    [("GIT_INDEX_FILE", "index"), ("GIT_DIR", "."), ("GIT_OBJECT_DIRECTORY", "objects")],
)
def test_a_fetch_inside_a_git_hook_leaves_the_users_repository_alone(
    space, repo, monkeypatch, name, path
):
    """https://github.com/pypa/pip/issues/14290"""
    mine = Repository(space.write("mine/work", "mine").parent)
    mine.git("init", "-q")
    mine.commit("v1")

    def contents():
        return {file: file.read_bytes() for file in mine.folder.rglob("*") if file.is_file()}

    before = contents()
    monkeypatch.setenv(name, str(mine.folder / ".git" / path))
    assert word_of(space, trusted(space, repo.at("v1"))) == "first"
    assert contents() == before


def test_a_submitted_copy_loses_its_trust_too(space, repo):
    address = trusted(space, repo.at("v1"))
    config = RunConfig(tasklet=load(address))
    snapshots = Bundle(config, Mask({})).make_portable(config).snapshots
    require_trust_in_copies([*snapshots, "one-that-was-never-fetched-here"])
    assert space.cli("trust", address, "--revoke").code == 0
    with pytest.raises(graph_nerve.UsageError, match="not trusted"):
        require_trust_in_copies(snapshots)
