"""A whole coding task on a copy of a real package, in the sandbox, from Python and in a chat."""

import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import click
import pytest

from tests.live.servers import free_port, program
from tests.support import DONE, until
from tests.support.server import stalling

pytestmark = pytest.mark.live

TEST = """
import click

def test_a_subcommand_knows_its_whole_path():
    outer = click.Context(click.Group("git"), info_name="git")
    inner = click.Context(click.Command("add"), parent=outer, info_name="add")
    assert inner.command_path == "git add"
"""
RIGHT = """rv = f"{' '.join(parent_command_path)} {rv}\""""
WRONG = """rv = f"{rv} {' '.join(parent_command_path)}\""""


def test_a_planted_bug_is_found_and_fixed(space, monkeypatch):
    program("bwrap")
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    shutil.copytree(Path(click.__file__).parent, "click")
    space.write(".gitignore", "__pycache__/\nscript.yml\n")
    space.write("test_path.py", TEST)
    core = space.folder / "click/core.py"
    original = core.read_text()
    assert len(original) > 100_000 and original.count(RIGHT) == 1
    core.write_text(original.replace(RIGHT, WRONG))
    line = original[: original.index("def command_path")].count("\n") + 1
    space.tasklet(using=["filesystem", "shell", "task"], allow=["pytest"], sandbox=True)

    played = space.play(
        {"shell": "pytest -q"},
        {"find_files": "core.py"},
        {"search_files": "def command_path"},
        {"read_file": {"path": "click/core.py", "offset": line, "limit": 25}},
        {"edit_file": {"path": "click/core.py", "old": WRONG, "new": RIGHT}},
        {"shell": "pytest -q"},
        DONE,
        ask=lambda request: True,
    )

    failed, found, searched, lines, _, passed, _ = played.outputs
    assert "1 failed" in failed and "1 passed" in passed
    assert found == "click/core.py" and searched.startswith(f"click/core.py:{line}:")
    assert WRONG in lines
    (asked,) = played.of("approval_requested")
    assert asked.name == "edit_file" and len(asked.command.splitlines()) == 10
    assert core.read_text() == original


APP = """
from http.server import BaseHTTPRequestHandler, HTTPServer
import sys, click

class Page(BaseHTTPRequestHandler):
    def do_GET(self):
        outer = click.Context(click.Group("git"), info_name="git")
        inner = click.Context(click.Command("add"), parent=outer, info_name="add")
        self.wfile.write(b"HTTP/1.0 200 OK\\r\\n\\r\\n" + inner.command_path.encode())

HTTPServer(("127.0.0.1", int(sys.argv[1])), Page).serve_forever()
"""


def git(*words):
    command = ["git", "-c", "user.name=t", "-c", "user.email=t@example.com", *words]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def test_a_chat_fixes_it_is_stopped_and_steered_and_undoes_it(space, server, terminal, monkeypatch):
    program("bwrap"), program("curl")
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    shutil.copytree(Path(click.__file__).parent, "click")
    space.write("click/core.py", space.read("click/core.py").replace(RIGHT, WRONG).encode())
    space.write(".gitignore", "__pycache__/\n")
    space.write("test_path.py", TEST)
    space.write("app.py", APP)
    git("init"), git("add", "."), git("commit", "-m", "Plant a bug")
    port, is_typed = free_port(), threading.Event()
    patience = "--retry 20 --retry-delay 1 --retry-connrefused"
    query = f"curl -sf --noproxy '*' {patience} http://127.0.0.1:{port}/"
    tests = {"shell": {"command": "pytest -q --disable-plugin-autoload"}}
    server.script(
        {"shell": {"command": f"python app.py {port}", "background": True}},
        {"shell": {"command": query}},
        stalling("I will rewrite the package.\n\nFirst"),
        lambda request: is_typed.wait(60) and tests,
        {"edit_file": {"path": "click/core.py", "old": WRONG, "new": RIGHT}},
        tests,
        "It is fixed.",
    )

    chat = terminal("chat", "--sandbox", "--yes", "-G", server.generator(), "-P", "Fix the page.")
    assert "in a sandbox, with no network" in chat.wait("I will rewrite the package.")
    chat.process.send("\x03")
    chat.type("No, run the tests first.")
    until(lambda: len(server.requests) == 4)
    chat.process.send("Change only one line.\r")
    chat.wait("queued: Change only one line.")
    is_typed.set()
    chat.wait("It is fixed.")
    assert git("status", "--short") == " M click/core.py\n"
    chat.type("/undo")
    chat.wait("restored click/core.py")
    assert git("status", "--short") == ""
    chat.type("/exit")
    assert chat.exit_code() == 0

    first, _, queried, stopped, steered, _, passed = server.requests
    assert "only in the working folder. /tmp is new and empty for each command" in first.text
    assert "task_complete" not in first.offered and queried.last == "add git"
    assert "(I was stopped here.)" in stopped.text and steered.last == "Change only one line."
    assert "Error: the command failed.\nF" in steered.text and "1 passed" in passed.last
