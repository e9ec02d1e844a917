"""`graph_nerve.compile`: a tasklet or a workflow as a LangGraph graph."""

import asyncio
from dataclasses import dataclass

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph.state import CompiledStateGraph
from langgraph.prebuilt import ToolRuntime
from langgraph.types import Command

import graph_nerve
from tests.support import APPEND, DONE, END, SAVE, action, note, notes, roles

THREAD = {"configurable": {"thread_id": "t"}}


def test_compile_gives_a_langgraph_graph(space):
    script = space.script({"save_memory": {"key": "a", "text": "b"}}, DONE)
    graph = graph_nerve.compile(space.tasklet(prompt="$A $B"), generator=script, variables={"A": 1})
    assert isinstance(graph, CompiledStateGraph)
    assert set(graph.nodes) == {"__start__", "think", "act", "update_state"}
    given = {"variables": {"B": "2"}}
    for state in (graph.invoke(given), asyncio.run(graph.ainvoke(given))):
        assert (state["status"], state["goal"], state["memory"]) == ("complete", "1 2", {"a": "b"})
        assert state["variables"] == {"A": "1", "B": "2"}
    assert "model_replied" in [event.type for event in graph.stream(given, stream_mode="custom")]


def test_a_compiled_graph_ends_at_its_limit(space):
    script = space.script(*[{"wait": 0}] * 20)
    state = graph_nerve.compile(space.tasklet(), generator=script, max_iterations=15).invoke({})
    assert (state["status"], state["usage"]["steps"]) == ("limit", 15)


def test_a_compiled_graph_interrupts_for_approval_and_takes_a_second_task(space):
    tasklet = space.tasklet(action("make", "touch made", confirm=True))
    script = space.script({"make": None}, DONE)
    graph = graph_nerve.compile(tasklet, generator=script, checkpointer=InMemorySaver())
    for prompt, answer in (("First", False), ("Second", True)):
        [question] = graph.invoke({"prompt": prompt}, THREAD)["__interrupt__"]
        assert question.value["command"] == "touch made"
        state = graph.invoke(Command(resume=answer), THREAD)
        assert (state["goal"], (space.folder / "made").exists()) == (prompt, answer)


def test_a_compiled_graph_runs_each_call_once(space):
    space.tasklet(action("note", APPEND, "x", parallel=True), using=["task"])
    graph = graph_nerve.compile("task.yml", generator=space.script([{"note": "a"}] * 3, DONE))
    assert (graph.invoke({})["status"], space.read("notes")) == ("complete", "a\n" * 3)


def test_a_graphs_input_can_choose_its_documents(space, embedder):
    script = space.script({"search": "x"}, DONE)
    graph = graph_nerve.compile("ask_docs", generator=script, embedder=embedder)
    for name in ("one", "two"):
        space.write(f"{name}/{name}.txt", "text")
        state = graph.invoke({"prompt": "Look", "variables": {"DOCS": name}})
        assert state["messages"][2].text == f"[{name}.txt]\ntext"


def test_a_graphs_thread_is_a_conversation_or_a_series_of_tasks(space, server):
    space.tasklet(action("risky", "touch risky", confirm=True), using=["task", "user", "memory"])
    graph = graph_nerve.compile(
        "task.yml", generator=server.generator(), checkpointer=InMemorySaver()
    )
    thread = {"configurable": {"thread_id": "t"}}

    def say(text):
        return graph.invoke({"messages": [{"role": "user", "content": text}]}, thread)

    server.script(SAVE, "Noted.", {"ask_user": {"question": "Sure?"}}, {"risky": {}}, "Fine.", END)
    assert say("I live in Oslo.")["result"] == "Noted."
    assert say("Go.")["__interrupt__"][0].value["question"] == "Sure?"
    assert graph.invoke(Command(resume="yes"), thread)["__interrupt__"][0].value["name"] == "risky"
    state = say("No, don't.")
    assert (state["status"], state["result"], state["goal"]) == ("complete", "Fine.", "No, don't.")
    users = [one["content"] for one in server.requests[-1].messages if one["role"] == "user"]
    assert users == ["I live in Oslo.", "Go.", "No, don't."]
    assert not (space.folder / "risky").exists()

    assert graph.invoke({"prompt": "Anew."}, thread)["memory"] == {"city": "Oslo"}
    assert roles(server.requests[-1]) == ["system", "user"]


def test_a_graph_with_no_checkpointer_takes_a_whole_conversation(space, server):
    space.tasklet(using=[])
    server.script("Ann.")
    history = [("user", "I am Ann."), ("assistant", "Hello."), ("user", "Who am I?")]
    state = graph_nerve.compile("task.yml", generator=server.generator()).invoke(
        {"messages": history}
    )
    assert state["result"] == "Ann."
    assert [(one["role"], one["content"]) for one in server.requests[0].messages[1:]] == history


@pytest.mark.usefixtures("worker")
def test_a_compiled_workflow_has_the_real_shape_and_runs_twice_on_a_thread(space):
    tasks = {
        "work": {"for_each": [1, 2], "max_parallel": 2},
        "loop": note("loop", needs=[], until="round == 2", max_rounds=2),
        "join": note("join", needs=["work", "loop"], confirm=True),
    }
    flow, script = space.write("flow.yml", {"tasks": tasks}), space.script({"give": None})
    graph = graph_nerve.compile(flow, generator=script, checkpointer=InMemorySaver())
    edges = {(edge.source, edge.target) for edge in graph.get_graph().edges}
    assert {("begin", "work"), ("begin", "loop"), ("loop", "loop"), ("work", "join")} <= edges
    assert "work:item:think" in graph.get_graph(xray=True).nodes
    thread = {"configurable": {"thread_id": "1"}}
    assert graph.invoke({}, thread)["__interrupt__"] and graph.invoke({"prompt": "Again."}, thread)
    state = graph.invoke(Command(resume=True), thread)
    assert (state["result"], state["usage"]["steps"]) == ("join", 2)
    assert notes(space) == [*["loop"] * 4, "join"]


def test_a_context_schema_builds_the_context_that_tools_read(space):
    @dataclass
    class Caller:
        name: str

    def greet(runtime: ToolRuntime[Caller]) -> str:
        """Greets."""
        return f"Hello, {runtime.context.name}"

    options = {"generator": space.script({"greet": None}, DONE), "tools": [greet]}
    graph = graph_nerve.compile(space.tasklet(), context_schema=Caller, **options)
    assert graph.invoke({}, context={"name": "Ann"})["messages"][2].text == "Hello, Ann"


def test_a_run_goes_on_from_a_past_step_whose_state_was_edited(space):
    script = space.script({"save_memory": {"key": "k", "text": "old"}}, DONE)
    graph = graph_nerve.compile(space.tasklet(), generator=script, checkpointer=InMemorySaver())
    graph.invoke({}, THREAD)
    past = next(one for one in graph.get_state_history(THREAD) if one.next == ("think",))
    state = graph.invoke(None, graph.update_state(past.config, {"memory": {"k": "new"}}))
    assert (state["status"], state["memory"]) == ("complete", {"k": "new"})
