"""What a server does with odd requests, and with callers that repeat themselves or vanish."""

import asyncio
import base64
import socket
import subprocess

import pytest
from mcp import types

import graph_nerve
from graph_nerve.runs.options import Options
from graph_nerve.server.served import TaskRequest
from graph_nerve.server.service import Service
from tests.support import DONE, PNG, action, write
from tests.support.served import PATIENCE, Served

ASKS = {"inputs": {"city": "Oslo"}, "using": ["user", "task"]}


def test_a_message_is_read_as_it_was_meant_or_refused(space):
    greet = action("greet", "printf '%s x%s' $WHO $TIMES", complete_task=True)
    inputs = {"who": {"default": "Zoe"}, "times": {"type": "integer", "default": 1}}
    forward = action("list", "ls $COPY", define={"COPY": "$FILE"})
    url = f"data:image/png;base64,{base64.b64encode(PNG).decode()}"
    tasklets = [
        write(space, "greet", greet, replies=[{"greet": None}], inputs=inputs),
        write(space, "list", forward, replies=[{"list": None}, DONE], inputs={"file": {}}),
        write(space, "sum", replies=[DONE], inputs={"rows": {"type": "array"}}),
        write(space, "trip", replies=[{"ask_user": "Days?"}], **ASKS),
        write(space, "talk", replies=[{"ask_user": "Days?"}], using=["user"]),
    ]
    with Served(space, *tasklets) as served:
        for model, text, status, said in [
            ("greet", '{"WHO": "A"}', 200, "A x1"),
            ("greet", '{"who": "A", "time": 2}', 400, "no argument 'time'"),
            ("greet", '{"whom": "A"}', 400, "no argument 'whom'"),
            ("list", '{"file": "\\ud800"}', 200, "done"),
            ("sum", '["\\ud800"]', 200, "done"),
            ("trip", "Rome", 200, "Days?"),
            ("talk", [{"type": "image_url", "image_url": {"url": url}}], 200, "Days?"),
            ("talk", [{"type": "image_url", "image_url": url}], 400, "content.0.image_url"),
        ]:
            reply = served.post(model, text)
            assert (reply.status_code, said in reply.text) == (status, True), reply.text
        assert "starts with a dash" in space.cli("show", served.chat("list", "-la").run_id).out
        with socket.create_connection(("127.0.0.1", served.http.base_url.port)) as leaver:
            head = b"POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\n"
            leaver.sendall(head + b"Content-Length: 9\r\n\r\n{")
        assert served.openai.models.list()


def test_an_answer_sent_twice_at_once_does_not_become_a_new_task(space):
    async def use(client):
        def call(**keys):
            return client.session.call_tool("trip", {"city": ""}, allow_input_required=True, **keys)

        answer = {"answer": types.ElicitResult(action="accept", content={"answer": "3"})}
        keys = {"request_state": (await call()).request_state, "input_responses": answer}
        return await asyncio.gather(call(**keys), call(**keys))

    trip = write(space, "trip", replies=[{"ask_user": "Days?"}, DONE, DONE], **ASKS)
    with Served(space, trip, "--concurrency", 1) as served:
        results = served.mcp(use, elicitation_callback=lambda *unused: None)
    assert sorted(one.is_error for one in results) == [False, True]


def test_a_bug_in_a_run_is_reported_without_its_message(space, monkeypatch):
    monkeypatch.setattr("graph_nerve.server.service.start", lambda *unused: {}["private"])
    limits = {"concurrency": 1, "max_waiting": 0, "queue": None}
    options = Options(generator=space.script(DONE))
    service = Service([graph_nerve.load(space.tasklet(name="a"))], options, print, **limits)
    with pytest.raises(graph_nerve.GraphNerveError, match="failed with KeyError: see"):
        asyncio.run(service.run(service.find("a"), TaskRequest(None, {}), None))


def test_a_stdio_client_that_dies_leaves_no_traceback(space):
    process = space.spawn(
        "serve", write(space, "a", replies=[DONE]), "--mcp", stdin=subprocess.PIPE
    )
    process.stdout.close()
    process.stdin.write('{"jsonrpc": "2.0", "id": 1, "method": "ping"}\n')
    process.stdin.flush()
    assert (process.wait(PATIENCE), "Traceback" in process.stderr.read()) == (0, False)


def test_a_server_that_is_too_slow_to_start_does_not_outlive_its_test(space, monkeypatch):
    monkeypatch.setattr("tests.support.served.PATIENCE", 0)
    with pytest.raises(AssertionError, match="timed out"):
        Served(space, write(space, "a", replies=[DONE]))
    space.end_processes()
    assert [process.poll() for process in space.spawned] == [-9]
