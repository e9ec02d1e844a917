"""An install, with no extras, runs a shipped tasklet by name from outside the checkout."""

import json
import subprocess
import sys

import pytest
from uv import find_uv_bin

from tests.live.servers import CHECKOUT, program
from tests.support import DONE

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
