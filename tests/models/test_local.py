"""The embedded engine, on a tiny Llama with random weights, whose replies are meaningless."""

import json
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gguf
import psutil
import pytest

from graph_nerve.machine.home import data_folder
from graph_nerve.models.local import convert, prompt_cache
from graph_nerve.models.local import weights as weights_module
from graph_nerve.models.local.weights import gguf_file
from tests.support import until
from tests.support.hub import serve_hub
from tests.support.llama import write_llama

ONE_STEP = ["--json", "--max-iterations", 1, "--retries", 0, "--context-window", 2048]


@pytest.fixture(autouse=True)
def llama(space, monkeypatch):
    monkeypatch.setenv("GRAPH_NERVE_THREADS", "1")
    space.tasklet(using=["task"])
    folder = space.folder / "llama"
    folder.mkdir()
    write_llama(folder)
    return folder


@pytest.fixture
def weights(space, llama):
    path = space.folder / "tiny.gguf"
    convert.convert(llama, path)
    return path


def run(space, name):
    return space.cli("run", "task.yml", "-G", f"local://{name}", *ONE_STEP)


def assert_served(printed):
    assert printed.code in (0, 1), printed.err
    assert printed.json["usage"]["output_tokens"] > 0


def assert_refused(printed, cure):
    reason = printed.json["reason"]
    assert printed.code == 3, printed.err
    assert cure in reason
    assert "\n" not in reason
    assert printed.err.count(reason) == 1


def cache():
    return sorted(file.suffix for file in data_folder("models").iterdir() if file.suffix != ".lock")


def change(file, **keys):
    file.write_text(json.dumps(json.loads(file.read_text()) | keys))


def test_a_folder_is_converted_once_and_served(space, llama):
    first = run(space, "llama")
    (llama / "notes.txt").write_text("No part of the model.")
    second = run(space, "llama")
    assert_served(first)
    assert_served(second)
    assert "Converting the model, once: 12 of 12 tensors" in first.err
    assert "\r" not in first.err
    assert "Converting" not in second.err
    assert cache() == [".gguf"]


def engines():
    alive = [c for c in psutil.Process().children() if c.status() != psutil.STATUS_ZOMBIE]
    return [child for child in alive if "server.py" in " ".join(child.cmdline())]


def test_the_engine_stays_up_between_runs_and_is_replaced_if_it_dies(space, weights):
    assert_served(run(space, weights))
    first = max(engines(), key=psutil.Process.create_time)
    assert_served(run(space, weights))
    assert max(engines(), key=psutil.Process.create_time) == first
    first.kill()
    until(lambda: first not in engines())
    assert_served(run(space, weights))


def test_the_prompt_cache_serves_the_next_process_and_is_bounded(space, weights, monkeypatch):
    def saved():
        return {file.name: file.stat() for file in data_folder("prompts").iterdir()}

    assert_served(run(space, weights))
    [(name, before)] = saved().items()
    space.tasklet(using=["task"], prompt="Another task.")
    space.spawn("run", "task.yml", "-G", f"local://{weights}", *ONE_STEP).communicate(timeout=60)
    [after] = saved().values()
    assert (after.st_ino, after.st_mtime > before.st_mtime) == (before.st_ino, True)

    monkeypatch.setattr(prompt_cache, "MAX_BYTES", before.st_size * 1.5)
    space.tasklet(using=["task"], system_prompt="You work.")
    assert_served(run(space, weights))
    assert len(saved()) == 1
    assert name not in saved()


def test_smollm3_is_converted_to_four_bits_and_makes_native_calls(space, llama):
    change(llama / "config.json", model_type="smollm3", no_rope_layer_interval=4)
    reader = gguf.GGUFReader(gguf_file("llama"))
    assert reader.fields["general.architecture"].contents() == "smollm3"
    assert gguf.GGMLQuantizationType.Q4_0 in {tensor.tensor_type for tensor in reader.tensors}
    played = space.play(generator="local://llama", max_iterations=1, max_output_tokens=5)
    assert [event.call_format for event in played.of("model_asked")] == ["native"]
    assert played.run.usage.output_tokens == 5


