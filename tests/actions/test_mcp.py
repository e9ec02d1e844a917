"""Calling the tools of MCP servers that run as real processes, over stdio and HTTP."""

import socket
import subprocess
import sys

import psutil
import pytest

from tests.support import DONE, action, is_gone, until
from tests.support.raw_mcp import serving

SERVER = '''
import os, subprocess, sys, time
from mcp.server.mcpserver import Context, MCPServer

server = MCPServer("test")

@server.tool()
def add(a: int, b: int) -> int:
    """Adds."""
    return a + b

@server.tool()
def header(context: Context) -> str:
    return context.request_context.request.headers["x-key"][::-1]

@server.tool()
def long() -> str:
    return "word " * 180_000

@server.tool()
def die() -> str:
    os._exit(1)

@server.tool()
def hang() -> str:
    time.sleep(60)

if sys.argv[1:]:
    server.run(sys.argv[2], host="127.0.0.1", port=int(sys.argv[1]))
else:
    child = subprocess.Popen(["sleep", "60"], stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL)
    print(os.getpid(), child.pid, file=open("pids", "a"), flush=True)
    server.run()
'''
STDIO = {"command": sys.executable, "args": ["server.py"]}
ADD = {"add": {"a": 2, "b": 3}}


def all_gone(space):
    return until(lambda: all(map(is_gone, space.read("pids").split())), 5)


def test_a_stdio_server_offers_chosen_tools_keeps_approvals_and_restarts_if_it_dies(space):
    space.write("server.py", SERVER)
    space.tasklet(mcp={"calc": STDIO | {"tools": ["add", "die"], "confirm": ["die"]}})
    played = space.play(ADD, {"hang": None}, {"die": None}, ADD, DONE, ask=lambda request: True)
    assert played.errors == [None, "invalid", "failed", None, None]
    assert played.outputs[0] == played.outputs[3] == "5"
    assert "'calc'" in played.outputs[2]
    assert [event.name for event in played.of("approval_requested")] == ["die"]
    assert all_gone(space)


def test_a_call_that_gets_no_answer_times_out_and_names_the_server(space):
    space.write("server.py", SERVER)
    space.tasklet(mcp={"calc": STDIO}, timeout="300ms")
    played = space.play({"hang": None}, DONE)
    assert played.errors[0] == "timeout"
    assert "'calc'" in played.outputs[0]
    assert all_gone(space)


@pytest.mark.parametrize(
    ("script", "cause"), [("sleep 60", "did not answer"), ("echo no licence >&2", "no licence")]
)
def test_a_server_that_does_not_start_fails_the_run_and_leaves_no_process(space, script, cause):
    space.tasklet(
        mcp={"mute": {"command": ["sh", "-c", f"echo $$$$ > pids; {script}"], "timeout": 1}}
    )
    printed = space.cli("task.yml", "-G", space.script(DONE))
    assert printed.code == 3
    assert "'mute'" in printed.err
    assert cause in printed.err
    assert all_gone(space)


@pytest.mark.parametrize(("kind", "path"), [("streamable-http", "mcp"), ("sse", "sse")])
def test_an_http_server_gets_calls_and_headers_and_is_named_if_it_is_down(space, kind, path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]

    def is_up():
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", port)) == 0

    remote = {"url": f"http://127.0.0.1:{port}/{path}", "headers": {"X-Key": "$KEY"}}
    space.tasklet(mcp={"calc": remote})
    words = [sys.executable, space.write("server.py", SERVER), str(port), kind]
    with subprocess.Popen(words) as process:
        try:
            until(is_up, 60)
            played = space.play(
                ADD, {"header": None}, {"long": None}, DONE, variables={"KEY": "abc"}
            )
        finally:
            process.kill()
    assert played.outputs[:2] == ["5", "cba"]
    assert (played.errors[2], played.outputs[2][:9]) == (None, "word word")
    stopped = space.cli("task.yml", "-G", space.script(DONE), "-DKEY=abc")
    assert (stopped.code, "'calc'" in stopped.err) == (3, True)


def test_a_sub_agent_keeps_one_mcp_server_even_if_its_settings_change_with_each_call(space):
    space.tasklet(file="child.yml", mcp={"raw": serving(space, ["get"], env={"SEEN": "$STDIN"})})
    space.tasklet(action("ask", tasklet="child.yml"))
    counts = []

    def count() -> None:
        """Counts the servers."""
        words = [" ".join(one.cmdline()) for one in psutil.Process().children()]
        counts.append(sum("raw.py" in one for one in words))

    steps = [step for n in range(3) for step in ({"ask": str(n)}, DONE)]
    space.play(*steps, {"count": {}}, DONE, tools=[count])
    assert counts == [1]
