"""A whole coding task on a copy of a real package, in the sandbox, with no shell but pytest."""

import os
import shutil
import sys
from pathlib import Path

import click
import pytest

from tests.live.servers import program
from tests.support import DONE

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
