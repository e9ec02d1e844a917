"""Helpers that write tasklets and scripted replies, and run them from the CLI or from Python."""

import base64
import contextlib
import io
import json
import subprocess
import sys
import textwrap
import threading
import time
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from unittest import mock

import psutil
import yaml

import graph_nerve
from graph_nerve.cli.main import run_command
from graph_nerve.core.requests import RequestHistory

COMMAND = [sys.executable, "-m", "graph_nerve"]
PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)
DONE = {"task_complete": "done"}
ECHO = {"echo": "hi"}


@dataclass
class Printed:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@dataclass
class Played:
    run: graph_nerve.Run
    events: list

    def of(self, kind):
        return [event for event in self.events if event.type == kind]

    @property
    def outputs(self):
        return [event.content for event in self.of("action_finished")]

    @property
    def errors(self):
        return [event.error for event in self.of("action_finished")]

    @property
    def requests(self):
        requests = RequestHistory()
        return [requests.add(event) for event in self.of("model_asked")]


@dataclass
class Workspace:
    folder: Path

    def write(self, name, content):
        """Writes a file. Text is dedented, bytes are kept, and anything else becomes YAML."""
        if not isinstance(content, str | bytes):
            content = yaml.safe_dump(content, sort_keys=False)
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(textwrap.dedent(content).encode() if isinstance(content, str) else content)
        return path

    def read(self, name):
        return (self.folder / name).read_text()

    def tasklet(self, *actions, file="task.yml", **keys):
        toolbox = {"tool_box": [{"name": "Tools", "tools": list(actions)}]} if actions else {}
        return self.write(file, {"system_prompt": "You help.", "prompt": "Do it."} | toolbox | keys)

    def script(self, *replies, file="script.yml"):
        return f"replay://{self.write(file, list(replies))}"

    def play(self, *replies, tasklet="task.yml", **options):
        """Runs a tasklet from Python, on scripted replies unless `generator` is given."""
        events = []
        if replies:
            options["generator"] = self.script(*replies)
        return Played(graph_nerve.run(tasklet, on_event=events.append, **options), events)

    def cli(self, *words, stdin=b""):
        """Runs the CLI in this process, as a new one would take seconds to import LangGraph."""
        out, err = io.StringIO(), io.StringIO()
        with (
            contextlib.redirect_stdout(out),
            contextlib.redirect_stderr(err),
            mock.patch("sys.stdin", io.TextIOWrapper(io.BytesIO(stdin))),
        ):
            try:
                code = run_command([str(word) for word in words])
            except SystemExit as exit:
                code = exit.code
        assert "Traceback" not in err.getvalue(), err.getvalue()
        return Printed(code, out.getvalue(), err.getvalue())

    def spawn(self, *words, **options):
        """Starts the CLI as a process of its own."""
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen([*COMMAND, *map(str, words)], text=True, **pipes | options)


def action(name, tool=None, payload=None, **keys):
    optional = {"tool": tool, "example_payload": payload}
    given = {key: value for key, value in optional.items() if value is not None}
    return {"name": name, "description": f"Does {name}."} | given | keys


def until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return value


def is_gone(pid):
    try:
        return psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@contextlib.contextmanager
def loopback(respond):
    """The address of an HTTP server that answers with `respond(method, path, body)`."""

    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, headers, data = respond(self.command, self.path, body)
            self.send_response(status)
            for name, value in (headers | {"Content-Length": len(data)}).items():
                self.send_header(name, value)
            with contextlib.suppress(ConnectionError):  # The client was killed.
                self.end_headers()
                self.wfile.write(b"" if self.command == "HEAD" else data)

        do_GET = do_HEAD = do_POST = answer

        def log_message(self, *ignored):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def echo_greet_fail(space, **keys):
    """Writes a tasklet with the actions `echo`, `greet` and `fail`."""
    actions = (
        action("echo", payload="text"),
        action("greet", args={"name": "Ann"}),
        action("fail", "false"),
    )
    space.tasklet(*actions, **{"using": ["task"]} | keys)
