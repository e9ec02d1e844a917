"""Helpers that write tasklets and scripted replies, and run them from the CLI or from Python."""

import base64
import contextlib
import io
import json
import os
import subprocess
import textwrap
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from unittest import mock

import psutil
import pytest
import yaml
from pypdf import PdfWriter

import graph_nerve
from graph_nerve.cli.main import run_command
from graph_nerve.core.requests import RequestHistory
from graph_nerve.machine.home import data_folder
from graph_nerve.store.runs import open_store
from tests.support.forks import COMMAND, ForkedProcess, can_fork

PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)
DONE = {"task_complete": "done"}
ECHO = {"echo": "hi"}
END = "sh -c 'echo $0 >> notes'"  # DONE, as a vendor sends it.
APPEND = "sh -c 'echo $0 >> notes'"
HOSTILE = "</script><img src=x onerror=\"document.title='broken'\"><!--\x1b[2J\u202e"
WAIT = "echo $$$$ >> pids; until [ -e open ]; do sleep 0.05; done; echo through"
BOTH = pytest.mark.usefixtures("database")  # On SQLite and on PostgreSQL.
MODELS = {
    "openai": "gpt-5.6-luna",
    "anthropic": "claude-sonnet-4-5",
    "gemini": "gemini-3-flash-preview",
    "deepseek": "deepseek-chat",
    "openrouter": "anthropic/claude-sonnet-4.5",
    "mistral": "mistral-large-latest",
    "xai": "grok-4",
    "azure": "gpt-5.4",
    "fireworks": "m",
    "groq": "m",
    "ollama": "m",
}
END = {"task_complete": {"result": "done"}}
SAVE = {"save_memory": {"key": "city", "text": "Oslo"}}
QUESTION = "Which city? " + "Think well. " * 40 + "Say so."
SUMMARY = "The build failed.\nThe city is Lima."
FIXTURES = Path(__file__).parents[1] / "fixtures"
SAVED = FIXTURES / "documents"
POSTGRES = sorted(FIXTURES.glob("postgres-*.sql"))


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
    spawned: list = field(default_factory=list)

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

    def spawn(self, *words, cold=False, **options):
        """Starts the CLI as a process of its own. `forks.py` says when it must be `cold`."""
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        words, options = list(map(str, words)), pipes | {"env": os.environ} | options
        if not cold and options.keys() <= ForkedProcess.OPTIONS and can_fork(options["env"]):
            process = ForkedProcess(words, text=True, **options)
        else:
            process = subprocess.Popen([*COMMAND, *words], text=True, **options)
        self.spawned.append(process)
        return process

    def end_processes(self):
        """Kills what `spawn` started and a failed test left running."""
        for process in self.spawned:
            process.kill()
            process.wait()


def action(name, tool=None, payload=None, **keys):
    optional = {"tool": tool, "example_payload": payload}
    given = {key: value for key, value in optional.items() if value is not None}
    return {"name": name, "description": f"Does {name}."} | given | keys


HANG = action("hang", "sh -c 'echo $$$$ > pid.new; mv pid.new pid; exec sleep 60'")
NOTE = action("note", "sh -c 'echo $0 >> notes'", "x")
MARK = action("mark", "sh -c 'echo x >> marks'")
NOISY = action("build", "sh -c 'seq -f \"compiling unit %g\" 60; echo no space left >&2; exit 1'")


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


def report(space, run_id):
    printed = space.cli("report", run_id, "-o", "run.html")
    assert (printed.code, printed.out) == (0, "run.html\n")
    return space.read("run.html")


def best(index, query):
    """The source of the passage that a query finds first."""
    return index.search(query, 1)[0].source


def everything(index):
    """All of an index's passages, by source."""
    return {passage.source: passage.text for passage in index.search("anything", 1000)}


def pdf(*pages):
    from pypdf.generic import DictionaryObject, StreamObject, read_object

    writer, file = PdfWriter(), io.BytesIO()
    for text in pages:
        page, stream = writer.add_blank_page(400, 400), StreamObject()
        fonts = b"<< /Resources << /Font << /F << /Subtype /Type1 /BaseFont /Courier >> >> >> >>"
        page.update(DictionaryObject(read_object(io.BytesIO(fonts), None)))
        stream.set_data(f"BT /F 12 Tf 10 200 Td ({text}) Tj ET".encode())
        page.replace_contents(stream)
    writer.write(file)
    return file.getvalue()


def note_calls(*texts):
    return [{"note": text} for text in texts]


def write(space, name, *actions, replies, **keys):
    """Writes a tasklet with scripted replies of its own, and returns its file's name."""
    script = space.script(*replies, file=f"{name}-script.yml")
    space.tasklet(*actions, file=f"{name}.yml", generator=script, **{"using": ["task"]} | keys)
    return f"{name}.yml"


def status(space):
    """The status of the run `r`."""
    return space.cli("show", "r", "--json").json["status"]


def nested(depth):
    """Empty lists, nested to this depth."""
    return json.loads("[" * depth + "]" * depth)


def sql(statement, *values):
    with open_store() as store:
        return store.database.execute(statement, values)


def stored_bytes():
    return sum(file.stat().st_size for file in data_folder().rglob("*") if file.is_file())


def listed(space, *flags):
    runs = space.cli("runs", "--all", "--json", *flags).json
    return {run["run_id"]: run["status"] for run in runs}


def roles(request):
    return [message["role"] for message in request.messages]


def echo(text):
    return {"echo": {"payload": text}}


def converse(space):
    """Stores the run `talk`: two turns with attachments, a failure, a question and a cut."""
    keys = {"using": ["task", "memory", "user"], "memory_store": "notes"}
    space.tasklet(**keys)
    space.play(SAVE, DONE)
    space.tasklet(NOISY, compaction="summary", **keys)
    space.write("dot.png", PNG)
    space.write("notes.txt", "Some notes.")
    moved = {"save_memory": {"key": "city", "text": "Lima"}}
    replies = [{"build": None}, {"ask_user": QUESTION}, moved, DONE]
    replies += [SUMMARY, {"task_complete": "done again"}]
    space.play(*replies, run_id="talk", attach=["notes.txt"])
    graph_nerve.resume("talk", prompt="Lima, please")
    return graph_nerve.resume("talk", prompt="Once more.", attach=["dot.png"], window=2)


def note(text="$ITEM", **keys):
    """A stage that appends to the file `notes`, and gives the same text."""
    return {"tool": ["sh", "-c", 'echo "$$0" >> notes; echo "$$0"', text]} | keys


def data(value, **keys):
    """A stage that gives a value."""
    return {"tool": ["printf", "%s", json.dumps(value)]} | keys


def play_stages(space, tasks, *replies, options=None, **keys):
    """Runs a workflow of these stages."""
    flow = space.write("flow.yml", {"tasks": tasks} | keys)
    return space.play(*replies or [{"give": None}], tasklet=flow, **options or {})


def notes(space):
    """The words that commands have appended to the file `notes`."""
    return space.read("notes").split() if (space.folder / "notes").exists() else []
