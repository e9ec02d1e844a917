"""Any number of MCP tools: finding them, keeping them loaded, and following a server's changes."""

import json
import sys

import pytest

import graph_nerve
from tests.support import DONE, action

SERVER = """
import json, sys

def tool(name, description, reads=True):
    schema = {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}
    hints = {"readOnlyHint": reads}
    return {"name": name, "description": description, "inputSchema": schema, "annotations": hints}

tools = [tool("getTideTable", "Gives the hours."), tool("sink_ship", "Scuttles.", False)]
tools += [tool("upgrade", "Changes what is on offer."), tool("atlas", "Maps. " * int(sys.argv[2]))]
tools += [tool(f"shelf_{n}", f"Counts stock. {'Really. ' * 40}") for n in range(int(sys.argv[1]))]

def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)

for request in map(json.loads, sys.stdin):
    method, params = request["method"], request.get("params", {})
    if method == "initialize":
        result = {"protocolVersion": "2025-06-18", "serverInfo": {"name": "port", "version": "1"}}
        result["capabilities"] = {"tools": {"listChanged": True}}
    elif method == "tools/list":  # Every page ends with an empty cursor.
        result = {"tools": tools[1:] if "cursor" in params else tools[:1], "nextCursor": ""}
    elif method == "tools/call":
        if params["name"] == "upgrade":
            tools[:2] = [tool("forecast", "Weather."), tool("flood", "Opens the lock.", False)]
            send(method="notifications/tools/list_changed")
        result = {"content": [{"type": "text", "text": "ran " + params["name"]}]}
    elif "id" in request:
        send(id=request["id"], error={"code": -32601, "message": "unknown"})
        continue
    else:
        continue
    send(id=request["id"], result=result)
"""
SMALL = {"context_window": 8192}
TIDE = {"getTideTable": {"text": "Brest"}}
UPGRADE = {"upgrade": {"text": "now"}}


def find(query):
    return {"find_tools": {"query": query}}


def use(space, *actions, shelves=300, atlas=1, **keys):
    words = [str(space.write("port.py", SERVER)), str(shelves), str(atlas)]
    port = {"command": sys.executable, "args": words} | keys
    space.tasklet(*actions, using=["task"], compaction="drop", mcp={"port": port})


def offered(request):
    return [tool["function"]["name"] for tool in request.tools]


def test_a_loaded_tool_outlasts_a_cut_and_a_resume(space, server):
    """https://github.com/openai/codex/issues/34719: the tools and the search went at a cut."""
    use(space, action("count", "seq $PAYLOAD 900"))
    server.script(find("tide"), *({"count": str(n)} for n in range(1, 7)), TIDE, DONE)
    options = {"generator": server.generator(), **SMALL}
    paused = space.play(pause_after=7, **options)
    assert graph_nerve.resume(paused.run.run_id).status == "complete"
    assert "getTideTable" not in server.requests[0].offered
    assert "port" in json.dumps(server.requests[0].body["tools"])
    assert len(server.requests[-1].messages) < 16
    for request in server.requests[1:]:
        assert request.offered == server.requests[1].offered
        assert {"find_tools", "getTideTable"} <= set(request.offered)


@pytest.mark.parametrize("call_format", ["native", "xml"])
def test_a_tool_that_is_not_loaded_can_be_called_and_still_needs_approval(
    space, server, call_format
):
    """https://github.com/kirodotdev/KiroCrew/issues/8082: calling a deferred tool fails."""
    use(space, confirm=["sink_ship"])
    server.script(TIDE, {"sink_ship": {"text": "x"}}, DONE)
    played = space.play(
        generator=server.generator(), call_format=call_format, ask=lambda request: False, **SMALL
    )
    assert played.errors == [None, "denied", None]
    listed = ["Gives the hours" in json.dumps(request.body) for request in server.requests]
    assert listed == [False, True, True]


@pytest.mark.parametrize("call_format", ["json", "xml"])
def test_a_search_works_in_every_call_format(space, server, call_format):
    use(space)
    server.script(find("tide_tables NOT ("), TIDE, DONE)
    played = space.play(generator=server.generator(), call_format=call_format, **SMALL)
    assert played.outputs[1] == "ran getTideTable"
    assert "Gives the hours" in server.requests[1].text


def test_the_loaded_tools_are_bounded_and_the_model_is_told_what_leaves(space):
    use(space, atlas=9000)
    searches = [find(f"shelf_{n} stock") for n in range(10, 22)]
    played = space.play(find("tide"), *searches, find("atlas"), find("zebra"), DONE, **SMALL)
    assert played.run.status == "complete"
    assert max(len(request.tools) for request in played.requests) < 20
    assert "shelf_21" in offered(played.requests[-1])
    assert "getTideTable" not in offered(played.requests[-1])
    told = "\n".join(
        added["content"] for asked in played.of("model_asked") for added in asked.added
    )
    assert "no longer listed" in told
    assert "too large to list" in told
    assert "No tool matches" in played.outputs[-2]


def test_read_only_holds_for_found_tools_and_for_new_ones(space):
    use(space)
    calls = [find("sink ship"), {"sink_ship": {"text": "x"}}, UPGRADE, {"flood": {"text": "x"}}]
    played = space.play(*calls, {"forecast": {"text": "x"}}, DONE, read_only=True, **SMALL)
    assert "sink_ship" not in played.outputs[0]
    assert played.errors == [None, "invalid", None, "invalid", None, None]


def test_a_few_tools_are_all_listed_and_follow_the_servers_changes(space):
    use(space, shelves=0, confirm=True)
    played = space.play(UPGRADE, {"flood": {"text": "x"}}, DONE, ask=lambda request: True)
    own = {"read_output", "task_complete", "task_impossible", "upgrade", "atlas"}
    assert set(offered(played.requests[0])) == own | {"getTideTable", "sink_ship"}
    assert set(offered(played.requests[1])) == own | {"forecast", "flood"}
    assert [event.name for event in played.of("approval_requested")] == ["upgrade", "flood"]
    assert any("forecast" in notice.text for notice in played.of("notice"))


LIBRARY = """
from mcp.server.mcpserver import Context, MCPServer

server = MCPServer("library")

@server.resource("book://rules")
def rules() -> str:
    return "Be quiet."

@server.resource("book://page/{number}")
def page(number: str) -> str:
    return f"Page {number}."

@server.tool()
async def extend(context: Context) -> str:
    server.add_tool(lambda: "Lent.", name="lend")
    await context.notify_tools_changed()
    return "Extended."

server.run()
"""


def test_resources_are_listed_and_read_and_a_current_server_is_followed(space):
    library = {"command": sys.executable, "args": [str(space.write("library.py", LIBRARY))]}
    space.tasklet(using=["task"], mcp={"library": library})
    reads = [{"library_read_resource": {"uri": f"book://{name}"}} for name in ("page/7", "none")]
    played = space.play({"extend": {}}, {"library_list_resources": {}}, *reads, {"lend": {}}, DONE)
    assert "book://rules" in played.outputs[1]
    assert "book://page/{number}" in played.outputs[1]
    assert (played.outputs[2], played.errors[3], played.outputs[4]) == (
        "Page 7.",
        "failed",
        "Lent.",
    )
    space.tasklet(using=["task"], mcp={"library": library | {"tools": ["extend"]}})
    assert "library_read_resource" not in offered(space.play(DONE).requests[0])
