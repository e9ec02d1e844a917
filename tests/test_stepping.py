"""Stepping through a run, editing its state, and how tasklets and runs display in Jupyter."""

import base64

import pytest

import graph_nerve
from tests.support import DONE, PNG, action

SAVE = {"save_memory": {"key": "city", "text": "Oslo"}}


def test_a_run_can_be_stepped_edited_and_resumed(space):
    space.tasklet(action("say", "echo $WORD||old"))
    run = space.play(SAVE, {"say": None}, DONE, pause_after=1).run
    assert (run.status, run.steps, run.memory) == ("paused", 1, {"city": "Oslo"})
    changes = {"goal": "Other", "plan": ["a"], "memory": {"city": None, "town": "Lima"}}
    run = graph_nerve.edit(run, variables={"WORD": "new"}, **changes)
    assert (run.status, run.goal, run.memory) == ("paused", "Other", {"town": "Lima"})

    events = []
    assert graph_nerve.resume(run, pause_after=1, on_event=events.append).steps == 2
    assert "Goal:\nOther\n\nPlan:\n1. [ ] a\n\nMemories:\n- town: Lima" in events[1].system
    assert events[-2].content == "new"
    assert graph_nerve.resume(run).status == "complete"
    with pytest.raises(graph_nerve.UsageError, match="fork it"):
        graph_nerve.edit(run, goal="Too late")
    fork = graph_nerve.edit(graph_nerve.fork(run, step=1, pause_after=0), goal="Forked")
    assert graph_nerve.resume(fork).goal == "Forked"


def test_a_run_cannot_be_edited_while_paused_inside_a_sub_agent(space):
    space.tasklet(action("ask", tasklet="child.yml"))
    space.tasklet(file="child.yml")
    run = space.play(SAVE, {"ask": "x"}, SAVE, DONE, DONE, pause_after=3).run
    with pytest.raises(graph_nerve.UsageError, match="between steps"):
        graph_nerve.edit(run, goal="Other")
    assert graph_nerve.resume(run).steps == 5


def test_loads_reads_a_tasklet_from_text_and_gives_the_line_of_an_error(space):
    tasklet = graph_nerve.loads("\n    system_prompt: Hi\n    prompt: Go\n")
    assert space.play(DONE, tasklet=tasklet).run.tasklet == "tasklet"
    with pytest.raises(graph_nerve.TaskletError, match="<text>:2: "):
        graph_nerve.loads("system_prompt: Hi\nusing: [nope]")


def test_tasklets_runs_and_graphs_display_as_escaped_self_contained_html(space):
    evil, picture = "<script>alert(1)</script>", base64.b64encode(PNG).decode()
    look = action("look", f"echo {picture}", mime_type="image/png")
    tasklet = graph_nerve.load(space.tasklet(look, prompt=evil))
    run = space.play({"look": None}, {"add_plan_step": evil}, {"task_complete": evil}).run
    for html in (tasklet._repr_html_(), run._repr_html_()):
        assert "&lt;script&gt;" in html
        assert "<script" not in html
        assert 'src="http' not in html
    assert f"data:image/png;base64,{picture}" in run._repr_html_()
    assert ">update_state</text>" in graph_nerve.compile(tasklet)._repr_mimebundle_()["text/html"]
    assert "2. write" in graph_nerve.load("release_notes")._repr_html_()


def test_graph_prints_mermaid_and_starts_nothing(space):
    assert "think --> act;" in space.cli("graph", "sqlite_analyst").out
    assert "subgraph collect" in space.cli("graph", "release_notes").out


def test_a_graphs_input_can_choose_its_documents(space, embedder):
    script = space.script({"search": "x"}, DONE)
    graph = graph_nerve.compile("ask_docs", generator=script, embedder=embedder)
    for name in ("one", "two"):
        space.write(f"{name}/{name}.txt", "text")
        state = graph.invoke({"prompt": "Look", "variables": {"DOCS": name}})
        assert state["messages"][3].text == f"[{name}.txt]\ntext"
