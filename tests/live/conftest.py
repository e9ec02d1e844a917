import os
import subprocess
from pathlib import Path

import pytest

from graph_nerve.machine.home import data_folder
from tests.live.servers import is_listening, unavailable
from tests.support import until

THREADS = os.environ.get("GRAPH_NERVE_THREADS")


@pytest.fixture(scope="session")
def users_models():
    """The user's real models folder, looked up before `space` moves the data folder."""
    return data_folder("models")


@pytest.fixture
def model_cache(users_models, space, mock_ollama, monkeypatch):
    """The user's converted models and thread count, with a store of the test's own."""
    (data_folder() / "models").symlink_to(users_models)
    if THREADS:
        monkeypatch.setenv("GRAPH_NERVE_THREADS", THREADS)


@pytest.fixture
def serve(tmp_path):
    """Starts a server, waits until it listens on `port`, and stops it after the test."""
    servers = []

    def start(words, port, **env):
        log = tmp_path / f"{Path(words[0]).name}.log"
        with log.open("w") as file:
            server = subprocess.Popen(
                words, stdin=subprocess.DEVNULL, stdout=file, stderr=file, env=os.environ | env
            )
        servers.append(server)
        until(lambda: server.poll() is not None or is_listening(port))
        if server.poll() is not None:
            unavailable(f"{words[0]} did not start: {log.read_text()}")

    yield start
    for server in servers:
        server.terminate()
        server.wait(30)
