"""Threads that a caller's checkpointer holds from earlier releases."""

import sqlite3
from contextlib import closing

import pytest
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.types import Command

import graph_nerve
from tests.support import END, FIXTURES, NOTE, notes


@pytest.fixture
def dump():
    return "threads-005.sql"


@pytest.fixture
def go_on(space, server, dump):
    space.tasklet(NOTE, NOTE | {"name": "send", "confirm": True}, using=["task"])
    space.write(
        "flow.yml", {"tasks": {"first": {"tool": ["sh", "-c", "echo first >> notes"]}, "task": {}}}
    )
    with closing(sqlite3.connect(":memory:", check_same_thread=False)) as database:
        database.executescript((FIXTURES / dump).read_text())

        def invoke(thread, given):
            file, saver = "flow.yml" if thread == "flow" else "task.yml", SqliteSaver(database)
            graph = graph_nerve.compile(file, generator=server.generator(), checkpointer=saver)
            server.script(END)
            state = graph.invoke(given, {"configurable": {"thread_id": thread}})
            assert (state["status"], state["result"]) == ("complete", "done")
            [request] = server.requests
            return [one["content"] or "call" for one in request.messages[1:]]

        yield invoke


STEP = ["call", "(no output)"]


def test_a_finished_turn_gets_its_answer_and_the_talk_goes_on(space, go_on):
    told = go_on("chat", {"messages": [("user", "More.")]})
    assert told == ["Hi.", *STEP, "call", "The task is complete.", "one", "More."]
    assert notes(space) == []


@pytest.mark.parametrize("thread", ["approval", "flow"])
def test_an_approval_runs_its_call_and_the_rest_of_the_reply_once(space, go_on, thread):
    assert go_on(thread, Command(resume=True)) == ["Do it.", *STEP, *STEP, "(no output)"]
    assert notes(space) == ["b", "c"]


def test_a_message_overtakes_the_calls_that_waited(space, go_on):
    told = go_on("approval", {"messages": [("user", "Stop.")]})
    assert (told[-1], sum("Not run" in text for text in told), notes(space)) == ("Stop.", 2, [])


def test_a_thread_that_failed_between_steps_keeps_its_steps(space, go_on):
    assert (go_on("failed", None), notes(space)) == (["Do it.", *STEP], [])


@pytest.mark.parametrize("dump", ["threads-007.sql"])
def test_a_thread_with_a_window_takes_another_turn(space, go_on):
    assert go_on("chat", {"messages": [("user", "More.")]}) == ["Hi.", *STEP, "one", "More."]


@pytest.mark.parametrize("dump", ["threads-007.sql"])
def test_a_thread_that_waits_after_a_cut_makes_its_calls_once(space, go_on):
    assert go_on("approval", Command(resume=True)) == ["Do it.", *STEP, *STEP, "(no output)"]
    assert notes(space) == ["d", "e"]
