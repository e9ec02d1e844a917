"""The reasoning, shell, filesystem and http namespaces, and aliases of built-ins."""

import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support import DONE, action


def test_thoughts_are_kept_until_cleared(space):
    space.tasklet(using=["reasoning", "task"])
    played = space.play(
        "<think>a hunch</think>",
        {"clear_thoughts": None},
        DONE,
        live_prompt=True,
        call_format="xml",
    )
    assert ["a hunch" in request.system for request in played.requests] == [False, True, False]


@pytest.mark.parametrize(("using", "name"), [(["shell", "task"], "shell"), (["task"], "run")])
def test_the_shell_needs_approval_under_any_name(space, using, name):
    space.tasklet(action("run", alias="shell.shell"), using=using)
    run = space.play({name: "echo a | tr a b > out"}, DONE).run
    assert (run.status, run.approval.command) == ("paused", "echo a | tr a b > out")
    assert space.cli("resume", run.run_id, "--approve").code == 0
    assert space.read("out") == "b\n"


def test_files_are_read_listed_and_written_with_approval(space):
    space.tasklet(using=["filesystem", "task"], file="agent/task.yml")
    space.write("notes/a.txt", "\ufeffhello")
    write = {"write_file": {"path": "notes/new/b.txt", "text": "made"}}
    steps = {"read_file": "notes/a.txt"}, {"list_folder_contents": "notes"}, write, DONE
    played = space.play(*steps, tasklet="agent", ask=lambda request: "made" in request.command)
    assert played.outputs[:2] == ["hello", "a.txt (8 bytes)"]
    assert space.read("notes/new/b.txt") == "made"


@pytest.mark.parametrize(
    "path",
    ["../outside/secret", "link/secret", "loop/../link/secret", "pipe", "../work2/x"],
)
def test_file_actions_refuse_special_files_and_paths_outside_the_allowed_folders(
    space, monkeypatch, path
):
    outside = space.write("../outside/secret", "TOP SECRET").parent
    space.write("../work2/x", "TOP SECRET")
    (space.folder / "link").symlink_to(outside)
    (space.folder / "loop").symlink_to("loop")
    os.mkfifo("pipe")
    monkeypatch.setenv("FROM_ENV", str(outside))
    space.tasklet(using=["filesystem", "task"], prompt="Use $FROM_ENV")
    write = {"write_file": {"path": path, "text": "x"}}
    assert space.play({"read_file": path}, write, DONE, yes=True).errors[:2] == ["refused"] * 2
    assert (outside / "secret").read_text() == "TOP SECRET"


@pytest.mark.parametrize("opened_by", ["define", "allow_paths"])
def test_a_variable_or_allow_paths_lets_file_actions_reach_another_folder(space, opened_by):
    space.write("../outside/a", "reached")
    keys = {"allow_paths": ["../outside"]} if opened_by == "allow_paths" else {}
    space.tasklet(using=["filesystem", "task"], **keys)
    variables = {} if keys else {"SOURCE": "../outside"}
    assert (
        space.play({"read_file": "../outside/a"}, DONE, variables=variables).outputs[0] == "reached"
    )


def test_an_alias_of_append_to_file_writes_to_the_target_that_it_defines(space):
    def appender(name, target):
        define = {"filesystem.append_to_file.target": target}
        return action(name, payload='{"a": 1}', alias="filesystem.append_to_file", define=define)

    space.tasklet(appender("report", "found.jsonl"), appender("note", "notes.txt"))
    steps = (
        {"report": '{\n "a": 1\n}'},
        {"note": "plain"},
        {"report": "oops"},
        {"report": '[{"b": 2}]'},
    )
    assert space.play(*steps, DONE).errors[:4] == [None, None, "refused", None]
    assert space.read("found.jsonl") == '{"a": 1}\n{"b": 2}\n'
    assert space.read("notes.txt") == "plain\n"
    space.play({"note": "x"}, DONE, variables={"filesystem.append_to_file.target": "../mine.txt"})
    assert space.read("../mine.txt") == "x\n"


class Site(BaseHTTPRequestHandler):
    def respond(self):
        self.server.paths.append(self.path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        seen = {
            "method": self.command,
            "path": self.path,
            "body": body,
            "key": self.headers["X-Key"],
        }
        _, redirected, location = self.path.partition("?to=")
        self.send_response(302 if redirected else 404 if "missing" in self.path else 200)
        if redirected:
            self.send_header("Location", location)
        self.end_headers()
        self.wfile.write(b"x" * 3_000_000 if "huge" in self.path else json.dumps(seen).encode())

    do_GET = do_POST = respond

    def log_message(self, *ignored):
        pass


@pytest.fixture
def sites():
    servers = [ThreadingHTTPServer(("127.0.0.1", 0), Site) for _ in range(2)]
    for server in servers:
        server.paths, server.address = [], f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield servers
    for server in servers:
        server.shutdown()
        server.server_close()


def get(path):
    return {"http_request": {"method": "GET", "path": path}}


def test_http_actions_send_headers_and_bodies_follow_redirects_and_cut_huge_responses(space, sites):
    space.tasklet(using=["http", "task"])
    played = space.play(
        {"http_set_header": {"name": "X-Key", "value": "k"}},
        {"http_request": {"method": "post", "path": "/items?a=1", "body": '{"n": 1}'}},
        {"http_clear_headers": None},
        get("/old?to=/api/new"),
        get("/missing"),
        get("/huge"),
        {"http_set_header": {"name": "X-Key", "value": "a\r\nHost: b"}},
        DONE,
        variables={"HTTP_TARGET": f"{sites[0].address}/api"},
    )
    posted, moved = (json.loads(played.outputs[n].splitlines()[-1]) for n in (1, 3))
    assert posted == {"method": "POST", "path": "/api/items?a=1", "body": '{"n": 1}', "key": "k"}
    assert (moved["path"], moved["key"]) == ("/api/new", None)
    assert played.errors[4:7] == ["failed", None, "refused"]
    assert played.outputs[5].endswith("[the rest was not read]")


def test_http_requests_and_redirects_cannot_leave_the_target(space, sites):
    target, other = sites
    space.tasklet(using=["http", "task"])
    away = [f"http://{other.address}/api/", f"//{other.address}/api/", "../admin", "%2e%2e/admin"]
    steps = [get(path) for path in (*away, f"/go?to={away[0]}")]
    played = space.play(*steps, DONE, variables={"HTTP_TARGET": f"http://{target.address}/api"})
    assert played.errors[:5] == ["refused"] * 5
    assert (len(target.paths), other.paths) == (1, [])
    assert "$HTTP_TARGET" in space.cli("task.yml").err


def test_a_remote_include_is_fetched_by_a_run_and_not_by_check(space, sites):
    address = f"$http://{sites[0].address}"
    space.tasklet(prompt=f"{address}/a and {address}/missing||fallback")
    assert "was not fetched" in space.cli("check", "task.yml").out
    assert sites[0].paths == []
    goal = space.play(DONE).run.goal
    assert '"path": "/a"' in goal
    assert goal.endswith("and fallback")
