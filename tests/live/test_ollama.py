"""A real Ollama, serving a real model that has no tool support."""

import subprocess

import httpx
import pytest

from graph_nerve.models.local.weights import gguf_file
from graph_nerve.models.providers import DEFAULT_GENERATOR
from tests.live.conftest import THREADS
from tests.live.servers import free_port, program
from tests.support import action

pytestmark = pytest.mark.live

CHATML = """{{ range .Messages }}<|im_start|>{{ .Role }}
{{ .Content }}<|im_end|>
{{ end }}<|im_start|>assistant
"""


@pytest.fixture
def ollama(serve, tmp_path, monkeypatch):
    """The address of a server with no models."""
    port = free_port()
    monkeypatch.setenv("OLLAMA_HOST", f"127.0.0.1:{port}")
    own = {"HOME": str(tmp_path), "OLLAMA_MODELS": str(tmp_path / "models")}
    serve([program("ollama"), "serve"], port, OLLAMA_NO_CLOUD="1", **own)
    yield f"http://127.0.0.1:{port}"
    for blob in tmp_path.glob("models/blobs/*"):
        blob.unlink()  # Gigabytes, and pytest keeps the folders of past runs.


def test_a_model_without_tools_runs_a_tasklet(space, model_cache, ollama):
    weights = gguf_file(DEFAULT_GENERATOR.removeprefix("local://"))
    threads = f"PARAMETER num_thread {THREADS}" if THREADS else ""
    space.write("Modelfile", f'FROM {weights}\nTEMPLATE """{CHATML}"""\n{threads}\n')
    subprocess.run([program("ollama"), "create", "smol"], check=True, timeout=300)
    shown = httpx.post(f"{ollama}/api/show", json={"model": "smol"}, trust_env=False).json()
    assert "tools" not in shown["capabilities"]

    read = action("read_door_code", "echo The door code is 4817.", description="Gives the code.")
    space.tasklet(read, prompt="What is the door code?", using=["task"])
    played = space.play(generator="ollama://smol", temperature=0, max_iterations=5)
    assert played.run.status == "complete"
    assert "4817" in played.run.result
    assert {event.call_format for event in played.of("model_asked")} == {"json"}
    assert played.run.usage.input_tokens > 0


def test_an_unknown_model_gets_its_cure(space, ollama):
    printed = space.cli("run", "demo", "-G", "ollama://absent")
    assert printed.code == 3
    assert "ollama pull absent" in printed.err
