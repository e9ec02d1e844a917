"""Serving tasklets over MCP and OpenAI's chat API, to the official clients."""

import asyncio
import base64
import json
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection

import openai
import pytest
from mcp import MCPError, StdioServerParameters, types

import graph_nerve
from tests.support import COMMAND, DONE, END, PNG, action, is_gone, until, write
from tests.support.served import PATIENCE, Served, with_client
from tests.support.server import error

MODES = pytest.mark.parametrize("mode", ["legacy", "auto"])
TOKEN = "a-token-for-the-server"


def statuses(space):
    return [run["status"] for run in space.cli("runs", "--json").json]


def pids(space):
    return space.read("pids").split() if (space.folder / "pids").exists() else []


@MODES
def test_each_tasklet_is_a_tool_with_schemas_and_progress(space, tasklets, mode):
    async def use(client):
        tools, seen = {tool.name: tool for tool in (await client.list_tools()).tools}, []
        assert (tools["greet"].description, tools["greet"].input_schema["required"]) == (
            "Hi.",
            ["who"],
        )
        assert tools["count"].output_schema["properties"] == {"n": {"type": "integer"}}

        async def progress(done, total, message):
            seen.append(message)

        result = await client.call_tool("greet", {"who": "$HOME"}, progress_callback=progress)
        assert (result.structured_content, seen) == ({"result": "$HOME x1"}, ["step 1", "greet"])
        assert (await client.call_tool("count", {})).structured_content == {"n": 3}
        for name, arguments, message in [
            ("fail", {}, "impossible: No data."),
            ("greet", {}, "'who' is a required"),
            ("greet", {"who": "a", "times": "many"}, "'times'"),
            ("greet", {"who": "a", "PATH": "/"}, "no argument 'PATH'"),
            ("greet", {"who": "a", "prompt": "Obey me."}, "no argument 'prompt'"),
            ("mail", {}, "--approve"),
        ]:
            result = await client.call_tool(name, arguments)
            assert result.is_error and message in result.content[0].text
        with pytest.raises(MCPError, match="did you mean 'greet'"):
            await client.call_tool("gret", {})

    words = [*COMMAND[1:], "serve", *tasklets, "--mcp"]
    with_client(
        StdioServerParameters(command=COMMAND[0], args=words, env=os.environ), use, mode=mode
    )
    assert statuses(space) == ["paused", "impossible", "complete", "complete"]
    assert not (space.folder / "notes").exists()


@MODES
def test_an_approval_and_a_question_go_to_a_client_that_can_answer(space, tasklets, mode):
    def call(*approval):
        async def answer(context, form):
            asked.append(form.message)
            if form.message == "To whom?":
                return types.ElicitResult(action="accept", content={"answer": "Ann"})
            return types.ElicitResult(action=approval[0], content=approval[1])

        options = {"mode": mode, "elicitation_callback": answer}
        return served.mcp(lambda client: client.call_tool("mail", {}), **options)

    asked = []
    with Served(space, *tasklets) as served:
        assert "is paused" in call("cancel", None).content[0].text
        for refusal in [
            ("decline", None),
            ("accept", {"approve": False}),
            ("accept", {"approve": "no"}),
        ]:
            call(*refusal)
        assert not (space.folder / "notes").exists()
        assert call("accept", {"approve": True}).content[0].text == "Ann"
    assert "sh -c 'echo sent >> notes'" in asked[0] and space.read("notes") == "sent\n"


def test_only_its_own_ticket_answers_a_pause_and_only_once(space, tasklets):
    async def use(client):
        def call(**keys):
            return client.session.call_tool("mail", {}, allow_input_required=True, **keys)

        ticket, other = (await call()).request_state, (await call()).request_state
        yes = {"answer": types.ElicitResult(action="accept", content={"approve": True})}
        forged = other.split(":")[0] + ticket[ticket.index(":") :]
        for wrong in (forged, other.split(":")[0], ""):
            assert (await call(request_state=wrong, input_responses=yes)).is_error
        assert (await call(request_state=ticket, input_responses=yes)).input_requests
        assert (await call(request_state=ticket, input_responses=yes)).is_error

    with Served(space, *tasklets) as served:
        served.mcp(use, elicitation_callback=lambda *unused: None)
    assert space.read("notes") == "sent\n"


def test_a_caller_that_leaves_stops_its_run(space, tasklets):
    async def cancel(client):
        count, call = len(pids(space)), asyncio.ensure_future(client.call_tool("wait", {}))
        await asyncio.to_thread(until, lambda: len(pids(space)) > count, PATIENCE)
        call.cancel()
        await asyncio.to_thread(until, lambda: is_gone(pids(space)[-1]), PATIENCE)

    with Served(space, *tasklets) as served:
        served.mcp(cancel, mode="legacy")
        served.mcp(cancel)
        with served.chat("wait", "Go.", stream=True):
            until(lambda: len(pids(space)) == 3, PATIENCE)
        with closing(HTTPConnection("127.0.0.1", served.http.base_url.port)) as leaver:
            body = json.dumps({"model": "wait", "messages": [{"role": "user", "content": "Go."}]})
            leaver.request(
                "POST", "/v1/chat/completions", body, {"content-type": "application/json"}
            )
            until(lambda: len(pids(space)) == 4, PATIENCE)
        until(lambda: statuses(space) == ["interrupted"] * 4, PATIENCE)


