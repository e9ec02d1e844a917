import os

import pytest
from hypothesis import settings

from graph_nerve.models.keys import KEY_VARIABLES
from tests.embeddings import Embeddings
from tests.live.cluster import PostgresServer
from tests.server import Server
from tests.support import Workspace
from tests.vendors import Vendors

settings.register_profile("seeded", derandomize=True, max_examples=100, deadline=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def space(tmp_path, monkeypatch):
    """An empty working folder and store, and none of the developer's keys or servers."""
    settings_of_ours = ("NERVE_", "GRAPH_NERVE_", "OPENAI_", "GROQ_", "OLLAMA_", "LANGSMITH_")
    settings_of_ours += ("TEMPORAL_", "PG", "ANTHROPIC_", "AZURE_OPENAI_", "OTEL_")
    for name in list(os.environ):
        if name in KEY_VARIABLES or name.startswith(settings_of_ours):
            monkeypatch.delenv(name)
    monkeypatch.setenv("GRAPH_NERVE_HOME", str(tmp_path / "home"))
    folder = tmp_path / "work"
    folder.mkdir()
    monkeypatch.chdir(folder)
    return Workspace(folder)


@pytest.fixture
def server(monkeypatch):
    """A scripted model server on loopback. A request that breaks its rules fails the test."""
    server = Server(monkeypatch)
    yield server
    server.close()
    assert not server.breaches


@pytest.fixture
def vendors(monkeypatch):
    """A scripted model server that speaks each vendor's own API and enforces its rules."""
    server = Vendors(monkeypatch)
    yield server
    server.close()
    assert not server.breaches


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
    with PostgresServer() as server:
        yield server


@pytest.fixture
def postgres(postgres_server, space, monkeypatch):
    """Makes an empty PostgreSQL database the store, and returns its server."""
    monkeypatch.setenv("GRAPH_NERVE_DB", postgres_server.new_database())
    return postgres_server
