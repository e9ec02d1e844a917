"""Streaming the model's replies and commands' output as they arrive."""

import os
import pty
import select

from hypothesis import given
from hypothesis import strategies as st

import graph_nerve
from graph_nerve.context.config import RunConfig
from graph_nerve.context.deltas import DeltaStream
from graph_nerve.context.run import RunContext
from graph_nerve.spec.tasklet import Tasklet
from tests.support import DONE, action, until
from tests.support.server import error

WAIT = "sh -c 'echo early$((1+1)); until [ -e go ]; do sleep 0.05; done; echo late >&2'".replace(
    "$", "$$"
)


def joined(events, source):
    return "".join(e.text for e in events if e.type == "delta" and e.source == source)


def test_a_commands_output_arrives_while_it_runs_and_is_not_stored(space):
    space.tasklet(action("wait_for_go", WAIT))
    events = []
    for event in graph_nerve.stream(
        "task.yml", generator=space.script({"wait_for_go": None}, DONE)
    ):
        events.append(event)
        if event.type == "delta":
            space.write("go", "")
    assert (joined(events, "stdout"), joined(events, "stderr")) == ("early2\n", "late\n")
    assert events[-1].status == "complete"
    stored = b"".join(file.read_bytes() for file in (space.folder.parent / "home").glob("runs.db*"))
    assert b"action_finished" in stored
    assert b'"delta"' not in stored


def test_the_terminal_shows_a_running_commands_output(space):
    space.tasklet(action("wait_for_go", WAIT))
    ours, theirs = pty.openpty()
    script, screen = space.script({"wait_for_go": None}, DONE), bytearray()

    def shows(text):
        while select.select([ours], [], [], 0)[0]:
            screen.extend(os.read(ours, 1 << 16))
        return text in screen

    env = os.environ | {"TERM": "xterm"}
    with space.spawn("task.yml", "-G", script, stderr=theirs, env=env) as process:
        try:
            until(lambda: shows(b"early2"), 60)
        finally:
            space.write("go", "")
        until(lambda: shows(b"complete"))
        assert process.stdout.read() == "done\n"
    os.close(ours)
    os.close(theirs)


def test_a_streamed_reply_is_masked_and_its_reasoning_is_left_out_of_the_result(space, vendors):
    space.tasklet(using=[])
    generator = vendors.generator("http")
    vendors.script(f"<think>Two and two.</think>\nFour, says {vendors.key}.")
    events = list(graph_nerve.stream("task.yml", generator=generator))
    assert joined(events, "reasoning") == "Two and two."
    assert joined(events, "reply").strip() == "Four, says [secret GRAPH_NERVE_API_KEY]."
    assert events[-1].result == "Four, says [secret GRAPH_NERVE_API_KEY]."


def test_a_server_that_cannot_stream_is_asked_for_whole_replies(space, server):
    space.tasklet(using=["task"])
    server.script(error(400, "Cannot use tools with stream"), DONE)
    assert list(graph_nerve.stream("task.yml", generator=server.generator()))[-1].result == "done"
    assert [request.body.get("stream") for request in server.requests] == [True, None]


@given(st.lists(st.text("ab/ ", max_size=4)), st.lists(st.text("ab/", min_size=2, max_size=6)))
def test_chunks_are_masked_as_the_whole_text_would_be(chunks, secrets):
    shown, named = [], {f"S{n}": value for n, value in enumerate(secrets)}
    session = RunContext(RunConfig(tasklet=Tasklet(system_prompt="")), named, on_delta=shown.append)
    deltas = DeltaStream(session)
    for chunk in chunks:
        deltas("stdout", chunk)
    deltas.finish()
    assert joined(shown, "stdout") == session.mask("".join(chunks))
