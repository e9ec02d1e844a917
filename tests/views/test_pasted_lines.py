"""The lines that a notebook's view suggests for a run whose tools or model are Python objects."""

import json
import re
import sys
from types import ModuleType

import pytest
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI

import graph_nerve
from tests.support import DONE, action
from tests.tasklets.test_audit import NOTEBOOK
from tests.views.test_views import read


def count_stock(item: str) -> str:
    """Counts an item."""
    return f"412 {item}"


@tool("weigh")
def scales() -> str:
    """Weighs the stock."""
    return "3 kg"


@pytest.fixture
def notebook(monkeypatch):
    """The variables of a notebook, which IPython keeps in `__main__`."""
    main = ModuleType("__main__")
    monkeypatch.setitem(sys.modules, "__main__", main)
    vars(main).update(graph_nerve=graph_nerve, count_stock=count_stock, kit=[scales])
    return vars(main)


def lines_of(run):
    return re.findall(r"To [a-z ]+: (graph_nerve.*)", read(run))


@pytest.mark.parametrize(
    ("first", "options"),
    [
        (DONE, {}),
        ({"count_stock": "nuts"}, {"pause_after": 1}),
        ({"count_stock": "nuts"}, {"max_iterations": 1}),
        ({"say": "a"}, {}),
        ({"ask_user": "Who?"}, {}),
    ],
)
def test_each_line_passes_the_tools_again(space, notebook, first, options):
    space.tasklet(action("say", "echo", "x", confirm=True), using=["task", "user"])
    script = space.script(first, DONE)
    run = graph_nerve.run("task.yml", generator=script, tools=[count_stock, scales], **options)
    assert lines_of(run)
    for line in lines_of(run):
        assert eval(line, notebook).status == "complete"


def test_a_model_object_is_passed_again_unless_it_could_be_another(space, server, notebook):
    space.tasklet()
    server.generator("http")
    server.script(*[DONE] * 3)
    notebook["llm"] = ChatOpenAI(model="m", base_url=f"{server.url}/v1", api_key=server.key)
    run = graph_nerve.run("task.yml", generator=notebook["llm"], tools=[count_stock])
    with pytest.raises(graph_nerve.UsageError) as raised:
        graph_nerve.edit(run, goal="New")
    assert eval(str(raised.value).rpartition(": ")[2], notebook).run_id != run.run_id
    message, _ = lines_of(run)
    run = eval(message, notebook)
    assert (run.status, run.steps) == ("complete", 2)
    notebook["other"] = notebook["llm"].model_copy()
    del notebook["count_stock"]
    assert "store: tools= with count_stock; generator= with its ChatOpenAI." in read(run)


def test_a_secret_is_asked_for_and_never_shown(space, notebook):
    space.tasklet(action("say", "echo $PIN"), secrets=["PIN"])
    text = read(space.play(DONE, variables={"PIN": "47114711"}).run)
    assert "variables= with PIN" in text and "47114711" not in text


@pytest.mark.parametrize("keyword", ["memory", "variables"])
def test_an_edit_that_is_no_mapping_is_explained(space, keyword):
    with pytest.raises(graph_nerve.UsageError, match=f"{keyword} takes a mapping"):
        graph_nerve.edit("r", **{keyword: "city=Lima"})


def test_a_path_as_the_generator_and_a_tasklet_as_the_run_are_explained(space):
    tasklet, script = graph_nerve.load(space.tasklet()), space.write("replies.yml", [DONE])
    with pytest.raises(graph_nerve.UsageError) as raised:
        graph_nerve.run(tasklet, generator=script)
    cure = eval(str(raised.value).rpartition("write ")[2])
    assert graph_nerve.run(tasklet, generator=cure).status == "complete"
    with pytest.raises(graph_nerve.UsageError, match="a run or its id, not a Tasklet"):
        graph_nerve.resume(tasklet)


@pytest.mark.parametrize(
    ("call", "cure"),
    [
        ("edit(run, goal=3)", 'goal takes text, as in goal="'),
        ("edit(run, plan=3)", "plan takes a list"),
        ("edit(run, plan={'text': 'Pack'})", "plan takes a list"),
        ("edit(run, plan=[1])", "as in plan=["),
        ("edit(run, plan=[{'text': 'Pack', 'done': 'x'}])", "as in plan=["),
        ("edit(run, plan=[{'text': 'Pack', 'Done': True}])", "as in plan=["),
        ("edit(run, memory={1: 'a'})", "text for each name"),
        ("edit(run, variables={'CITY': None})", 'give ""'),
        ("fork(run, step='1')", "as in step=1"),
        ("fork(run, step=1, run_id=3)", "run_id takes text"),
        ("resume(run, pause_after='2')", "as in pause_after=1"),
        ("resume(run, variables='a=b')", "variables takes a mapping"),
        ("resume(run, tools=print)", "tools takes a list"),
        ("resume(run, tools=['count'])", "list of functions"),
        ("resume(run, on_event=[])", "as in on_event=print"),
        ("resume(run, ask=True)", "yes=True"),
        ("resume(run, generator=3)", "generator takes a chat model"),
        ("resume(run, prompt='See', attach=[3])", "a list of paths"),
        ("run(run)", "a path or a name"),
        ("loads({'prompt': 'Hi'})", "YAML text"),
    ],
)
def test_an_argument_of_the_wrong_type_is_explained_and_changes_nothing(space, call, cure):
    space.tasklet()
    run = space.play({"add_plan_step": "Go"}, DONE, pause_after=1).run
    before = space.cli("runs", "--json").json
    with pytest.raises(graph_nerve.UsageError, match=re.escape(cure)):
        eval(f"graph_nerve.{call}", {"graph_nerve": graph_nerve, "run": run})
    assert space.cli("runs", "--json").json == before


def test_a_step_of_an_edited_plan_is_open_unless_it_says_so(space):
    space.tasklet()
    run = space.play(DONE, pause_after=0).run
    plan = ["Pack", {"text": "Go"}, {"text": "Book", "done": True}]
    assert [step["done"] for step in graph_nerve.edit(run, plan=plan).plan] == [False, False, True]


@pytest.mark.parametrize(
    "first", [DONE, {"task_impossible": "No."}, {"recall_memory": "city"}, {"book": "a night"}]
)
def test_the_notebook_on_stepping_takes_other_replies(space, notebook, monkeypatch, first):
    """A cell that no longer fits says why, and each line that a view suggests runs."""
    monkeypatch.setattr("tempfile.tempdir", str(space.folder))
    cells = json.loads(NOTEBOOK.read_text())["cells"]
    setup, *steps, _ = ("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")
    exec(setup, notebook)
    notebook["script"].write_text(json.dumps([first, *[DONE] * 4]))
    for cell in steps:
        try:
            exec(cell, notebook)
        except graph_nerve.UsageError as error:
            assert re.search("fork it, and edit the fork|waits for no approval", str(error))
    assert lines_of(notebook["run"])
    for line in lines_of(notebook["run"]):
        assert eval(line, notebook).status in ("complete", "impossible", "paused")
