"""A real Ollama, serving a real model, with and without support for native calls."""

import subprocess

import httpx
import pytest
from langchain_core.messages import HumanMessage

from graph_nerve.core.settings import SMOLLM3, Settings
from graph_nerve.models.connect import connect
from graph_nerve.models.faults import ProviderFault
from graph_nerve.models.local.weights import gguf_file
from graph_nerve.models.model import ChatRequest
from tests.live.conftest import THREADS
from tests.live.servers import free_port, program
from tests.support import action

pytestmark = pytest.mark.live

CHATML = """{{ range .Messages }}<|im_start|>{{ .Role }}
{{ .Content }}<|im_end|>
{{ end }}<|im_start|>assistant
<think>

</think>
"""
WITH_TOOLS = """<|im_start|>system
Reasoning Mode: /no_think
You may call these functions:
<tools>{{ range .Tools }}
{{ .Function }}{{ end }}
</tools>
For each call, return JSON within <tool_call></tool_call> tags:
<tool_call>
{"name": <function-name>, "arguments": <args-json-object>}
</tool_call><|im_end|>
{{ range .Messages }}{{ if ne .Role "system" }}<|im_start|>{{ .Role }}
{{ .Content }}{{ if .ToolCalls }}<tool_call>
{{ range .ToolCalls }}{"name": "{{ .Function.Name }}", "arguments": {{ .Function.Arguments }}}
{{ end }}</tool_call>{{ end }}<|im_end|>
{{ end }}{{ end }}<|im_start|>assistant
<think>

</think>
"""
BOUNDS = {"temperature": 0, "max_iterations": 5, "max_output_tokens": 200}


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


def create(space, template):
    weights = gguf_file(SMOLLM3.removeprefix("local://"))
    threads = f"PARAMETER num_thread {THREADS}" if THREADS else ""
    space.write("Modelfile", f'FROM {weights}\nTEMPLATE """{template}"""\n{threads}\n')
    subprocess.run(
        [program("ollama"), "create", "smol"], check=True, timeout=300, capture_output=True
    )


def test_a_nested_output_schema_reaches_the_model(space, model_cache, ollama):
    create(space, WITH_TOOLS)
    town = {"type": "object", "properties": {"nom": {"type": "string"}}, "required": ["nom"]}
    output = {"type": "object", "properties": {"ville": town}, "required": ["ville"]}
    prompt = "Call task_complete with the capital of Norway."
    space.tasklet(prompt=prompt, using=["task"], output=output)
    # Ollama doesn't hold a native call to its schema, and this model leaves out `result`. But it
    # can only have the nested names from the schema.
    [reply] = space.play(generator="ollama://smol", pause_after=1, **BOUNDS).of("model_replied")
    assert "{'ville': {'nom': 'Oslo'}}" in str(reply.calls)
    played = space.play(generator="ollama://smol", call_format="json", assist=True, **BOUNDS)
    assert played.run.result == {"ville": {"nom": "Oslo"}}

    # A window that is too small gets an error, where Ollama would otherwise drop the task.
    client = connect("ollama://smol", Settings(context_window=512))
    with pytest.raises(ProviderFault, match="too long"):
        client.send(ChatRequest([HumanMessage("word " * 3000)], 0))


def test_a_model_without_native_calls_runs_a_tasklet(space, model_cache, ollama):
    create(space, CHATML)
    shown = httpx.post(f"{ollama}/api/show", json={"model": "smol"}, trust_env=False).json()
    assert "tools" not in shown["capabilities"]

    read = action("read_door_code", "echo The door code is 4817.", description="Gives the code.")
    space.tasklet(read, prompt="What is the door code?", using=["task"])
    played = space.play(generator="ollama://smol", assist=True, **BOUNDS)
    assert played.run.status == "complete"
    assert "4817" in played.run.result
    assert {event.call_format for event in played.of("model_asked")} == {"json"}
    assert played.run.usage.input_tokens > 0


def test_the_error_for_an_unknown_model_suggests_ollama_pull(space, ollama):
    printed = space.cli("run", "demo", "-G", "ollama://absent")
    assert printed.code == 3
    assert "ollama pull absent" in printed.err