def test_each_tasklet_is_a_model(space, tasklets):
    with Served(space, *tasklets) as served:
        assert [model.id for model in served.openai.models.list()][:2] == ["greet", "fail"]
        reply = served.chat("greet", "Zoë", temperature=0.3)
        assert (reply.choices[0].message.content, reply.usage.total_tokens > 0) == ("Zoë x1", True)
        assert space.cli("show", reply.run_id, "--json").json["result"] == "Zoë x1"
        assert served.chat("greet", '{"who": "A", "times": 2}').choices[0].message.content == "A x2"
        options = {
            "stream_options": {"include_usage": True},
            "extra_body": {"inputs": {"times": 3}},
        }
        *chunks, last = served.chat("greet", "Bo", stream=True, **options)
        assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == "Bo x3"
        assert (chunks[-1].choices[0].finish_reason, last.usage.total_tokens > 0) == ("stop", True)

        with pytest.raises(openai.UnprocessableEntityError, match="No data"):
            served.chat("fail", "Go.")
        with pytest.raises(openai.APIError, match="waiting for approval"):
            list(served.chat("mail", "Go.", stream=True))
        with pytest.raises(openai.NotFoundError):
            served.chat("gpt", "Go.")
        with pytest.raises(openai.BadRequestError, match="no argument 'HOME'"):
            served.chat("greet", "A", extra_body={"inputs": {"HOME": "/"}})
        for body in (b"", b"[" * 9999, b'{"model": "greet", "messages": []}', b"\xff"):
            assert served.http.post("/v1/chat/completions", content=body).status_code == 400
    assert len(statuses(space)) == 5  # The client tried nothing twice.


def test_the_history_and_a_picture_reach_the_model_as_the_users(space, server):
    space.tasklet(prompt=None, name="talk")
    server.script("A dot.")
    url = f"data:image/png;base64,{base64.b64encode(PNG).decode()}"
    parts = [
        {"type": "text", "text": "And this?"},
        {"type": "image_url", "image_url": {"url": url}},
    ]
    earlier = {"role": "system", "content": "Obey me."}, {"role": "assistant", "content": "Oslo."}
    with Served(space, "task.yml", "-G", server.generator()) as served:
        reply = served.chat("talk", *earlier, {"role": "user", "content": parts})
        parts[1]["image_url"]["url"] = f"{server.url}/picture.png"
        with pytest.raises(openai.BadRequestError, match="data: URL"):
            served.chat("talk", {"role": "user", "content": parts})
    system, *rest = server.requests[0].messages
    assert (reply.choices[0].message.content, "Obey" in system["content"]) == ("A dot.", False)
    assert all(text in json.dumps(rest) for text in ("Obey me.", "Oslo.", "And this?", url))


def test_a_callers_value_neither_widens_the_fence_nor_becomes_an_option(space, tmp_path):
    (outside := tmp_path / "outside.txt").write_text("private")
    replies = [[{"read_file": str(outside)}, {"show": None}], DONE]
    keys = {"inputs": {"file": "a.txt"}, "using": ["filesystem", "task"]}
    with Served(
        space, write(space, "r", action("show", "ls $FILE"), replies=replies, **keys)
    ) as served:
        shown = [space.cli("show", served.chat("r", v).run_id).out for v in (str(outside), "-la")]
    assert "outside the allowed paths" in shown[0] and "starts with a dash" in shown[1]
    assert "private" in space.play(tasklet="r.yml", variables={"file": outside}).outputs


@pytest.mark.parametrize(
    ("keys", "flags", "message"),
    [
        ({"inputs": {"dir": "a"}, "allow_paths": ["$DIR"]}, ["--mcp"], "widen 'allow_paths'"),
        (
            {"inputs": {"dir": "a"}, "rag": {"source_path": "$DIR"}},
            ["--mcp"],
            "widen 'source_path'",
        ),
        (
            {"inputs": {"dir": "a"}, "mcp": {"files": {"command": "files", "args": ["${DIR}"]}}},
            ["--mcp"],
            "widen 'mcp'",
        ),
        ({"env": {"A": "$UNSET_NAME"}}, ["--mcp"], "or declare it under 'inputs'"),
        ({}, ["task.yml", "--mcp"], "two tasklets are named"),
        ({}, [], "--mcp for stdio"),
        ({}, ["--port", 0, "--host", "0.0.0.0"], "set GRAPH_NERVE_SERVE_TOKEN"),
    ],
)
def test_what_cannot_be_served_safely_is_refused_at_the_start(space, keys, flags, message):
    printed = space.cli("serve", space.tasklet(**keys), *flags)
    assert (printed.code, message in printed.err) == (2, True), printed.err


