"""Every tool of the MCP project's own servers."""

import base64
import json
import os
from pathlib import Path

import pytest

from tests.live.servers import CHECKOUT, program, unavailable
from tests.support import DONE, PNG

pytestmark = pytest.mark.live

EVERYTHING = {
    "echo": {"message": "007"},
    "get-annotated-message": {"messageType": "success", "includeImage": True},
    "get-env": {},
    "everything_list_resources": {},
    "everything_read_resource": {"uri": "demo://resource/dynamic/text/1"},
    "get-resource-links": {"count": 2},
    "get-resource-reference": {"resourceType": "Blob", "resourceId": 2},
    "get-structured-content": {"location": "Chicago"},
    "get-sum": {"a": 2, "b": 3.5},
    "get-tiny-image": {},
    "gzip-file-as-resource": {"data": "data:text/plain,hi", "outputType": "resource"},
    "toggle-simulated-logging": {},
    "toggle-subscriber-updates": {},
    "trigger-long-running-operation": {"duration": 0.2, "steps": 2},
    "simulate-research-query": {"topic": "tides"},
}
FILESYSTEM = {
    "create_directory": {"path": "d"},
    "write_file": {"path": "d/a.txt", "content": "1.10"},
    "edit_file": {"path": "d/a.txt", "edits": [{"oldText": "1.10", "newText": "90210"}]},
    "move_file": {"source": "d/a.txt", "destination": "b.txt"},
    "read_file": {"path": "b.txt"},
    "read_text_file": {"path": "b.txt", "head": 1},
    "read_media_file": {"path": "dot.png"},
    "read_multiple_files": {"paths": ["b.txt"]},
    "list_directory": {"path": "."},
    "list_directory_with_sizes": {"path": ".", "sortBy": "size"},
    "directory_tree": {"path": "."},
    "search_files": {"path": ".", "pattern": "*.txt"},
    "get_file_info": {"path": "b.txt"},
    "list_allowed_directories": {},
}


def installed(name, monkeypatch):
    monkeypatch.setenv("PATH", str(Path(program("node")).parent), prepend=os.pathsep)
    path = CHECKOUT / ".tools/mcp/node_modules/.bin" / f"mcp-server-{name}"
    return str(path) if path.exists() else unavailable(f"no {path.name}: run `make mcp-servers`")


def call_all(space, server, calls):
    """The outcome of each call, by the tool's name."""
    server.script(*({name: args} for name, args in calls.items()), DONE)
    played = space.play(generator=server.generator(), context_window=128_000)
    assert played.run.status == "complete", played.run.reason
    own = {"read_output", "task_complete", "task_impossible"}
    assert set(server.requests[0].offered) - own == set(calls)
    return {event.name: event for event in played.of("action_finished")}


def test_the_everything_servers_tools_can_all_be_called(space, server, monkeypatch):
    entry = {"command": installed("everything", monkeypatch), "env": {"SEEN": "${UNSET:-yes}"}}
    space.tasklet(using=["task"], mcpServers={"everything": entry})
    results = call_all(space, server, EVERYTHING)
    # That tool runs only as an MCP task, which we don't start. Its refusal reaches the model.
    assert "task" in results.pop("simulate-research-query").content
    assert {name: one.content for name, one in results.items() if one.error} == {}
    assert results["echo"].content == "Echo: 007"
    assert '"SEEN": "yes"' in results["get-env"].content
    assert "temperature" in json.loads(results["get-structured-content"].content)
    assert results["get-tiny-image"].pictures
    assert "application/gzip" in results["gzip-file-as-resource"].content


def test_the_filesystem_servers_tools_can_all_be_called(space, server, monkeypatch):
    space.write("dot.png", PNG)
    entry = {"command": installed("filesystem", monkeypatch), "args": ["$PWD"]}
    space.tasklet(using=["task"], mcp={"files": entry})
    results = call_all(space, server, FILESYSTEM)
    assert {name: one.content for name, one in results.items() if one.error} == {}
    assert results["read_text_file"].content == space.read("b.txt") == "90210"
    assert results["read_media_file"].pictures
    assert base64.b64encode(PNG).decode() not in results["read_media_file"].content
