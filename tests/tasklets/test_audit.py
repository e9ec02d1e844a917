"""The shipped `audit` tasklet, and the notebook in which it outlasts cuts of its history."""

import json
from pathlib import Path

from tests.support import DONE

NOTEBOOK = Path(__file__).parents[2] / "notebooks" / "2-step-edit-fork.ipynb"


def test_audit_reads_the_working_folder_and_cannot_change_it(space):
    space.write("conf/a.conf", "debug = on")
    change = {"write_file": {"path": "conf/a.conf", "text": "debug = off"}}
    steps = {"find_files": "*.conf"}, {"read_file": "conf/a.conf"}, change
    played = space.play(*steps, DONE, tasklet="audit", yes=True)
    assert played.outputs[:2] == ["conf/a.conf", "debug = on"]
    assert played.errors == [None, None, "invalid", None]
    assert space.read("conf/a.conf") == "debug = on"


def test_goal_plan_and_memory_carry_the_notebooks_audit_across_cuts(space, monkeypatch, capsys):
    monkeypatch.setattr("tempfile.tempdir", str(space.folder))
    cells = json.loads(NOTEBOOK.read_text())["cells"]
    first, *_, last = ("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")
    names = {}
    exec(f"{first}\n{last}", names)
    printed = capsys.readouterr().out
    assert names["audit"].status == "complete"
    assert int(printed.split()[0]) >= 2
    assert "Find every service that has debug on." in printed
    assert "1. [x] Read web/" in printed
    assert "web/1.conf: debug is on" in printed
