"""MCP servers as others write them: their schemas, names, results and settings."""

import base64
import json
import sys

import pytest

from tests.support import DONE, PNG, action, loopback, nested
from tests.support.raw_mcp import RAW_SERVER, of, serving

DRAFT_7 = {"$schema": "http://json-schema.org/draft-07/schema#"}
PAIR = {"type": "array", "items": [{"type": "number"}, {"type": "string"}]}
VALID = [
    (of(owner={"type": ["string", "null"]}), {"owner": None}),
    (of(zip={"type": ["string", "null"]}), {"zip": "90210"}),
    (of(version={"type": ["string", "number"]}), {"version": "1.10"}),
    (of(version={"oneOf": [{"type": "number"}, {"type": "string"}]}), {"version": "true"}),
    (of(pair=PAIR) | DRAFT_7, {"pair": [1, "a"]}),
    (of(pair=PAIR), {"pair": [1, "a"]}),
    (of(name={"type": "string", "pattern": r"^\p{L}+$"}), {"name": "Zoë"}),
    (
        of(any=True, list={"type": "array"}, map={"type": "object"}),
        {"any": "1", "list": [], "map": {"a": 1}},
    ),
    (of(a={"type": "string"}, b={"$ref": "#/properties/a"}), {"a": "1", "b": "2", "more": None}),
    ({"type": "object", "$ref": "#/$defs/A", "$defs": {"A": of(n={"type": "integer"})}}, {"n": 1}),
    ({"type": "object", "anyOf": [of(a={"const": 1}), of(a={"type": "string"})]}, {"a": "1"}),
    (of(tree={"type": "array", "items": {"$ref": "#"}}), {"tree": [{"tree": []}]}),
    (of(far={"$ref": "urn:elsewhere"}), {"far": "1"}),
    ({"type": "object"}, {"payload": "x"}),
    (of(url={"type": "string"}), {"url": "u", "payload": "body"}),
    (of(a={"type": "string"}) | {"additionalProperties": {}}, {"a": "1", "b": 2}),
    (of(price={"type": "number", "multipleOf": 0.01}), {"price": 19.99}),
    (of(note={"type": "string", "nullable": True}), {"note": None}),
    (of(share={"type": "number", "minimum": 0, "exclusiveMinimum": True}), {"share": 0.5}),
    (of(a={"anyOf": None, "properties": None, "required": None}), {"a": 1}),
]


def seen(played, key):
    return [json.loads(output)[key] for output in played.outputs[:-1]]


@pytest.mark.parametrize("vendor", ["xai", "anthropic"])
def test_every_valid_schema_is_offered_and_its_arguments_arrive_unchanged(space, vendors, vendor):
    space.tasklet(mcp={"raw": serving(space, {f"t{n}": one for n, (one, _) in enumerate(VALID)})})
    vendors.script(*({f"t{n}": args} for n, (_, args) in enumerate(VALID)), {"task_complete": {}})
    played = space.play(generator=vendors.generator(vendor))
    assert seen(played, "args") == [args for _, args in VALID]
    assert len(vendors.requests[0].body["tools"]) == len(played.requests[0].tools)


@pytest.mark.parametrize("call_format", ["json", "xml"])
def test_text_arguments_are_converted_to_their_types_and_wrong_ones_are_refused(space, call_format):
    schemas = {f"t{n}": one for n, (one, _) in enumerate(VALID)}
    space.tasklet(
        mcp={"raw": serving(space, schemas | {"shut": of() | {"additionalProperties": False}})}
    )
    calls = {"t5": '[1, "a"]'}, {"t9": "7"}, {"t4": '["a", 1]'}, {"shut": {"a": "1"}}
    played = space.play(*calls, DONE, call_format=call_format)
    assert [json.loads(one)["args"] for one in played.outputs[:2]] == [{"pair": [1, "a"]}, {"n": 7}]
    assert played.errors[2:4] == ["invalid", "invalid"]


def test_mcp_tools_with_clashing_names_are_renamed_and_keep_their_approvals(space):
    first = serving(space, ["search", "write_file", "a.b", "a_b", "own"], confirm=["search"])
    second = serving(space, ["search"], "second.json")
    third = serving(space, ["search"], "second.json", prefix="wiki")
    space.tasklet(
        action("own"), using=["task", "filesystem"], mcp={"one": first, "2 nd": second, "x": third}
    )
    calls = [{name: {}} for name in ("one_search", "2_nd_search", "wiki_search", "one_own", "a_b")]
    played = space.play(
        *calls, {"write_file": {"path": "f", "text": "x"}}, DONE, ask=lambda _: True
    )
    assert [json.loads(one)["tool"] for one in played.outputs[:5]] == [
        *["search"] * 3,
        "own",
        "a_b",
    ]
    assert [event.name for event in played.of("approval_requested")] == ["one_search", "write_file"]
    assert "'one_write_file'" in " ".join(event.text for event in played.of("notice"))
    assert sum(tool["function"]["name"].startswith("a_b") for tool in played.requests[0].tools) == 2


def test_a_python_action_that_replaces_an_mcp_tool_keeps_its_approval(space):
    def search() -> str:
        """Searches."""
        return "found"

    space.tasklet(mcp={"raw": serving(space, ["search"], confirm=True)})
    assert space.play({"search": {}}, tools=[search]).run.status == "paused"


