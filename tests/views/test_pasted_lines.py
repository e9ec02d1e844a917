"""The lines that a notebook's view suggests for a run whose tools or model are Python objects."""

import re
import sys
from types import ModuleType

import pytest
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI

import graph_nerve
from tests.support import DONE, action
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
