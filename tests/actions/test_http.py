"""The http namespace, and remote includes."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support import DONE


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
