"""The shipped notebooks and the live view of a run, on a real Jupyter kernel."""

import re
import shutil

import nbformat
import pytest
from nbclient import NotebookClient

from tests.live.servers import CHECKOUT
from tests.support import DONE, action

pytestmark = pytest.mark.live
NOTEBOOKS = sorted((CHECKOUT / "notebooks").glob("*.ipynb"))


def shown(notebook):
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    return "".join(output.get("data", {}).get("text/html", "") for output in outputs)


def check_conversation(cell):
    """Three turns that each end in an answer, on a thread where the tool was used."""
    printed = "".join(output.get("text", "") for output in cell.outputs)
    kinds = re.findall(r"(?m)^(system|human|ai|tool): ", printed)
    assert re.fullmatch(r"(human (ai (tool )+)*ai ){3}", " ".join(kinds) + " "), printed
    assert "tool: 87 nuts in stock" in printed.lower()


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_runs_with_no_key(space, model_cache, path):
    assert not re.search(r"/(home|root|tmp|Users|work)/", path.read_text())
    notebook = nbformat.read(shutil.copy(path, space.folder), as_version=4)
    NotebookClient(notebook, timeout=900).execute()
    assert 'class="badge complete"' in shown(notebook)
    if path.stem == "3-tools-and-graphs":
        check_conversation(notebook.cells[-1])


def test_an_edit_is_drawn_and_its_lines_can_be_pasted_in_the_next_cell(space):
    space.tasklet()
    script = space.script({"add_plan_step": "A step"}, {"count": {}}, DONE)
    cells = [
        "import graph_nerve, html, re\ndef count():\n    return 412",
        f"run = graph_nerve.run('task.yml', generator={script!r}, tools=[count], pause_after=1)",
        "run = graph_nerve.edit(run, memory={'city': 'Lima'})",
        "(run := graph_nerve.edit(run, goal='New'))",
        "eval(html.unescape(re.search('To go on: <code>(.*)</code>', run._repr_html_())[1]))",
    ]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    NotebookClient(notebook, timeout=120).execute()
    for cell in notebook.cells[2:4]:
        [view] = [out["data"]["text/html"] for out in cell.outputs if "text/html" in out["data"]]
        assert "city = Lima" in view and "tools=[count]" in view
    assert 'class="badge complete"' in shown(notebook)


def test_the_view_updates_in_place_and_an_interrupted_cell_can_be_resumed(space):
    space.tasklet(action("hang", "sleep 60"))
    script = space.script({"add_plan_step": "A step"}, {"hang": None}, DONE)
    cells = [
        "import graph_nerve; graph_nerve.run",
        f"graph_nerve.run('task.yml', generator={script!r}, run_id='r')",
        "run = graph_nerve.resume('r')",
        "graph_nerve.fork('r', step=2)",
        "graph_nerve.fork('r', step=2);",
    ]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    limits = {"timeout_func": lambda cell: 8 if "task.yml" in cell.source else 120}
    NotebookClient(notebook, interrupt_on_timeout=True, allow_errors=True, **limits).execute()
    (view, error), [resumed] = notebook.cells[1].outputs, notebook.cells[2].outputs
    assert error["ename"] == "KeyboardInterrupt"
    [line] = error["traceback"]
    assert line.endswith('To go on: graph_nerve.resume("r")')
    assert 'class="badge interrupted"' in view["data"]["text/html"]
    assert "1. [ ] A step" in view["data"]["text/html"]
    assert 'class="badge complete"' in resumed["data"]["text/html"]
    for cell in notebook.cells[3:]:  # One view, whether or not the run is the cell's value.
        assert sum("text/html" in output["data"] for output in cell.outputs) == 1