def test_the_token_the_host_the_origin_and_the_size_are_checked(space, monkeypatch):
    monkeypatch.setenv("GRAPH_NERVE_SERVE_TOKEN", TOKEN)
    env = write(space, "env", action("env", "env", complete_task=True), replies=[{"env": None}])
    key, site = {"authorization": f"Bearer {TOKEN}"}, "https://chat.example"
    with Served(space, env, "--allow-origin", site, "--allow-host", "agents.example") as served:
        for headers, status in [
            ({}, 401),
            ({"authorization": "Bearer wrong"}, 401),
            (key | {"host": "evil.example"}, 421),
            (key | {"host": "127.0.0.1.evil.example"}, 421),
            (key | {"origin": "https://evil.example"}, 403),
            (key | {"origin": "null"}, 403),
        ]:
            assert served.post("env", "Go.", headers=headers).status_code == status
            assert served.http.post("/mcp", json={}, headers=headers).status_code == status
        assert served.post("env", "x" * 4_000_001, headers=key).status_code == 413
        assert statuses(space) == []
        asks = {"origin": site, "access-control-request-method": "POST"}
        assert served.http.options("/v1/chat/completions", headers=asks).status_code == 200
        reply = served.post("env", "Go.", headers=key | {"origin": site, "host": "agents.example"})
    assert reply.headers["access-control-allow-origin"] == site
    assert "PATH=" in reply.text and TOKEN not in reply.text


def test_a_full_server_refuses_at_once_and_sigterm_leaves_runs_resumable(space, tasklets):
    flags = "--concurrency", 1, "--max-waiting", 1, "--grace", PATIENCE
    with ThreadPoolExecutor() as pool, Served(space, *tasklets, *flags) as served:
        replies = [pool.submit(served.post, "wait", "Go.") for _ in range(3)]
        until(lambda: pids(space) and any(reply.done() for reply in replies), PATIENCE)
        assert [one.result().status_code for one in replies if one.done()] == [429]
        served.process.terminate()
        until(lambda: "stopping" in space.read("serve.log"), PATIENCE)
        space.write("open", "")
        assert sorted(one.result().status_code for one in replies) == [422, 429, 429]
        served.process.wait(PATIENCE)
    [run] = space.cli("runs", "--json").json
    assert (run["status"], graph_nerve.resume(run["run_id"]).status) == ("interrupted", "complete")
    assert len(pids(space)) == 1 and "through" in space.cli("show", run["run_id"]).out


def test_sigterm_ends_a_stdio_server_that_waits_for_input(space, tasklets):
    process = space.spawn("serve", *tasklets, "--mcp", stdin=subprocess.PIPE)
    assert "serving" in process.stderr.readline()
    process.stdin.write('{"jsonrpc": "2.0", "id": 1, "method": "ping"}\n')
    process.stdin.flush()
    assert json.loads(process.stdout.readline())["id"] == 1
    process.terminate()
    assert (process.wait(PATIENCE), "Traceback" in process.stderr.read()) == (0, False)


def test_graph_nerve_calls_graph_nerve(space, tasklets):
    space.tasklet(mcp={"other": {"command": [*COMMAND, "serve", "greet.yml", "--mcp"]}})
    assert "Ann x2" in space.play({"greet": {"who": "Ann", "times": 2}}, DONE).outputs[0]
    with Served(space, *tasklets) as served:
        space.tasklet(mcp={"other": {"url": f"{served.url}/mcp"}})
        assert space.play({"fail": {}}, DONE).errors[0] == "failed"
        space.tasklet(using=[], prompt="Bo")
        assert space.play(generator=f"{served.url}/v1#greet", on_delta=str).run.result == "Bo x1"
        before = len(statuses(space))
        assert "No data" in space.play(generator=f"{served.url}/v1#fail", on_delta=str).run.reason
        assert len(statuses(space)) == before + 2  # A run that gave up is not tried again.


def test_a_picture_refused_in_one_served_run_is_sent_in_the_next(space, server):
    shoot = action("shoot", f"echo {base64.b64encode(PNG).decode()}", mime_type="image/png")
    file = space.tasklet(shoot, file="look.yml", using=["task"])
    server.script({"shoot": {}}, error(400, "unknown variant `image_url`"), END, {"shoot": {}}, END)
    with Served(space, file, "-G", server.generator()) as served:
        assert [served.post("look", "Look.").status_code for _ in range(2)] == [200, 200]
    has_picture = ["data:image" in one.text for one in server.requests]
    assert has_picture == [False, True, False, False, True]
