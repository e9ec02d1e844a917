"""What agent-chat-ui sends to a compiled graph, and what it reads back."""

import asyncio
import base64

import pytest
from langchain_core.messages import ToolMessage
from langgraph.checkpoint.memory import InMemorySaver

import graph_nerve
from tests.support import MARK, PNG, action
from tests.support.agents import THREAD, said, user


def build(space, server, *actions):
    tasklet = space.tasklet(*actions, name="clerk")
    return graph_nerve.compile(tasklet, generator=server.generator(), checkpointer=InMemorySaver())


def before(graph, message):
    """The checkpoint that Regenerate names: the parent of the first one that has the message."""
    states = reversed(list(graph.get_state_history(THREAD)))
    for state in states:
        if message.id in [known.id for known in state.values.get("messages", [])]:
            return state.parent_config
    raise AssertionError("no checkpoint has the message")


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("ending", [str, lambda text: {"task_complete": text}])
def test_regenerate_asks_again_and_repeats_no_message_or_action(space, server, ending, is_async):
    """Regenerate doubled the user's message: https://github.com/keurcien/auxilia/pull/52"""
    graph = build(space, server, action("note", "sh -c 'echo x >> notes'"))
    server.script({"note": {}}, ending("First."), ending("Second."), ending("Third."))
    messages = graph.invoke(user("Note it."), THREAD)["messages"]
    earlier = said(messages[:-1])
    for answer in ("Second.", "Third."):
        config = before(graph, messages[-1])
        state = asyncio.run(graph.ainvoke(None, config)) if is_async else graph.invoke(None, config)
        messages = state["messages"]
        assert said(messages) == [*earlier, ("ai", answer)]
        assert server.requests[-1].messages == server.requests[1].messages
    assert space.read("notes") == "x\n"


def test_a_graph_that_stopped_before_its_answer_goes_on_with_no_request(space, server):
    graph = build(space, server)
    server.script("First.")
    graph.invoke(user("Hello."), THREAD, interrupt_before=["update_state"])
    assert graph.invoke(None, graph.get_state(THREAD).config)["messages"][-1].text == "First."
    assert len(server.requests) == 1


def upload(kind, mime_type, data, **metadata):
    encoded = base64.b64encode(data).decode()
    return {"type": kind, "mimeType": mime_type, "data": encoded, "metadata": metadata}


def test_uploads_reach_the_model(space, server):
    server.script("Seen.")
    picture = upload("image", "image/png", PNG, name="dot.png")
    notes = upload("file", "text/plain", b"The code is 4711.", filename="notes.txt")
    broken = upload("file", "application/pdf", b"%PDF-1.7\n\0", filename="broken.pdf")
    content = [{"type": "text", "text": "Look."}, picture, notes, broken]
    build(space, server).invoke(user(content), THREAD)
    request = str(server.requests[-1].messages)
    assert f"data:image/png;base64,{picture['data']}" in request
    assert "The code is 4711." in request and "broken.pdf was left out" in request


def test_messages_have_names_that_the_model_is_not_sent(space, server):
    graph = build(space, server, MARK)
    server.script({"mark": {}}, "Marked.", "Again.")
    messages = graph.invoke(user("Mark it."), THREAD)["messages"]
    assert [message.name for message in messages] == [None, "clerk", "mark", "clerk"]
    graph.invoke({"messages": messages + user("More.")["messages"]}, {"thread_id": "two"})
    for request in server.requests:
        assert not any("name" in sent for sent in request.messages if sent["role"] == "assistant")


@pytest.mark.parametrize(("command", "status"), [("echo 412", "success"), ("false", "error")])
def test_on_tool_end_has_a_tool_message(space, server, command, status):
    async def listen():
        return [event async for event in graph.astream_events(user("Bolts?"), THREAD)]

    graph = build(space, server, action("count", command))
    server.script({"count": {}}, "Counted.", "Counted.")
    [output] = [e["data"]["output"] for e in asyncio.run(listen()) if e["event"] == "on_tool_end"]
    result = graph.get_state(THREAD).values["messages"][2]
    assert isinstance(output, ToolMessage) and (output.name, output.status) == ("count", status)
    assert (output.text, output.tool_call_id) == (result.text, result.tool_call_id)
