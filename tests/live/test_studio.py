"""A real `langgraph dev`, through the SDK that the Studio page uses."""

import json
import sys
import uuid

import pytest
from langgraph_sdk import get_sync_client

from graph_nerve.spec.locate import SHIPPED
from tests.live.servers import CHECKOUT, free_port
from tests.support import COMMAND, DONE, action

pytestmark = pytest.mark.live
OFFLINE = {"LANGGRAPH_CLI_NO_ANALYTICS": "1", "LANGGRAPH_NO_VERSION_CHECK": "true"}
CREATE_AGENT = """
    from pathlib import Path

    from langchain.agents import create_agent
    from langchain.agents.middleware import HumanInTheLoopMiddleware
    from langchain_openai import ChatOpenAI

    def make():
        "Makes a file."
        Path("made").touch()
        return "Made."

    model = ChatOpenAI(model="m", base_url="{server.url}/v1", api_key="{server.key}")
    graph = create_agent(model, [make], middleware=[HumanInTheLoopMiddleware(dict(make=True))])
"""


@pytest.fixture
def studio(serve):
    def start(*words):
        port = free_port()
        serve([*words, "--no-browser", "--port", str(port)], port, **OFFLINE)
        return get_sync_client(url=f"http://127.0.0.1:{port}")

    return start


def test_the_checkout_serves_every_shipped_tasklet(space, studio):
    config = CHECKOUT / "langgraph.json"
    client = studio(sys.executable, "-m", "langgraph_cli", "dev", "--no-reload", "--config", config)
    ids = {one["graph_id"]: one["assistant_id"] for one in client.assistants.search(limit=99)}
    assert ids.keys() == {folder.name for folder in SHIPPED.glob("[!._]*")}

    def nodes(name):
        return {node["id"] for node in client.assistants.get_graph(ids[name], xray=True)["nodes"]}

    assert nodes("demo") >= {"think", "act", "update_state"}
    assert nodes("release_notes") >= {"collect", "write:update_state", "report"}
    schemas = client.assistants.get_schemas(ids["demo"])
    assert schemas["input_schema"]["properties"].keys() == {"prompt", "variables", "messages"}
    assert schemas["context_schema"]["properties"].keys() == {"generator"}
    assert schemas["state_schema"]["properties"].keys() >= {"goal", "plan", "memory", "messages"}

    context = {"generator": space.script({"list_processes": None}, DONE)}
    modes = ["updates", "custom"]
    parts = list(client.runs.stream(None, "demo", input={}, context=context, stream_mode=modes))
    visited = [node for part in parts if part.event == "updates" for node in part.data]
    assert visited == ["think", "act", "update_state"] * 2
    assert " MB" in json.dumps([part.data for part in parts if part.event == "custom"])


def test_studio_serves_any_tasklet_with_approvals_and_reruns_from_edited_state(space, studio):
    space.tasklet(action("make", "touch $FILE", confirm=True), name="mine")
    script = space.script({"save_memory": {"key": "k", "text": "old"}}, {"make": None}, DONE)
    client = studio(*COMMAND, "studio", "task.yml", "-G", script)
    thread = client.threads.create()["thread_id"]
    paused = client.runs.wait(thread, "mine", input={"prompt": "Go", "variables": {"FILE": "made"}})
    assert paused["__interrupt__"][0]["value"]["command"] == "touch made"
    assert not (space.folder / "made").exists()
    done = client.runs.wait(thread, "mine", command={"resume": True})
    assert (done["status"], done["memory"]) == ("complete", {"k": "old"})
    assert (space.folder / "made").exists()

    history = client.threads.get_history(thread, limit=99)
    past = next(s for s in history if s["next"] == ["think"] and s["values"].get("step") == 2)
    edited = client.threads.update_state(
        thread, {"memory": {"k": "new"}}, checkpoint=past["checkpoint"]
    )
    rerun = {"checkpoint": edited["checkpoint"], "stream_mode": ["values", "custom"]}
    parts = list(client.runs.stream(thread, "mine", input=None, **rerun))
    again = [part.data for part in parts if part.event == "values"][-1]
    assert (again["status"], again["memory"]) == ("complete", {"k": "new"})
    assert "- k: new" in json.dumps([part.data for part in parts if part.event == "custom"])


