"""What the embedded engine makes of a request, on a tiny Qwen3.5 with its real template."""

import json
import os
from concurrent.futures import ThreadPoolExecutor

import gguf
import httpx
import psutil
import pytest
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage

from graph_nerve.core.settings import Settings
from graph_nerve.machine.home import data_folder
from graph_nerve.models.connect import connect
from graph_nerve.models.local import hardware
from graph_nerve.models.local.convert import convert
from graph_nerve.models.local.engine import engine_for
from graph_nerve.models.model import ChatRequest
from tests.support.llama import CHATML, write_llama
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
    assert sampling(qwen, *names) == [0.7, 0.8, 20, 0, 0]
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
    space.tasklet(using=["task"], system_prompt="You work. " * 100)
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


def test_qwens_memory_does_not_grow_with_every_step(space):
    """The real model's checkpoints are 49 MiB each: github.com/ggml-org/llama.cpp/issues/21831."""
    state_size = 4 * 1024**2
    weights = write_qwen(space.folder / "wide.gguf", width=1024)
    before = set(psutil.Process().children())
    model = connect(f"local://{weights}", Settings(temperature=0, max_output_tokens=1))
    [engine] = set(psutil.Process().children()) - before
    history, sizes = [HumanMessage("Go.")], []
    for number in range(16):
        reply = model.send(ChatRequest(history, number))
        history += [AIMessage(reply.text), HumanMessage("Again.")]
        sizes.append(engine.memory_info().rss)
    assert sizes[-1] - sizes[5] < 3 * state_size


def reads_again(reply):
    usage = reply.usage_metadata
    return usage["input_tokens"] - usage["input_token_details"]["cache_read"]


def test_a_new_message_does_not_make_qwen_read_its_history_again(qwen):
    """Its template drops earlier thoughts: github.com/ggml-org/llama.cpp/issues/22746."""
    model = connect(f"local://{qwen}", Settings(temperature=0, max_output_tokens=1))
    call = {"name": "switch", "args": {"on": True}, "id": "1"}
    history = [SystemMessage("You switch."), HumanMessage("Go.")]
    model.send(ChatRequest(history, 0, [SWITCH]))
    history += [AIMessage("", tool_calls=[call]), ToolMessage("x" * 2000, tool_call_id="1")]
    model.send(ChatRequest(history, 1, [SWITCH]))
    history += [AIMessage("It is on."), HumanMessage("Sure?")]
    assert reads_again(model.send(ChatRequest(history, 2, [SWITCH]))) < 100


def test_a_later_task_reuses_the_system_prompt_after_a_long_one(qwen):
    """Checkpoints are dropped oldest first: github.com/ggml-org/llama.cpp/pull/24035."""
    model = connect(f"local://{qwen}", Settings(temperature=0, max_output_tokens=1))
    system = SystemMessage("You switch. " * 50)
    history = [system, HumanMessage("Go.")]
    for number in range(12):
        model.send(ChatRequest(history, number, [SWITCH]))
        history += [AIMessage("On. " * 30), HumanMessage("Again.")]
    assert reads_again(model.send(ChatRequest([system, HumanMessage("Stop.")], 0, [SWITCH]))) < 60


def test_a_resumed_run_uses_the_saved_prompt(space, qwen):
    """github.com/ggml-org/llama.cpp/issues/27813"""
    space.tasklet(using=["task"], system_prompt="You work. " * 100)
    short = "--json", "--max-output-tokens", 5
    first = space.cli(
        "run", "task.yml", "-G", f"local://{qwen}", "--max-iterations", 1, *short
    ).json
    out, _ = space.spawn("resume", first["run_id"], "--max-iterations", 2, *short).communicate(90)
    cached = json.loads(out)["usage"]["cached_tokens"] - first["usage"]["cached_tokens"]
    assert cached > 0.9 * first["usage"]["input_tokens"]


@pytest.mark.parametrize(("effort", "thinks"), [(None, False), ("none", False), ("low", True)])
def test_qwen_thinks_when_it_is_asked_to_and_still_answers(qwen, effort, thinks):
    """github.com/ggml-org/llama.cpp/issues/15247"""
    settings = Settings(temperature=0, max_output_tokens=200, reasoning_effort=effort)
    model = connect(f"local://{qwen}", settings)
    reply = model.send(ChatRequest([HumanMessage("Go.")], 0))
    assert bool(reply.additional_kwargs.get("reasoning_content")) == thinks
    assert reply.text  # This model never ends a thought by itself.
    options = {"parallel_tool_calls": False}
    forced = ChatRequest([HumanMessage("Go.")], 0, [SWITCH], must_call=True, options=options)
    assert [call["name"] for call in model.send(forced).tool_calls] == ["switch"]


