"""`serve` and tracing, with programs that others wrote."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from tests.live.servers import CHECKOUT, free_port, is_listening, program, unavailable
from tests.support import COMMAND, DONE, action, until, write
from tests.support.served import Served
from tests.support.terminal import Terminal

pytestmark = pytest.mark.live


@pytest.fixture
def npm(monkeypatch):
    monkeypatch.setenv("PATH", str(Path(program("node")).parent), prepend=os.pathsep)

    def run(name, *words):
        if not (path := CHECKOUT / ".tools/mcp/node_modules/.bin" / name).exists():
            unavailable(f"{name} is not installed: run `make mcp-servers`")
        quiet = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True}
        return subprocess.run([path, *words], timeout=120, **quiet)

    return run


def test_the_inspector_calls_a_tasklet_over_stdio_and_http(space, tasklets, npm):
    call = "--method", "tools/call", "--tool-name", "greet", "--tool-arg", "who=Ann", "times=2"
    entry = {"command": COMMAND[0], "args": [*COMMAND[1:], "serve", *tasklets, "--mcp"]}
    entry["env"] = {"GRAPH_NERVE_HOME": os.environ["GRAPH_NERVE_HOME"]}
    config = space.write("mcp.json", json.dumps({"mcpServers": {"ours": entry}}))
    with Served(space, *tasklets) as served:
        for server in (["--config", config, "--server", "ours"], [f"{served.url}/mcp"]):
            done = npm("mcp-inspector", "--cli", *server, *call)
            assert done.returncode == 0, done.stderr
            assert json.loads(done.stdout)["structuredContent"] == {"result": "Ann x2"}


def test_the_conformance_scenarios_for_a_server_of_tools_pass(space, npm):
    """The others need prompts, resources, sampling, logging, or results that are not text."""
    nap = action("nap", "sleep 0.1")
    files = [
        write(space, "test_simple_text", replies=[DONE]),
        write(space, "test_error_handling", replies=[{"task_impossible": "It failed."}]),
        write(space, "test_tool_with_progress", nap, replies=[{"nap": None}, DONE]),
    ]
    scenarios = (
        "server-initialize ping tools-list tools-call-simple-text tools-call-error "
        "tools-call-with-progress server-sse-multiple-streams dns-rebinding-protection"
    )
    with Served(space, *files) as served:
        for scenario in scenarios.split():
            done = npm(
                "conformance", "server", "--url", f"{served.url}/mcp", "--scenario", scenario
            )
            assert done.returncode == 0, done.stdout + done.stderr


def test_a_real_otlp_receiver_shows_the_trace(space):
    port = free_port()
    flags = "--host", "127.0.0.1", "--http", port, "--grpc", free_port()
    receiver = Terminal(*flags, command=[program("otel-tui")])
    try:
        receiver.wait("Traces")
        until(lambda: is_listening(port))
        env = os.environ | {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{port}"}
        process = space.spawn(space.tasklet(name="zed"), "-G", space.script(DONE), env=env)
        assert "warning" not in process.communicate(timeout=60)[1]
        receiver.wait("graph-nerve")
        receiver.process.send("\r")
        receiver.wait(lambda text: "invoke_agent" in text and "execute_tool" in text)
    finally:
        receiver.process.close(force=True)