def test_a_changed_folder_is_converted_again(llama):
    before = gguf_file("llama")
    change(llama / "config.json", rope_theta=500)
    after = gguf.GGUFReader(gguf_file("llama"))
    assert after.fields["llama.rope.freq_base"].contents() == 500
    assert gguf_file("llama") != before


def test_a_gguf_file_is_served_where_it_is(space, weights):
    assert_served(run(space, "tiny.gguf"))
    assert gguf_file(str(space.folder)) == weights
    assert cache() == []


def test_ctrl_c_during_a_conversion_leaves_no_partial_file(space, monkeypatch):
    def interrupt(*arguments, **options):
        raise KeyboardInterrupt

    monkeypatch.setattr(gguf.GGUFWriter, "write_tensors_to_file", interrupt)
    assert run(space, "llama").code == 130
    assert cache() == []


def test_a_killed_conversion_is_done_again(space):
    script = (
        "import os, gguf\n"
        "from graph_nerve.models.local.weights import gguf_file\n"
        "gguf.GGUFWriter.write_tensors_to_file = lambda self: os.kill(os.getpid(), 9)\n"
        "gguf_file('llama')"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == -signal.SIGKILL
    assert cache() == [".partial"]
    assert_served(run(space, "llama"))
    assert cache() == [".gguf"]


def test_a_second_run_waits_for_the_first_ones_conversion(space, monkeypatch):
    holding, release, real = threading.Event(), threading.Event(), convert.convert

    def held(folder, target):
        holding.set()
        release.wait(60)
        real(folder, target)

    monkeypatch.setattr(convert, "convert", held)
    log = space.folder / "log"
    with ThreadPoolExecutor() as pool, log.open("w") as stderr:
        first = pool.submit(gguf_file, "llama")
        assert holding.wait(30)
        second = space.spawn("run", "task.yml", "-G", "local://llama", *ONE_STEP, stderr=stderr)
        try:
            until(lambda: "Waiting for another process" in log.read_text(), 60)
        finally:
            release.set()
            out, _ = second.communicate(timeout=60)
    assert first.result().exists()
    assert json.loads(out)["usage"]["output_tokens"] > 0
    assert "Converting" not in log.read_text()


@pytest.mark.parametrize(
    ("name", "cure"), [("absent.gguf", "no such file"), ("absent", "name a GGUF file")]
)
def test_a_missing_model_file_gives_a_one_line_error(space, name, cure):
    assert_refused(run(space, name), cure)


@pytest.mark.parametrize("kept", [0, 0.9])
def test_a_damaged_gguf_file_gives_a_one_line_error(space, weights, kept):
    weights.write_bytes(weights.read_bytes()[: int(weights.stat().st_size * kept)])
    assert_refused(run(space, weights), "check that it is a whole GGUF file")


@pytest.mark.parametrize(
    ("file", "content", "cure"),
    [
        ("config.json", {"model_type": "gpt2"}, "only Llama-architecture"),
        ("config.json", {"rope_scaling": {"type": "yarn"}}, "'yarn' RoPE scaling"),
        ("config.json", {"vocab_size": 3}, "check that its files are whole"),
        ("config.json", "[1]", "config.json: check that it is there and whole"),
        ("tokenizer.json", {"pre_tokenizer": None}, "this model's tokenizer"),
        ("tokenizer.json", {"model": {"type": "Unigram"}}, "this model's tokenizer"),
        ("model.safetensors", "cut short", "check that its files are whole"),
    ],
)
def test_a_folder_that_cannot_be_converted_gives_a_one_line_error(
    space, llama, file, content, cure
):
    if isinstance(content, dict):
        change(llama / file, **content)
    else:
        (llama / file).write_text(content)
    assert_refused(run(space, llama), cure)
    assert cache() == []


def test_a_wrong_thread_count_gives_a_one_line_error(space, weights, monkeypatch):
    monkeypatch.setenv("GRAPH_NERVE_THREADS", "many")
    assert_refused(run(space, weights), "GRAPH_NERVE_THREADS")


@pytest.fixture
def hub(llama, tmp_path, monkeypatch):
    with serve_hub(tmp_path, monkeypatch) as server:
        server.files = {file.name: file.read_bytes() for file in llama.iterdir()}
        yield server


def test_a_safetensors_repository_is_fetched_with_progress_and_then_works_offline(space, hub):
    hub.files |= {"pytorch_model.bin": b"the same again", "model_old/x.safetensors": b"older"}
    first = run(space, "me/tiny")
    assert_served(first)
    size = f"{len(hub.files['model.safetensors']) / 1000:.1f}k"
    assert f"model.safetensors: {size} of {size} B" in first.err
    assert "config.json" not in first.err
    assert len(hub.fetched) == 4
    hub.files = {}
    assert_served(run(space, "me/tiny"))


def test_only_one_quantisation_is_fetched_from_a_gguf_repository(space, hub, weights, tmp_path):
    others = ["t-BF16.gguf", "t-F16.gguf", "mmproj-Q4_K_M.gguf"]
    hub.files = {name: name.encode() for name in others} | {"t-Q4_K_M.gguf": weights.read_bytes()}
    assert_served(run(space, "me/tiny"))
    assert hub.fetched == ["t-Q4_K_M.gguf"]
    assert gguf_file("me/tiny:f16").read_text() == "t-F16.gguf"
    assert_refused(run(space, "me/tiny:q2_k"), "choose from t-BF16.gguf, t-F16.gguf, t-Q4_K_M.gguf")
    shutil.rmtree(tmp_path / "hf")
    assert gguf_file("me/tiny").read_bytes() == weights.read_bytes()


def test_the_model_is_fetched_and_not_a_file_that_goes_with_it(hub):
    words = "mmproj", "imatrix", "mtp", "eagle3", "dflash", "dspark"
    hub.files = {f"{word}-gpt-oss-20b-Q8_0.gguf": b"companion" for word in words}
    hub.files["gpt-oss-20b-MXFP4.gguf"] = b"model"
    assert gguf_file("me/tiny").read_text() == "model"
    assert hub.fetched == ["gpt-oss-20b-MXFP4.gguf"]


def test_a_split_gguf_model_is_served(space, hub, weights):
    whole = gguf.GGUFReader(weights)
    writer = gguf.GGUFWriter(Path("split.gguf"), "llama", split_max_tensors=6)
    for key, field in whole.fields.items():
        if not key.startswith(("GGUF.", "general.architecture")):
            writer.add_key_value(key, field.contents(), *field.types)
    for tensor in whole.tensors:
        writer.add_tensor(tensor.name, tensor.data, raw_dtype=tensor.tensor_type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    hub.files = {f"q8_0/{part.name}": part.read_bytes() for part in space.folder.glob("split-*")}
    assert_served(run(space, "me/tiny"))
    assert len(hub.fetched) == 2


@pytest.mark.parametrize("is_refused", [False, True])
def test_a_ready_made_gguf_is_preferred_and_conversion_is_the_fallback(
    hub, weights, monkeypatch, is_refused
):
    if is_refused:
        asked, ready = "me/tiny", "me/refused"
    else:
        asked, ready = "me/original", "me/tiny"
        hub.files = {"t-Q4_K_M.gguf": weights.read_bytes()}
    monkeypatch.setitem(weights_module._READY_MADE, asked, ready)
    assert gguf_file(asked).read_bytes().startswith(b"GGUF")
    assert ("model.safetensors" in hub.fetched) == is_refused


def test_a_wrong_repository_gives_a_one_line_error_and_no_weights_are_fetched(space, hub):
    hub.files["config.json"] = b'{"model_type": "gpt2"}'
    assert_refused(run(space, "me/tiny"), "only Llama-architecture")
    assert_refused(run(space, "me/tiny:q8_0"), "leave out ':q8_0'")
    assert_refused(run(space, "me/absent"), "check the name and the network")
    assert hub.fetched == ["config.json"]
    assert cache() == []