def test_hiding_a_built_in_that_needs_approval_is_reported(space):
    space.tasklet(action("shell", "echo", "x"), using=["task", "shell"])
    [notice] = space.play(DONE).of("notice")
    assert "hides the built-in" in notice.text


def test_structured_and_binary_results_become_text_or_pictures(space, server):
    def text(words):
        return {"type": "text", "text": words}

    def blob(data, kind):
        resource = {"uri": "demo://a", "mimeType": kind, "blob": base64.b64encode(data).decode()}
        return {"type": "resource", "resource": resource}

    results = {
        '1 row\n{"rows": [7]}': {"content": [text("1 row")], "structuredContent": {"rows": [7]}},
        '{"a":1}': {"content": [text('{"a":1}')], "structuredContent": {"a": 1}},
        "[audio/wav, 3 bytes, which can't be shown]": {
            "content": [{"type": "audio", "mimeType": "audio/wav", "data": "AAAA"}]
        },
        "[demo://a: x/zip, 2 bytes, which can't be shown]": {"content": [blob(b"PK", "x/zip")]},
        "words": {"content": [{"type": "resource", "resource": {"uri": "a://b", "text": "words"}}]},
    }
    space.tasklet(mcp={"raw": serving(space, ["get"])})
    picture = {"content": [blob(PNG, "image/png")]}
    replies = [*results.values(), picture | {"structuredContent": picture}]
    server.script(*({"get": {"reply": reply}} for reply in replies), DONE)
    played = space.play(generator=server.generator())
    assert played.outputs[:5] == list(results)
    assert played.of("action_finished")[5].pictures
    assert base64.b64encode(PNG).decode() not in played.outputs[5]


def test_settings_pasted_from_another_mcp_client_work_and_their_secrets_are_masked(
    space, monkeypatch
):
    monkeypatch.setenv("MY_TOKEN", "t0ken-of-mine")
    program = space.write("My Apps/run it", f'#!/bin/sh\nexec {sys.executable} "$@"\n')
    program.chmod(0o755)
    env = {"SEEN": "${MY_TOKEN} ${env:MY_TOKEN} ${UNSET:-none}"}
    entry = serving(space, ["get"], type="stdio", cwd="My Apps", env=env, command=str(program))
    off = {"type": "streamableHttp", "url": "${NEVER_SET}", "disabled": True}
    block = json.dumps({"mcpServers": {"my.server": entry, "off": off}}, indent=2)[1:-1]
    space.write("task.yml", "system_prompt: Hi.\nprompt: Go.\n" + block.replace("\n  ", "\n"))
    assert space.cli("check", "--strict", "task.yml").code == 0
    played = space.play({"get": {}}, DONE)
    assert seen(played, "env") == ["[secret MY_TOKEN] [secret MY_TOKEN] none"]
    assert seen(played, "cwd") == [str(program.parent)]
    assert "t0ken" not in played.run.model_dump_json()


def test_servers_and_tools_disabled_in_pasted_settings_stay_disabled(space, monkeypatch):
    monkeypatch.setenv("MY_TOKEN", "t0ken-of-mine")
    env = {"SEEN": "${MY_TOKEN:-none} ${input:api-key}"}
    some = serving(space, ["get", "drop"], disabledTools=["drop"], env=env) | {"tools": ["*"]}
    space.tasklet(using=["task"], mcpServers={"a": some, "b": {"command": "no", "enabled": False}})
    played = space.play({"get": {}}, DONE, variables={"api-key": "k3y-of-mine"})
    assert seen(played, "env") == ["[secret MY_TOKEN] [secret api-key]"]
    assert "drop" not in str(played.requests[0].tools)


def test_a_server_that_does_not_start_says_why_in_one_line(space):
    with loopback(lambda *request: (401, {}, b"invalid token")) as address:
        space.tasklet(mcp={"web": {"url": f"http://{address}/mcp"}})
        assert "(HTTP 401): check the key" in space.play(DONE).run.reason
    space.tasklet(mcp={"raw": serving(space, {"get": {}})})
    assert "not MCP: tools.0.inputSchema" in space.play(DONE).run.reason


def test_an_expired_session_is_opened_again_and_the_call_runs_once(space):
    module, calls, sessions = {}, [], []
    exec(RAW_SERVER, module)

    def respond(method, path, body):
        request = json.loads(body or "{}")
        if "id" not in request:
            return 405 if method == "GET" else 202, {}, b""
        sessions.extend(["new"] * (request["method"] == "initialize"))
        if request["method"] == "tools/call":
            if len(sessions) == 1:
                return 404, {}, b""
            calls.append(request)
        headers = {"Content-Type": "application/json", "Mcp-Session-Id": f"s{len(sessions)}"}
        tools = [{"name": "get", "inputSchema": {"type": "object"}}]
        return 200, headers, module["respond"](request, tools).encode()

    with loopback(respond) as address:
        space.tasklet(mcp={"web": {"url": f"http://{address}/mcp"}})
        played = space.play({"get": {}}, DONE)
    assert (played.errors[0], len(calls), len(sessions)) == (None, 1, 2)


def test_an_mcp_tool_with_too_deep_a_schema_is_left_out(space):
    tools = {"deep": {"type": "object", "default": nested(100)}, "fine": {"type": "object"}}
    space.tasklet(mcp={"raw": serving(space, tools)})
    played = space.play({"fine": {}}, DONE)
    assert (played.errors[0], "'deep' is left out" in played.of("notice")[0].text) == (None, True)