def test_required_arguments_are_listed_first(space, qwen):
    """The grammar takes them in that order only: github.com/ggml-org/llama.cpp/issues/24351."""

    def search(*, folder: str = ".", pattern: str) -> str:
        """Searches."""
        return pattern

    short = {"max_iterations": 1, "max_output_tokens": 1}
    played = space.play(generator=f"local://{qwen}", tools=[search], **short)
    [asked] = played.of("model_asked")
    [listed] = [tool["function"] for tool in asked.tools if tool["function"]["name"] == "search"]
    assert list(listed["parameters"]["properties"]) == ["pattern", "folder"]


def test_a_conversation_that_leaves_its_slot_is_not_read_again(qwen):
    model = connect(f"local://{qwen}", Settings(temperature=0, max_output_tokens=1))
    parent = [SystemMessage("You lead."), HumanMessage("Go. " * 300)]
    for _ in range(2):  # The second time, the sub-agent's prompt is a saved one.
        model.send(ChatRequest(parent, 0))
        model.send(ChatRequest([SystemMessage("You help."), HumanMessage("Look.")], 0))
        parent += [AIMessage("On."), HumanMessage("More. " * 100)]
        assert reads_again(model.send(ChatRequest(parent, 0))) < 700
        parent += [AIMessage("On."), HumanMessage("More.")]


def test_rows_at_once_each_have_the_whole_window_and_the_saved_prompt(qwen):
    """The slots divide the context: github.com/ggml-org/llama.cpp/issues/11681."""
    model = connect(f"local://{qwen}", Settings(context_window=2048, max_output_tokens=1), 3)

    def ask(number):
        messages = [SystemMessage("You sort. " * 90), HumanMessage(f"{number}" * 900)]
        return model.send(ChatRequest(messages, 0))

    with ThreadPoolExecutor(6) as pool:
        replies = list(pool.map(ask, range(6)))
    assert model.context_window == 2048
    assert all(900 <= reads_again(reply) < 1000 for reply in replies)


@pytest.mark.parametrize(
    ("files", "threads"),
    [
        ({"cpu.max": "max 100000"}, 8),
        ({"cpu.max": "350000 100000"}, 3),
        ({"cpu.max": "50000 100000"}, 1),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 8),
        ({"cpu/cpu.cfs_quota_us": "200000", "cpu/cpu.cfs_period_us": "100000"}, 2),
    ],
)
def test_threads_keep_to_a_containers_quota(space, monkeypatch, files, threads):
    """github.com/ollama/ollama/issues/17916"""
    monkeypatch.delenv("GRAPH_NERVE_THREADS")
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: range(16), raising=False)
    monkeypatch.setattr(os, "cpu_count", lambda: 16)
    monkeypatch.setattr(hardware, "CGROUP", space.folder)
    for name, text in files.items():
        space.write(name, f"{text}\n")
    assert hardware.count_threads() == threads


@pytest.mark.parametrize(
    ("keys", "rows", "at_once"),
    [
        ({"using": []}, 9, 4),
        ({"using": []}, 2, 1),
        ({"using": ["shell"]}, 9, 1),
        ({"using": [], "limits": {"time": 60}}, 9, 1),
    ],
)
def test_a_batch_runs_several_rows_at_once_where_that_is_safe(space, qwen, keys, rows, at_once):
    talks = {"logit_bias": {"Z": 1000, "1": 500}, "frequency_penalty": 200}
    generator = {"generator": f"local://{qwen}", "model_options": talks}
    space.tasklet(prompt="Sort $N.", ends_on="text", **generator, **keys)
    space.write("rows.csv", "\n".join(["N", *map(str, range(rows + 1))]))
    printed = space.cli("run", "task.yml", "--each", "rows.csv", "--limit", rows, "--json")
    assert [row["status"] for row in printed.json[:rows]] == ["complete"] * rows
    assert f"at --concurrency {at_once}\n" in printed.err


def test_a_template_is_given_no_tools_where_there_are_none(tmp_path):
    """Llama 3's template explains calls even for an empty list."""
    write_llama(tmp_path)
    template = "{% if tools is defined and tools is not none %}{{ 'Call. ' * 50 }}{% endif %}"
    config = {"chat_template": template + CHATML}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    model = connect(f"local://{tmp_path}", Settings(max_output_tokens=1))
    assert model.send(ChatRequest([HumanMessage("Hi.")], 0)).usage_metadata["input_tokens"] < 100
