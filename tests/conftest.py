import gc
import os

import pytest
from hypothesis import settings

from graph_nerve.machine.stop import StopSignal
from graph_nerve.models.keys import KEY_VARIABLES
from graph_nerve.retrieval.index import open_index
from graph_nerve.spec.integrations import Rag
from tests.support import DONE, WAIT, Workspace, action, loopback, until, write
from tests.support.embeddings import Embeddings
from tests.support.server import Server
from tests.support.terminal import Terminal
from tests.support.vendors import Vendors

os.environ["GRAPH_NERVE_CONFIG"] = os.devnull  # For imports and fixtures that precede `space`.
settings.register_profile("seeded", derandomize=True, max_examples=100, deadline=None)
settings.load_profile("seeded")


def pytest_collection_finish():
    gc.freeze()  # Or every full collection would walk through all the imported modules.


@pytest.fixture(autouse=True)
def space(tmp_path, monkeypatch):
    """An empty working folder and store, and none of the developer's config, keys or servers."""
    settings_of_ours = ("NERVE_", "GRAPH_NERVE_", "OPENAI_", "GROQ_", "OLLAMA_", "LANGSMITH_")
    settings_of_ours += ("TEMPORAL_", "PG", "ANTHROPIC_", "AZURE_OPENAI_", "OTEL_")
    for name in list(os.environ):
        if name in KEY_VARIABLES or name.startswith(settings_of_ours):
            monkeypatch.delenv(name)
    monkeypatch.setenv("GRAPH_NERVE_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.setenv("GRAPH_NERVE_CONFIG", os.devnull)
    folder = tmp_path / "work"
    folder.mkdir()
    monkeypatch.chdir(folder)
    yield (space := Workspace(folder))
    space.end_processes()


@pytest.fixture
def server(monkeypatch):
    """A scripted model server on loopback. A request that breaks its rules fails the test."""
    server = Server(monkeypatch)
    yield server
    server.close()
    assert not server.breaches


@pytest.fixture
def mock_ollama(space, monkeypatch):
    """What the mock at OLLAMA_HOST answers. `doctor` and a first run look there for models."""
    answer = {"body": b"not Ollama"}
    with loopback(lambda *request: (200, {}, answer["body"])) as address:
        monkeypatch.setenv("OLLAMA_HOST", address)
        yield answer


@pytest.fixture
def vendors(monkeypatch):
    """A scripted model server that speaks each vendor's own API and enforces its rules."""
    server = Vendors(monkeypatch)
    yield server
    server.close()
    assert not server.breaches


@pytest.fixture
def oauth():
    """An MCP server on loopback that needs a login."""
    from tests.support.oauth import OAuthServer  # The SDK's server is slow to import.

    with OAuthServer() as server:
        yield server


@pytest.fixture
def embeddings(monkeypatch):
    """An embeddings server on loopback."""
    server = Embeddings(monkeypatch)
    yield server
    server.close()
    assert not server.breaches


@pytest.fixture
def embedder(embeddings):
    """The `-E` value that points at the `embeddings` server."""
    return f"ollama://words@{embeddings.address}"


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.live)])
def database(request):
    if request.param == "postgres":
        request.getfixturevalue("postgres")


@pytest.fixture(scope="session")
def postgres_server():
    from tests.live.cluster import PostgresServer  # Its driver is slow to import.

    with PostgresServer() as server:
        yield server


@pytest.fixture
def postgres(postgres_server, space, monkeypatch):
    """Makes an empty PostgreSQL database the store, and returns its server."""
    monkeypatch.setenv("GRAPH_NERVE_DB", postgres_server.new_database())
    return postgres_server


@pytest.fixture
def terminal(monkeypatch):
    monkeypatch.setenv("TERM", "xterm-256color")
    opened = []
    yield lambda *words: opened.append(Terminal(*words)) or opened[-1]
    for one in opened:
        one.process.close(force=True)


@pytest.fixture
def notes():
    """The notices that `index` has given."""
    return []


@pytest.fixture
def index(space, embedder, notes):
    opened = []

    def open_(embedder=embedder, folder=space.folder, progress=None, stop=None, **keys):
        rag = Rag(**{"source_path": "docs", "data_path": "data"} | keys)
        hooks = {"progress": progress or (lambda *_: None), "stop": stop or StopSignal()}
        opened.append(open_index(rag, folder, embedder, notify=notes.append, **hooks))
        return opened[-1]

    yield open_
    for each in opened:
        each.close()


@pytest.fixture
def tasklets(space):
    """Five tasklets for a server to offer."""
    inputs = {"who": {"description": "A name."}, "times": {"type": "integer", "default": 1}}
    greet = action("greet", "printf '%s x%s' $WHO $TIMES", complete_task=True)
    send = action("send", "sh -c 'echo sent >> notes'", confirm=True)
    ask = action("ask", alias="user.ask_user", complete_task=True)
    output = {"type": "object", "properties": {"n": {"type": "integer"}}}
    return [
        write(space, "greet", greet, replies=[{"greet": None}], inputs=inputs, description="Hi."),
        write(space, "fail", replies=[{"task_impossible": "No data."}]),
        write(space, "mail", send, ask, replies=[{"send": None}, {"ask": "To whom?"}]),
        write(space, "wait", action("wait", ["sh", "-c", WAIT]), replies=[{"wait": None}, DONE]),
        write(space, "count", replies=[{"task_complete": {"result": {"n": 3}}}], output=output),
    ]


@pytest.fixture
def hanging(space):
    """Starts a run that hangs in its second call. Yields its process and the command's pid."""
    hang = action("hang", "sh -c 'echo $$$$ >> pid; exec sleep 60'")
    space.tasklet(action("mark", "sh -c 'echo x >> marks'"), hang)
    script = space.script({"mark": ""}, {"hang": ""}, DONE)
    with space.spawn("run", "task.yml", "-G", script, "--run-id", "r") as process:
        until(lambda: (space.folder / "pid").exists() and space.read("pid"), 60)
        yield process, space.read("pid")
        process.kill()


@pytest.fixture
def worker(space):
    """The tasklet `work`, which gives its variable back through a command."""
    give = action("give", "printf %s $TEXT||none", complete_task=True)
    space.tasklet(give, file="work.yml", using=["task"], prompt="Do $TEXT||it now.")
