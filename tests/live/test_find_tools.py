"""A small window, and the tools of three real MCP servers."""

import json
import sqlite3
import sys
from contextlib import closing

import pytest

from tests.live.servers import CHECKOUT
from tests.live.test_mcp import installed

pytestmark = pytest.mark.live


def model(request):
    """Answers from the request alone: it knows no MCP tool's name, nor its arguments."""
    last = request.messages[-1]
    tools = [tool["function"] for tool in request.body["tools"]]
    adders = [tool for tool in tools if "sum of two numbers" in tool["description"]]
    if not adders:
        return {"find_tools": {"query": last["content"]}}
    if "Loaded" not in last["content"]:
        return {"task_complete": last["content"]}
    numbers = [int(word) for word in request.messages[1]["content"].split() if word.isdigit()]
    names = adders[0]["parameters"]["required"]
    return {adders[0]["name"]: dict(zip(names, numbers, strict=True))}


def test_a_tasklet_at_8192_uses_one_tool_among_those_of_three_servers(space, server, monkeypatch):
    with closing(sqlite3.connect(space.folder / "shop.db")) as database:
        database.execute("CREATE TABLE orders (id)")
    analyst = [str(CHECKOUT / "tasklets/sqlite_analyst/server.py"), str(space.folder), "shop.db"]
    servers = {
        "everything": {"command": installed("everything", monkeypatch)},
        "files": {"command": installed("filesystem", monkeypatch), "args": ["$PWD"]},
        "database": {"command": sys.executable, "args": analyst},
    }
    space.tasklet(using=["task"], mcp=servers, prompt="What is the sum of 1200 and 34 ?")
    server.script(model, model, model)
    played = space.play(generator=server.generator(), context_window=8192)
    assert played.run.status == "complete", played.run.reason
    assert "1234" in played.run.result
    first = server.requests[0]
    assert set(first.offered) == {"read_output", "task_complete", "task_impossible", "find_tools"}
    assert "database, everything, files" in json.dumps(first.body["tools"])
