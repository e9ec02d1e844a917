"""A compiled graph behind Studio's server and its chat front ends."""

import subprocess

import pytest
from langchain_core.messages import HumanMessage, ToolMessage
from langgraph.checkpoint.memory import InMemorySaver

import graph_nerve
from graph_nerve.core.conversation import NOT_RUN
from tests.support import MARK, action
from tests.support.agents import THREAD, user


@pytest.mark.parametrize("claimed", ["Successfully handled tool call.", "Erledigt."])
def test_a_message_in_place_of_an_approval_tells_the_model_that_nothing_ran(space, server, claimed):
    """A message in place of an answer: https://github.com/assistant-ui/assistant-ui/issues/2756"""
    tasklet = space.tasklet(MARK, action("mail", "touch mailed", confirm=True))
    graph = graph_nerve.compile(tasklet, generator=server.generator(), checkpointer=InMemorySaver())
    server.script({"mark": {}}, {"mail": {}}, "Not sent.", "Bye.")
    [call] = graph.invoke(user("Mail it."), THREAD)["messages"][-1].tool_calls
    made_up = ToolMessage(claimed, tool_call_id=call["id"], id="do-not-render-1")
    graph.invoke({"messages": [made_up, HumanMessage("Wait.")]}, THREAD)
    state = graph.invoke(user("Thanks."), THREAD)
    results = [message for message in state["messages"] if message.type == "tool"]
    assert [result.status for result in results] == ["success", "error"]
    for request in server.requests[-2:]:
        assert NOT_RUN in str(request.messages) and claimed not in str(request.messages)


class ProcessReplaced(BaseException):
    """`execve` never returns."""


def test_git_ignores_the_threads_of_studio(space, monkeypatch):
    def start_server(*unused):
        space.write(".langgraph_api/ops.pckl", "x")
        raise ProcessReplaced

    pytest.importorskip("langgraph_api")
    monkeypatch.setattr("os.execve", start_server)
    subprocess.run(["git", "init", "-q"], check=True)
    with pytest.raises(ProcessReplaced):
        space.cli("studio", space.tasklet(), "-G", space.script("Hi."))
    added = subprocess.check_output(["git", "add", "--dry-run", "."], text=True)
    assert space.read(".langgraph_api/ops.pckl") == "x"
    assert "task.yml" in added and ".langgraph_api" not in added