def test_studios_chat_is_a_conversation(space, studio):
    client = studio(*COMMAND, "studio", "assistant", "-G", space.script("Hello, Ann."))
    thread = client.threads.create()["thread_id"]
    for text in ("I am Ann.", "Who am I?"):
        message = {"type": "human", "content": [{"type": "text", "text": text}]}
        state = client.runs.wait(thread, "assistant", input={"messages": [message]})
    said = [message["content"] for message in state["messages"]]
    assert [blocks[0]["text"] for blocks in said[::2]] == ["I am Ann.", "Who am I?"]
    assert said[1::2] == ["Hello, Ann."] * 2


@pytest.fixture(params=["create_agent", "tasklet"])
def chat_server(request, space, server, studio):
    """Serves `mine`, whose `make` needs approval. `create_agent` shows what a chat UI expects."""
    server.streams, generator = True, server.generator("http")
    if request.param == "tasklet":
        space.tasklet(action("make", "touch made", confirm=True), name="mine", using=["task"])
        return studio(*COMMAND, "studio", "task.yml", "-G", generator)
    space.write("mine.py", CREATE_AGENT.format(server=server))
    config = {"dependencies": ["."], "graphs": {"mine": "./mine.py:graph"}}
    space.write("langgraph.json", json.dumps(config))
    return studio(sys.executable, "-m", "langgraph_cli", "dev", "--no-reload")


def test_a_chat_ui_streams_three_turns_and_approves_a_call(space, server, chat_server):
    client, thread = chat_server, chat_server.threads.create()["thread_id"]
    shown = {}  # A UI draws one bubble for each id, and adds each piece to its bubble.

    def send(**given):
        modes, pieces = ["messages-tuple", "values"], []
        for part in client.runs.stream(thread, "mine", stream_mode=modes, **given):
            assert part.event != "error", part.data
            if part.event == "messages":
                message, _ = part.data
                shown[message["id"]] = shown.get(message["id"], "") + message["content"]
                pieces += filter(None, [message["content"]])
            elif part.event == "values":
                values = part.data
        stored = client.threads.get_state(thread)["values"]["messages"]
        assert [(one["id"], one["content"]) for one in stored] == list(shown.items())
        assert values.get("messages", stored) == stored
        return pieces, values

    def say(text):
        message = {"id": str(uuid.uuid4()), "type": "human", "content": text}
        shown[message["id"]] = text
        return send(input={"messages": [message]})

    server.script("Hello there, Ann.", {"make": {}}, "I made it.", "You are Ann.")
    pieces, _ = say("I am Ann.")
    assert "".join(pieces) == "Hello there, Ann."
    assert len(pieces) > 1

    _, paused = say("Make the file.")
    [waiting] = paused["__interrupt__"]
    assert [one["name"] for one in waiting["value"]["action_requests"]] == ["make"]
    assert "approve" in waiting["value"]["review_configs"][0]["allowed_decisions"]
    assert not (space.folder / "made").exists()
    _, done = send(command={"resume": {"decisions": [{"type": "approve"}]}})
    assert (space.folder / "made").exists()
    assert done["messages"][-1]["content"] == "I made it."

    _, last = say("Who am I?")
    kinds = [one["type"] for one in last["messages"]]
    assert kinds == ["human", "ai", "human", "ai", "tool", "ai", "human", "ai"]
    asked = [one["content"] for one in server.requests[-1].messages if one["role"] == "user"]
    assert asked == ["I am Ann.", "Make the file.", "Who am I?"]


def test_regenerate_gives_a_new_answer(space, studio):
    space.tasklet(name="mine")
    client = studio(*COMMAND, "studio", "task.yml", "-G", space.script("First."))
    thread = client.threads.create()["thread_id"]
    given = {"messages": [{"type": "human", "content": "Hello.", "id": "hello"}]}
    answer = client.runs.wait(thread, "mine", input=given)["messages"][-1]
    history = client.threads.get_history(thread)
    *_, first_seen = (
        state for state in history if answer["id"] in json.dumps(state["values"].get("messages"))
    )
    context = {"generator": space.script("Second.", file="second.yml")}
    checkpoint = first_seen["parent_checkpoint"]
    again = client.runs.wait(thread, "mine", checkpoint=checkpoint, context=context)
    assert [message["content"] for message in again["messages"]] == ["Hello.", "Second."]
