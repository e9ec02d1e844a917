"""Packages of actions."""

import hashlib
import json
import os
import shutil
import subprocess

import pytest

from tests.support import DONE, action, loopback

TOOL = '''
class Greeter:
    """Greets."""

    def __init__(self, times: int):
        self.times = times

    def setup(self):
        print("x", file=open(open("where.txt").read(), "a"))

    def forward(self, name: str) -> str:
        return name * self.times
'''


@pytest.fixture
def package(space):
    actions = [
        action("greet", python="tool.py:Greeter"),
        action("asset", "sh -c 'cat data/a; echo $0' $WORD"),
    ]
    manifest = {
        "name": "kit",
        "settings": {"WORD": None, "TIMES": "2"},
        "tool_box": [{"tools": actions}],
    }
    space.write("kit/package.yml", manifest)
    space.write("kit/tool.py", TOOL)
    space.write("kit/where.txt", str(space.folder / "setups"))
    return space.write("kit/data/a", "asset ").parent.parent


def importing(space, source, **keys):
    space.tasklet(imports=[{"package": source, "settings": {"WORD": "$GIVEN||word"}} | keys])
    return "task.yml", "-G", space.script({"asset": None}, DONE)


def test_a_local_package_gets_its_settings_and_files_and_sets_up_its_class_once(space, package):
    importing(space, "kit")
    assert space.play({"asset": None}, DONE, variables={"GIVEN": "$X"}).outputs[0] == "asset $X"
    assert not (space.folder / "setups").exists()
    assert space.play({"greet": "a"}, {"greet": "b"}, DONE).outputs[:2] == ["aa", "bb"]
    assert space.read("setups") == "x\n"


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("kit", "needs WORD"),
        ({"package": "kit", "settings": {"WROD": "x"}}, "no setting 'WROD'"),
        ({"package": "git+file:///nowhere"}, "must be pinned"),
        ({"package": "git+file:///nowhere", "revision": "--upload-pack=x"}, "not a revision"),
        ("none", "no package.yml"),
    ],
)
def test_a_wrong_import_is_refused_with_its_line_and_the_reason(space, package, entry, message):
    space.tasklet(imports=[entry])
    printed = space.cli("task.yml")
    assert (printed.code, "task.yml:4: " in printed.err, message in printed.err) == (2, True, True)


def test_a_git_package_runs_only_at_a_trusted_revision_and_then_offline(space, package):
    def commit(tag):
        git = ["git", "-C", package, "-c", "user.name=t", "-c", "user.email=t@example.com"]
        for words in (["init", "-q"], ["add", "."], ["commit", "-qm", tag], ["tag", tag]):
            subprocess.run([*git, *words], check=True)

    commit("v1")
    space.write("kit/data/a", "changed ")
    commit("v2")
    source = f"git+{package.as_uri()}"
    words = importing(space, source, revision="v1", trusted=True)
    assert "not fetched yet" in space.cli("check", "task.yml").out
    refused = space.cli(*words, "--yes")
    assert (refused.code, f"graph-nerve trust {source}" in refused.err) == (2, True)
    [fetched] = [
        path for path in (space.folder.parent / "home/packages").iterdir() if path.is_dir()
    ]
    assert space.cli(*importing(space, str(fetched))).code == 2

    assert space.cli("trust", source, "v1").code == 0
    assert space.cli(*importing(space, source, revision="v2")).code == 2
    shutil.rmtree(package)
    assert "asset word" in space.cli(*importing(space, source, revision="v1")).err
    assert space.cli("trust", source, "v1", "--revoke").code == 0
    assert space.cli(*words).code == 2
    earlier = space.cli("runs", "--json").json[0]["run_id"]
    assert "not trusted" in space.cli("fork", earlier, "--step", 0).err


def test_a_secret_setting_stays_secret_under_the_importers_name(space, package):
    space.write("kit/package.yml", space.read("kit/package.yml") + "secrets: [WORD]\n")
    assert "is a secret" in space.cli(*importing(space, "kit")).err
    importing(space, "kit", settings={"WORD": "$MINE"})
    played = space.play({"asset": None}, DONE, variables={"MINE": "hunter2"})
    assert (played.outputs[0], played.run.variables) == ("asset [secret MINE]", {})


def test_text_included_in_a_setting_is_not_searched_for_variables(space, package):
    space.write("word.txt", "costs $HOME")
    importing(space, "kit", settings={"WORD": "$file://word.txt"})
    assert space.play({"asset": None}, DONE).outputs[0] == "asset costs $HOME"


def test_a_package_can_be_imported_from_a_hugging_face_space(space, package):
    sha = "a" * 40
    files = {str(f.relative_to(package)): f.read_bytes() for f in package.rglob("*") if f.is_file()}

    def hub(method, path, body):
        assert "spaces/me/kit" in path
        if "/tree/" in path:
            listing = [
                {"type": "file", "path": n, "size": len(d), "oid": hashlib.sha1(d).hexdigest()}
                for n, d in files.items()
            ]
            return 200, {}, json.dumps(listing).encode()
        if path.startswith("/api/"):
            info = {"id": "me/kit", "sha": sha, "siblings": [{"rfilename": name} for name in files]}
            return 200, {}, json.dumps(info).encode()
        data = files[path.partition(f"{sha}/")[2]]
        return 200, {"X-Repo-Commit": sha, "ETag": hashlib.sha1(data).hexdigest()}, data

    with loopback(hub) as address:
        env = os.environ | {"HF_ENDPOINT": f"http://{address}", "HF_HOME": str(space.folder / "hf")}
        out, err = space.spawn("trust", "hf://spaces/me/kit", "main", env=env).communicate()
    assert sha in out, err
    assert "asset word" in space.cli(*importing(space, "hf://spaces/me/kit", revision="main")).err
