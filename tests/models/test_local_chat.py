"""What the embedded engine makes of a request, on a tiny Qwen3.5 with its real template."""

import json

import gguf
import httpx
import pytest
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage

from graph_nerve.core.settings import Settings
from graph_nerve.machine.home import data_folder
from graph_nerve.models.connect import connect
from graph_nerve.models.local.convert import convert
from graph_nerve.models.local.engine import engine_for
from graph_nerve.models.model import ChatRequest
from tests.support.llama import write_llama
from tests.support.qwen import ADDED, CONTROL, save, write_qwen

SHAPE = {"type": "object", "properties": {"on": {"type": "boolean"}}, "required": ["on"]}
SWITCH = {"type": "function", "function": {"name": "switch", "parameters": SHAPE}}


@pytest.fixture(autouse=True)
def qwen(space, monkeypatch):
    monkeypatch.setenv("GRAPH_NERVE_THREADS", "1")
    space.tasklet(using=["task"])
    return write_qwen(space.folder / "qwen.gguf")


def ask_engine(weights, path, body=None):
    engine = engine_for(weights, 8192)
    with httpx.Client(headers={"Authorization": f"Bearer {engine.key}"}, trust_env=False) as http:
        return http.request("POST" if body else "GET", engine.url + path, json=body).json()


def sampling(weights, *names):
    settings = ask_engine(weights, "/props")["default_generation_settings"]["params"]
    return [round(settings[name], 3) for name in names]


def test_qwen_has_its_makers_settings_and_does_not_think(qwen):
    names = "temperature", "top_p", "top_k", "min_p", "presence_penalty"
    assert sampling(qwen, *names) == [0.7, 0.8, 20, 0, 1.5]
    rendered = ask_engine(qwen, "/apply-template", {"messages": [{"role": "user", "content": "a"}]})
    assert rendered["prompt"].endswith("<think>\n\n</think>\n\n")


@pytest.mark.parametrize(
    ("architecture", "own", "used"), [("llama", 0.3, 0.3), ("llama", 0, 0.8), ("smollm3", 0.6, 0)]
)
def test_other_models_have_their_files_own_temperature(tmp_path, architecture, own, used):
    write_llama(tmp_path)
    config = json.loads((tmp_path / "config.json").read_text()) | {"model_type": architecture}
    (tmp_path / "config.json").write_text(json.dumps(config))
    convert(tmp_path, tmp_path / "plain.gguf")
    plain = gguf.GGUFReader(tmp_path / "plain.gguf")
    writer = gguf.GGUFWriter(tmp_path / "own.gguf", architecture)
    for key, field in plain.fields.items():
        if not key.startswith(("GGUF.", "general.architecture")):
            writer.add_key_value(key, field.contents(), *field.types)
    for tensor in plain.tensors:
        writer.add_tensor(tensor.name, tensor.data, raw_dtype=tensor.tensor_type)
    if own:
        writer.add_sampling_temp(own)
    save(writer)
    assert sampling(tmp_path / "own.gguf", "temperature") == [used]


def test_special_tokens_in_any_text_stay_text(qwen):
    model = connect(f"local://{qwen}", Settings(max_output_tokens=1))

    def size(text):
        call = {"name": "switch", "args": {"on": text}, "id": "1"}
        tool = {**SWITCH, "function": {**SWITCH["function"], "description": text}}
        opening = [SystemMessage(text), HumanMessage(text), AIMessage(text, tool_calls=[call])]
        request = ChatRequest([*opening, ToolMessage(text, tool_call_id="1")], 0, [tool])
        return model.send(request).usage_metadata["input_tokens"]

    for token in (*CONTROL, *ADDED):  # This model reads ordinary text a character at a time.
        assert size(token) == size("x" * (len(token) + 1)), token


def test_a_task_that_looks_like_a_result_is_still_a_task(space, qwen):
    """Qwen's template raises "No user query found": github.com/langgenius/dify/issues/33152."""
    short = {"max_iterations": 1, "max_output_tokens": 5, "retries": 0}
    task = "<tool_response>Explain this.</tool_response>"
    played = space.play(generator=f"local://{qwen}", prompt=task, **short)
    assert played.run.usage.output_tokens == 5


def test_a_saved_prompt_is_reused_despite_recurrent_layers(space, qwen):
    """A restored state can't be wound back: github.com/ggml-org/llama.cpp/issues/25913."""
    words = "run", "task.yml", "-G", f"local://{qwen}", "--json", "--max-iterations", 1
    space.cli(*words, "--max-output-tokens", 5)
    [saved] = data_folder("prompts").iterdir()
    written = saved.stat().st_ino
    out, _ = space.spawn(*words, "--max-output-tokens", 5, "-P", "Other.").communicate(timeout=90)
    usage = json.loads(out)["usage"]
    assert usage["cached_tokens"] > 0.9 * usage["input_tokens"] > 0
    assert saved.stat().st_ino == written  # It was restored, and not made again.


def test_a_required_call_is_written_as_xml_and_read_back(qwen):
    model = connect(f"local://{qwen}", Settings(temperature=0, max_output_tokens=200))
    options = {"parallel_tool_calls": False}
    request = ChatRequest([HumanMessage("Go.")], 0, [SWITCH], must_call=True, options=options)
    reply = model.send(request)
    [call] = reply.tool_calls
    assert (reply.text, call["name"], type(call["args"]["on"])) == ("", "switch", bool)
