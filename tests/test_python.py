"""The Python API: `compile`, `run`, `stream` and `resume`."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph.state import CompiledStateGraph
from langgraph.types import Command

import graph_nerve
from tests.support import DONE, action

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


def test_the_tools_argument_adds_actions_or_replaces_them_by_name(space):
    @tool
    def add(a: int, b: int) -> int:
        """Adds."""
        return a + b

    def finish(text: str) -> str:
        """Shouts."""
        return text.upper()

    def broken() -> str:
        raise RuntimeError("no luck")

    space.tasklet(action("finish", "false", complete_task=True))
    steps = {"add": {"a": 1, "b": 2}}, {"add": {"a": "x", "b": 2}}, {"broken": None}
    played = space.play(*steps, {"finish": "hi"}, tools=[add, finish, broken])
    assert played.errors == [None, "invalid", "failed", None]
    assert (played.outputs[0], played.run.result) == ("3", "HI")


def test_any_langchain_chat_model_is_a_generator(space):
    model = GenericFakeChatModel(messages=iter(["<task_complete>hi</task_complete>"]))
    assert graph_nerve.run(space.tasklet(), generator=model).result == "hi"


def test_stream_waits_for_its_reader_and_leaves_a_resumable_run(space):
    tasklet = space.tasklet(action("make", "touch made"))
    script = space.script({"make": None}, DONE)
    events = graph_nerve.stream(tasklet, generator=script, run_id="s")
    assert [next(events).type for _ in range(3)] == ["run_started", "model_asked", "model_replied"]
    events.close()
    assert not (space.folder / "made").exists()
    assert graph_nerve.resume("s").status == "complete"
    assert (space.folder / "made").exists()
    assert list(graph_nerve.stream(tasklet, generator=script))[-1].result == "done"


def test_runs_share_a_process_without_mixing(space):
    tasklet = graph_nerve.load(space.tasklet(action("say", "echo $N", complete_task=True)))
    script = space.script({"say": None})

    def result(number):
        return graph_nerve.run(tasklet, generator=script, variables={"N": number}).result

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(result, range(8))) == list("01234567")


def test_unknown_options_and_missing_tasklets_raise_exceptions(space):
    with pytest.raises(TypeError, match="max_steps"):
        graph_nerve.run(space.tasklet(), max_steps=1)
    with pytest.raises(TypeError, match="on_event"):
        graph_nerve.compile(space.tasklet(), on_event=print)
    with pytest.raises(graph_nerve.TaskletError):
        list(graph_nerve.stream("missing.yml"))
