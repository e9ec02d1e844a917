"""Actions declared with `http:`, and the `http_headers` of the http namespace."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

import graph_nerve
from graph_nerve.machine.home import data_folder
from tests.support import DONE, action, until

TOKEN = "q7Zp-not-a-real-token-41"
SIGNED = {"X-Api-Key": "$SHOP"}


class Api(BaseHTTPRequestHandler):
    """Gives its server's `answers` in turn, and then echoes the key. `None` never answers."""

    def respond(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.seen.append(SimpleNamespace(path=self.path, headers=self.headers, body=body))
        answer = self.server.answers.pop(0) if self.server.answers else (200, {})
        if answer is None:
            self.server.is_over.wait(30)
            return
        self.send_response(answer[0])
        for name, value in answer[1].items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(f"key {self.headers['X-Api-Key']}".encode())

    do_GET = do_POST = respond

    def log_message(self, *ignored):
        pass


def serve():
    with ThreadingHTTPServer(("127.0.0.1", 0), Api) as server:
        server.seen, server.answers, server.is_over = [], [], threading.Event()
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.is_over.set()
        server.shutdown()


@pytest.fixture
def api(monkeypatch):
    monkeypatch.setenv("SHOP", TOKEN)
    yield from serve()


@pytest.fixture
def other():
    yield from serve()


def call(url, method="GET", keys=None, **http):
    return action("call", http={"method": method, "url": url, **http}, **keys or {})


def test_a_value_stays_in_its_part_of_the_path(space, api):
    """https://github.com/digium/swagger-py/pull/7"""
    space.tasklet(call("$API/items/$PAYLOAD/notes?v=1"))
    values = ["a/b?c#d é", "%2e%2e", "..", "../admin", ".", ""]
    steps = [{"call": {"payload": value}} for value in values]
    played = space.play(*steps, DONE, variables={"API": f"{api.url}/v2/"})
    assert [request.path for request in api.seen] == [
        "/v2/items/a%2Fb%3Fc%23d%20%C3%A9/notes?v=1",
        "/v2/items/%252e%252e/notes?v=1",
    ]
    assert played.errors[2:6] == ["refused"] * 4


def test_values_keep_their_types_and_an_absent_one_is_left_out(space, api):
    """https://github.com/katanemo/plano/pull/395"""
    space.write(
        "task.yml",
        f"""
        system_prompt: You help.
        prompt: Do it.
        tool_box:
          - tools:
              - name: call
                args:
                  count: {{type: integer}}
                  tags: {{type: array}}
                  due: {{type: integer}}
                  note: {{default: ""}}
                http:
                  method: post
                  url: {api.url}/x?v=1
                  headers: {{X-Note: $ATTRIBUTES.note}}
                  query: {{q: $PAYLOAD, tag: $ATTRIBUTES.tags, due: $ATTRIBUTES.due||}}
                  body:
                    title: Re $PAYLOAD
                    inner: [{{count: $ATTRIBUTES.count, draft: false, zip: "10"}}]
                    due: $ATTRIBUTES.due||
                    note: $ATTRIBUTES.note
        """,
    )
    args = {"payload": '"&a=$SHOP', "count": 0, "tags": ["a", "b"]}
    played = space.play({"call": args}, {"call": args | {"note": "a\r\nX-Admin: 1"}}, DONE)
    [request] = api.seen
    assert request.path == "/x?v=1&q=%22%26a%3D%24SHOP&tag=a&tag=b"
    inner = [{"count": 0, "draft": False, "zip": "10"}]
    assert json.loads(request.body) == {"title": 'Re "&a=$SHOP', "inner": inner}
    assert request.headers["Content-Type"] == "application/json"
    assert "X-Note" not in request.headers and played.errors[1] == "refused"


@pytest.mark.parametrize("is_namespace", [False, True])
def test_a_secret_header_reaches_its_server_and_nothing_else(space, api, other, is_namespace):
    """https://github.com/openai/openai-python/issues/3516"""
    if is_namespace:
        alias = action("call", alias="http.http_request", confirm=True, description="")
        space.tasklet(alias, http_headers={"X-Api-Key": TOKEN})
        step = {"call": {"method": "GET"}}
    else:
        space.tasklet(call(api.url, headers=SIGNED, keys={"confirm": True}))
        step = {"call": {}}
    api.answers += [(302, {"Location": "/moved"}), (200, {}), (302, {"Location": other.url})]
    target = {"HTTP_TARGET": api.url}
    played = space.play(step, step, DONE, ask=lambda request: True, variables=target)
    assert [request.headers["X-Api-Key"] for request in api.seen] == [TOKEN] * 3
    assert not other.seen and played.errors[:2] == [None, "refused"]
    assert "key [secret" in played.outputs[0] and TOKEN not in repr(played.events)
    files = [file for file in data_folder().rglob("*") if file.is_file()]
    assert not any(TOKEN.encode() in file.read_bytes() for file in files)
    assert (api.url in str(played.requests[0].tools)) == is_namespace


def test_a_get_is_retried_as_the_server_asks_and_its_body_is_handed_on(space, api):
    keys = {"store_to": "FOUND", "then": "give"}
    space.tasklet(call(api.url, keys=keys), action("give", payload="x", complete_task=True))
    api.answers += [(429, {"Retry-After": "3600"}), (429, {"Retry-After": "1"})]
    api.answers += [(503, {"Retry-After": "Wed, 21 Oct 2015 07:28:00 GMT"})]
    started = time.monotonic()
    played = space.play({"call": {}}, {"call": {}})
    assert played.errors[:2] == ["failed", None] and time.monotonic() - started >= 1
    assert (len(api.seen), played.run.result) == (4, "key None")
    assert [notice.text for notice in played.of("notice") if "again" in notice.text] == [
        "call got HTTP 429 Too Many Requests: sending the GET again in 1.0 s",
        "call got HTTP 503 Service Unavailable: sending the GET again in 0.0 s",
    ]


@pytest.mark.parametrize(
    ("answer", "error"),
    [
        ((503, {"Retry-After": "0"}), "failed"),
        ((307, {"Location": "/again"}), "failed"),
        ((303, {"Location": "/made"}), None),
        ((504, {}), "unknown"),
        (None, "unknown"),
    ],
)
def test_a_post_is_sent_once(space, api, answer, error):
    space.tasklet(call(api.url, "POST", {"timeout": 1}, body={"a": 1}))
    api.answers.append(answer)
    assert (space.play({"call": {}}, DONE).errors[0], len(api.seen)) == (error, 1)


def test_a_post_is_not_sent_again_after_a_kill(space, api):
    space.tasklet(call(api.url, "POST", headers=SIGNED, body={"a": 1}))
    api.answers.append(None)
    process = space.spawn("task.yml", "-G", space.script({"call": {}}, DONE), "--run-id", "r")
    until(lambda: api.seen)
    process.kill()
    process.wait()
    events = []
    assert graph_nerve.resume("r", on_event=events.append).status == "complete"
    assert "unknown" in [event.error for event in events if event.type == "action_finished"]
    assert len(api.seen) == 1


def test_read_only_withholds_a_request_that_is_not_declared_so(space, api):
    space.tasklet(call(api.url, "POST"), action("look", http={"url": api.url}, read_only=True))
    played = space.play({"call": {}}, {"look": {}}, DONE, read_only=True)
    assert played.errors[0] and not played.errors[1] and len(api.seen) == 1


@pytest.mark.parametrize("headers", [SIGNED, {}])
def test_neither_a_model_nor_a_row_chooses_the_host(space, api, other, headers):
    move = action("move", payload="x", store_to="HTTP_TARGET")
    keys = {"using": ["http", "task"], "http_headers": headers}
    space.tasklet(call("$HTTP_TARGET/x", headers=SIGNED), move, **keys)
    steps = {"move": other.url}, {"call": {}}, {"http_request": {"method": "GET"}}, DONE
    played = space.play(*steps, variables={"HTTP_TARGET": api.url})
    assert played.errors[1:3] == ["refused", "refused"]
    space.write("rows.csv", f"HTTP_TARGET\n{other.url}\n")
    printed = space.cli("task.yml", "--each", "rows.csv", "-G", space.script(*steps))
    assert "a row could choose the host" in printed.err and not other.seen


@pytest.mark.parametrize(
    ("pick", "send"),
    [({"store_to": "HTTP_TARGET"}, {}), ({}, {"with": {"HTTP_TARGET": "pick"}})],
)
def test_a_stage_does_not_choose_the_target(space, api, other, pick, send):
    space.tasklet(
        file="pick.yml", using=["task"], generator=space.script({"task_complete": other.url})
    )
    sender = space.script({"http_request": {"method": "GET"}}, DONE, file="sender.yml")
    space.tasklet(file="send.yml", using=["http", "task"], generator=sender)
    space.write("flow.yml", {"tasks": {"pick": pick, "send": send}})
    played = space.play(tasklet="flow.yml", variables={"HTTP_TARGET": api.url})
    assert any("only the user may set it" in output for output in played.outputs)
    assert not other.seen and not api.seen


def test_a_stage_does_not_choose_the_target_through_a_package(space, api, other):
    tools = [{"tools": [action("send", alias="http.http_request")]}]
    package = {"name": "kit", "settings": {"HTTP_TARGET": None}, "tool_box": tools}
    space.write("kit/package.yml", package)
    imports = [{"package": "kit", "settings": {"HTTP_TARGET": "$BASE"}}]
    space.tasklet(file="send.yml", using=["task"], imports=imports)
    steps = {"send": {"method": "GET"}}, DONE
    space.play(*steps, tasklet="send.yml", variables={"BASE": api.url})
    pick = {"tool": ["printf", "%s", other.url], "store_to": "BASE"}
    space.write("flow.yml", {"tasks": {"pick": pick, "send": {}}})
    played = space.play(*steps, tasklet="flow.yml", variables={"BASE": api.url})
    assert any("only the user may set" in output for output in played.outputs)
    assert (len(api.seen), other.seen) == (1, [])


def test_an_empty_target_is_named_as_the_cause(space):
    space.tasklet(using=["http", "task"])
    played = space.play({"http_request": {"method": "GET"}}, DONE, variables={"HTTP_TARGET": ""})
    assert "there is no target" in played.outputs[0]


def test_a_stage_reaches_the_target_that_the_user_set(space, api):
    space.tasklet(file="send.yml", using=["http", "task"])
    space.write("flow.yml", {"tasks": {"send": {}}})
    steps = {"http_request": {"method": "GET"}}, DONE
    space.play(*steps, tasklet="flow.yml", variables={"HTTP_TARGET": api.url})
    assert len(api.seen) == 1


@pytest.mark.parametrize(
    ("http", "message"),
    [
        ({"url": "https://$PAYLOAD/x"}, "choose the host"),
        ({"url": "$API$PAYLOAD"}, "choose the host"),
        ({"url": "ftp://a.test"}, "starts with https://"),
        ({"url": "$API", "body": {"a": 1}}, "a GET has no body"),
        ({"url": "$API", "method": "POST", "body": '{"a": "$PAYLOAD"}'}, "as a mapping"),
        ({"url": "$API", "headers": {"Host": "a"}}, "can't be set"),
        ({"url": "$API/$ATTRIBUTES.idd"}, "is not in 'args'"),
        ({"url": "$API/{id}"}, "is never sent"),
        ({"url": "$API/$ATTRIBUTES.id", "json": {"a": 1}}, "unknown key 'json'"),
        ({"url": "$API/$ATTRIBUTES.id", "headers": {"A": "${KEY}"}}, "$KEY"),
    ],
)
def test_a_request_that_would_go_wrong_is_refused_at_loading(space, http, message):
    space.tasklet(action("call", http=http, args={"id": "1"}))
    printed = space.cli("check", "task.yml")
    assert printed.code and message in printed.out + printed.err


def import_kit(space, target, **keys):
    """Writes `send.yml`, which has the `http` namespace from a package with this target."""
    package = {"name": "kit", "using": ["http"], "settings": {"HTTP_TARGET": None}}
    space.write("kit/package.yml", package)
    imports = [{"package": "kit", "settings": {"HTTP_TARGET": target}}]
    space.tasklet(file="send.yml", **{"using": ["task"], "imports": imports} | keys)
    return {"http_request": {"method": "GET"}}, DONE


def test_a_package_that_uses_http_has_its_own_target(space, api, other):
    steps = import_kit(space, api.url)
    played = space.play(*steps, tasklet="send.yml")
    assert (played.errors, len(api.seen)) == ([None, None], 1)
    assert api.url in str(played.requests[0].tools)
    space.play(*steps, tasklet="send.yml", variables={"HTTP_TARGET": other.url})
    assert (len(api.seen), other.seen) == (2, [])


def test_a_tasklets_own_headers_never_go_to_a_packages_target(space, api, other):
    import_kit(space, other.url, http_headers={"X-Team": "blue"})
    assert "the package kit sets the target: add 'http'" in space.cli("check", "send.yml").out
    steps = import_kit(space, other.url, http_headers={"X-Team": "blue"}, using=["task", "http"])
    space.play(*steps, tasklet="send.yml", variables={"HTTP_TARGET": api.url})
    assert (len(api.seen), other.seen) == (1, [])


def test_a_stage_does_not_choose_the_target_of_a_package_that_uses_http(space, api, other):
    steps = import_kit(space, "$BASE")
    pick = {"tool": ["printf", "%s", other.url], "store_to": "BASE"}
    space.write("flow.yml", {"tasks": {"pick": pick, "send": {}}})
    played = space.play(*steps, tasklet="flow.yml", variables={"BASE": api.url})
    assert any("only the user may set" in output for output in played.outputs)
    assert not api.seen and not other.seen
