"""A real `langgraph dev`, through the SDK that the Studio page uses."""

import json
import sys

import pytest
from langgraph_sdk import get_sync_client

from graph_nerve.spec.locate import SHIPPED
from tests.live.servers import CHECKOUT, free_port
from tests.support import COMMAND, DONE, action

pytestmark = pytest.mark.live
OFFLINE = {"LANGGRAPH_CLI_NO_ANALYTICS": "1", "LANGGRAPH_NO_VERSION_CHECK": "true"}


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
    assert nodes("release_notes") >= {"collect:think", "write:update_state", "report"}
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
    again = client.runs.wait(thread, "mine", input=None, checkpoint=edited["checkpoint"])
    assert (again["status"], again["memory"]) == ("complete", {"k": "new"})
    assert "- k: new" in again["messages"][0]["content"]


def test_studios_chat_is_a_conversation(space, studio):
    client = studio(*COMMAND, "studio", "assistant", "-G", space.script("Hello, Ann."))
    thread = client.threads.create()["thread_id"]
    for text in ("I am Ann.", "Who am I?"):
        message = {"type": "human", "content": [{"type": "text", "text": text}]}
        state = client.runs.wait(thread, "assistant", input={"messages": [message]})
    said = [message["content"] for message in state["messages"][1:]]
    assert said == ["I am Ann.", "Hello, Ann.", "Who am I?", "Hello, Ann."]
