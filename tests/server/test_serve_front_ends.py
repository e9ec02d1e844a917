"""What chat front ends and MCP clients need beyond one request and its reply."""

import asyncio
import base64
import json

import pytest
from mcp import types

import graph_nerve
from graph_nerve.runs.options import Options
from graph_nerve.server.mcp_api import McpApi
from graph_nerve.server.service import Service
from tests.support import DONE, END, MARK, PNG, action
from tests.support.served import Served, with_client


def picture(data):
    url = f"data:image/png;base64,{base64.b64encode(data).decode()}"
    return {"type": "image_url", "image_url": {"url": url}}


def file(name, data):
    url = f"data:application/octet-stream;base64,{base64.b64encode(data).decode()}"
    return {"type": "file", "file": {"filename": name, "file_data": url}}


def test_a_side_request_runs_no_action(space, server):
    space.tasklet(MARK, prompt=None, name="talk", generator=server.generator())
    title = '{"title": "Marks"}'
    with Served(space, "task.yml") as served:
        for header in ("", "{{TASK}}"):
            server.script({"mark": {}}, END)
            served.chat("talk", "Make a title.", extra_headers={"X-OpenWebUI-Task": header})
        server.script(title, title)
        side = served.chat("talk", "Mark.", extra_headers={"X-OpenWebUI-Task": "tags_generation"})
        assert not server.requests[-1].offered
        plain = served.openai.models.list().data[-1].id
        replies = side, served.chat(served.openai.models.retrieve(plain).id, "Mark.")
    assert [one.choices[0].message.content for one in replies] == [title, title]
    assert (space.read("marks"), server.requests[-1].offered) == ("x\nx\n", [])
    assert f"Task Model to {plain}" in space.read("serve.log")


def test_earlier_files_reach_the_model_or_it_is_told_that_they_were_left_out(space, server):
    def follow_up(*parts):
        server.script("Red.")
        served.chat("talk", [*parts], {"role": "assistant", "content": "A dot."}, "Its colour?")
        return json.dumps(server.requests[-1].messages)

    space.tasklet(prompt=None, name="talk")
    dot, link = picture(PNG), {"type": "image_url", "image_url": {"url": f"{server.url}/a.png"}}
    with Served(space, "task.yml", "-G", server.generator()) as served:
        sent = follow_up(dot, file("a.txt", b"Owls hunt."), link)
        assert dot["image_url"]["url"] in sent and "Owls hunt." in sent
        assert sent.count("left out") == 1
        sent = follow_up(dot, file("empty.txt", b" "))
        assert dot["image_url"]["url"] in sent and "'file' was left out" in sent
        sent = follow_up(*(file(f"{n}.txt", b"text %d." % n) for n in range(22)))
        assert (sent.count("left out"), "text 21." in sent, "text 1." in sent) == (2, True, False)


@pytest.mark.parametrize("slow", ["action", "person"])
def test_an_mcp_call_reports_progress_while_nothing_happens(space, monkeypatch, slow):
    monkeypatch.setattr("graph_nerve.server.mcp_api.REPEAT_SECONDS", 0.05)
    seconds = 0.6
    nap = action("nap", f"sleep {seconds * (slow == 'action')}", confirm=True)
    tasklet = graph_nerve.load(space.tasklet(nap, name="rest"))
    options = Options(generator=space.script({"nap": None}, DONE))
    service = Service([tasklet], options, print, concurrency=1, max_waiting=0, queue=None)
    seen, while_asked = [], []

    async def progress(done, total, message):
        seen.append((done, message))

    async def answer(context, form):
        before = len(seen)
        await asyncio.sleep(seconds * (slow == "person"))
        while_asked.extend(seen[before:])
        return types.ElicitResult(action="accept", content={"approve": True})

    async def use(client):
        assert not (await client.call_tool("rest", {}, progress_callback=progress)).is_error

    with_client(McpApi(service).server, use, mode="legacy", elicitation_callback=answer)
    repeated = while_asked if slow == "person" else [one for one in seen if one[1] == "nap"]
    assert len(repeated) >= 2
    assert [number for number, _ in seen] == list(range(1, len(seen) + 1))
