"""An install works outside the checkout, with no extras and with each one alone."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys

import pytest
from uv import find_uv_bin

from tests.live.servers import CHECKOUT, program
from tests.support import DONE
from tests.support.oauth import BROWSER

pytestmark = pytest.mark.live


def uv(*words):
    subprocess.run([find_uv_bin(), "--quiet", *words], check=True, timeout=600)


def wheel(folder):
    uv("build", "--wheel", "--out-dir", folder, CHECKOUT)
    return next(folder.glob("*.whl"))


def last_commit(folder):
    program("git")
    if not (CHECKOUT / ".git").exists():
        pytest.skip("this copy is not a git checkout")
    return f"git+{CHECKOUT.as_uri()}"


@pytest.mark.parametrize("source", [wheel, last_commit])
def test_an_install_runs_shipped_tasklets_by_name(space, tmp_path, source):
    venv, pins = tmp_path / "venv", CHECKOUT / "constraints.txt"
    uv("venv", "--python", sys.executable, venv)
    uv("pip", "install", "--python", venv, "--constraint", pins, source(tmp_path))

    def run(*words):
        command = [venv / "bin/graph-nerve", "run", *words]
        return subprocess.run(command, capture_output=True, text=True, timeout=120)

    demo = run("demo", "--json", "-G", space.script({"list_processes": None}, DONE))
    assert demo.returncode == 0, demo.stderr
    assert json.loads(demo.stdout)["result"] == "done"
    assert " MB" in demo.stderr
    assert "remote machine" in run("ssh_agent", "--generate-doc").stdout

    embedded = run("demo")
    assert embedded.returncode == 3
    assert "needs the 'local' extra" in embedded.stderr


def test_one_config_file_runs_a_colleagues_tasklet_against_a_protected_server(
    space, tmp_path, oauth, server
):
    venv, home = tmp_path / "venv", tmp_path / "empty"
    uv("venv", "--python", sys.executable, venv)
    uv("pip", "install", "--python", venv, "-c", CHECKOUT / "constraints.txt", wheel(tmp_path))
    space.tasklet(using=[], ends_on="text", mcp={"sums": {"url": oauth.url}})
    git = program("git"), "-c", "user.name=A", "-c", "user.email=a@example.org"
    for words in ["init"], ["add", "task.yml"], ["commit", "-m", "Add"], ["tag", "v1"]:
        subprocess.run([*git, *words], check=True, capture_output=True)
    (config := home / ".config/graph-nerve").mkdir(parents=True)
    (config / "config.yml").write_text(f"generator: {server.generator()}\nenv_file: keys.env\n")
    (config / "keys.env").write_text(f"GRAPH_NERVE_API_KEY={server.key}\n")
    server.script({"add": {"a": 2, "b": 3}}, "Five.")

    def command(*words):
        env = {"HOME": home, "PATH": os.environ["PATH"], "BROWSER": BROWSER}
        words = venv / "bin/graph-nerve", *words
        return subprocess.run(words, cwd=home, env=env, capture_output=True, text=True, timeout=120)

    address = f"git+{space.folder.as_uri()}@v1"
    for cure in "trust", "login":  # Each refusal names the command that mends it.
        refused = command("run", address)
        assert refused.returncode and not server.requests
        typed = re.search(rf"graph-nerve ({cure} [^`\n]+)", refused.stderr)[1]
        assert command(*shlex.split(typed)).returncode == 0
    done = command("run", address)
    assert (done.returncode, done.stdout) == (0, "Five.\n"), done.stderr
    assert server.requests[-1].last == "5"


@pytest.mark.parametrize("extra", ["local", "rag", "cluster", "otel"])
def test_each_extra_works_alone(space, tmp_path, extra, request, embedder):
    venv, pins = tmp_path / "venv", CHECKOUT / "constraints.txt"
    uv("venv", "--python", sys.executable, venv)
    uv("pip", "install", "--python", venv, "--constraint", pins, f"{wheel(tmp_path)}[{extra}]")
    shutil.copytree(CHECKOUT / "tests/fixtures/documents", "docs")
    for name in {"cluster": ["postgres"], "local": ["model_cache"]}.get(extra, []):
        request.getfixturevalue(name)
    script = "-G", space.script({"search": "Lisbon"} if extra == "rag" else DONE, DONE)
    words, wanted = {
        "local": (["run", space.tasklet(using=[], prompt="Say hi.")], "complete"),
        "rag": (["ask_docs", "-P?", "-DDOCS=docs", "-E", embedder, *script], "[handbook.docx]"),
        "cluster": (["demo", *script], "complete"),
        "otel": (["demo", *script], "invoke_agent demo"),
    }[extra]
    env = os.environ | ({"OTEL_TRACES_EXPORTER": "console"} if extra == "otel" else {})
    done = subprocess.run(
        [venv / "bin/graph-nerve", *words], capture_output=True, text=True, timeout=900, env=env
    )
    printed = done.stdout + done.stderr
    assert (done.returncode, wanted in printed, "skipped" in printed) == (0, True, False), printed
