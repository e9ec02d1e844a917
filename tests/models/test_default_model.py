"""Which model a run gets if it names none. The hub is on loopback, and both models are tiny."""

import os
from pathlib import Path

import pytest

import graph_nerve
from graph_nerve.core.settings import QWEN, SMOLLM3
from graph_nerve.machine.home import data_folder
from graph_nerve.models.local.convert import convert
from graph_nerve.models.local.weights import gguf_file
from tests.support.hub import serve_hub
from tests.support.llama import write_llama
from tests.support.qwen import write_qwen

REPOSITORY, FILE = "unsloth/Qwen3.5-4B-GGUF", "Qwen3.5-4B-Q4_K_M.gguf"
SMALL_FILE = "SmolLM3-Q4_K_M.gguf"
SHORT = ["--json", "--max-iterations", 1, "--max-output-tokens", 5]


@pytest.fixture(autouse=True)
def hub(space, mock_ollama, tmp_path, monkeypatch):
    monkeypatch.setenv("GRAPH_NERVE_THREADS", "1")
    set_memory(monkeypatch, 16e9)
    space.tasklet(using=["task"])
    write_llama(tmp_path)
    convert(tmp_path, tmp_path / SMALL_FILE)
    qwen = write_qwen(tmp_path / FILE).read_bytes()
    with serve_hub(tmp_path, monkeypatch) as server:
        server.others = {
            REPOSITORY: {FILE: qwen, "Qwen3.5-4B-Q8_0.gguf": b"big", "mmproj-F16.gguf": b"eyes"},
            "ggml-org/SmolLM3-3B-GGUF": {SMALL_FILE: (tmp_path / SMALL_FILE).read_bytes()},
        }
        yield server


def set_memory(monkeypatch, size):
    real = os.sysconf
    pages = int(size / real("SC_PAGE_SIZE"))
    monkeypatch.setattr(os, "sysconf", lambda key: pages if key == "SC_PHYS_PAGES" else real(key))
    monkeypatch.setattr("graph_nerve.models.local.hardware.CGROUP", Path("no-container"))


def run(space, *words):
    return space.cli("run", "task.yml", *SHORT, *words)


def assert_used(printed, generator, reason=None):
    assert printed.json["usage"]["output_tokens"] > 0, printed.err
    assert printed.json["generator"] == generator
    said = [line for line in printed.err.splitlines() if line.startswith("Using SmolLM3")]
    assert [reason in line for line in said] == ([True] if reason else [])


def test_qwen_is_fetched_where_the_hub_serves_it_and_is_remembered(space, hub):
    assert_used(run(space), QWEN)
    assert hub.fetched == [FILE]
    hub.asked.clear()
    again = run(space)
    assert_used(again, QWEN)
    assert f"on {QWEN}" in again.err
    assert not hub.asked


@pytest.mark.parametrize(
    ("served", "reason"),
    [
        (403, "the hub doesn't serve"),
        ({FILE: 403}, "the hub doesn't serve"),
        ({"renamed.gguf": b"other"}, "the hub doesn't serve"),
        ({FILE: b"GGUF of a later kind"}, "llama.cpp can't load"),
    ],
)
def test_smollm3_stands_in_and_the_reason_is_given_once(space, hub, served, reason):
    hub.others[REPOSITORY] = served
    assert_used(run(space), SMOLLM3, reason)
    hub.asked.clear()
    assert_used(run(space), SMOLLM3)
    assert not hub.asked


def test_a_machine_with_little_memory_does_not_fetch_qwen(space, hub, monkeypatch):
    set_memory(monkeypatch, 4e9)
    assert_used(run(space), SMOLLM3, "needs 7 GB of memory, and this machine has 4.0")
    assert hub.fetched == [SMALL_FILE]


def test_smollm3_on_the_disk_does_not_decide_the_default(space, hub):
    gguf_file(SMOLLM3.removeprefix("local://"))
    assert_used(run(space), QWEN)


def test_a_fault_of_the_hub_is_not_remembered(space, hub):
    served, hub.others[REPOSITORY] = hub.others[REPOSITORY], 500
    failed = run(space, "--run-id", "r")
    assert (failed.code, hub.fetched) == (3, [])
    hub.others[REPOSITORY] = served
    assert_used(space.cli("resume", "r", *SHORT), QWEN)


def test_a_wrong_setting_does_not_count_against_qwen(space, monkeypatch):
    monkeypatch.setenv("GRAPH_NERVE_THREADS", "many")
    assert run(space).code == 3
    monkeypatch.setenv("GRAPH_NERVE_THREADS", "1")
    assert_used(run(space), QWEN)


def test_a_resumed_run_keeps_its_model_when_the_choice_changes(space):
    short = {"pause_after": 1, "max_output_tokens": 5}
    choosing, later = space.play(**short).run, space.play(**short).run
    (data_folder() / "default-model").write_text(SMOLLM3)
    for paused in (choosing, later):
        events = []
        resumed = graph_nerve.resume(paused, on_event=events.append, pause_after=1)
        assert {one.generator for one in events if one.type == "model_asked"} == {QWEN}
        assert resumed.generator == QWEN


def test_nothing_is_asked_of_the_hub_until_a_model_is_needed(space, hub):
    assert [space.cli(command, "task.yml").code for command in ("check", "graph")] == [0, 0]
    graph_nerve.compile("task.yml")
    stage = {"tasklet": "task.yml", "generator": space.script({"task_complete": "done"})}
    space.write("flow.yml", {"tasks": {"only": stage}})
    assert graph_nerve.run("flow.yml").status == "complete"
    assert not hub.asked


def test_a_batch_keeps_its_rows_once_the_choice_is_made(space):
    (space.folder / "rows.csv").write_text("N\n1\n")
    space.tasklet(using=["task"], prompt="Count to $N.")

    def ids(*words):
        printed = run(space, "--each", "rows.csv", *words)
        return [row["run_id"] for row in printed.json]

    [first] = ids()
    assert ids() == [first]  # The name under which earlier releases ran it.


def test_a_first_run_names_the_models_at_hand_before_it_downloads(space, mock_ollama, monkeypatch):
    mock_ollama["body"] = b'{"models": [{"name": "qwen3:8b"}]}'
    monkeypatch.setenv("GEMINI_API_KEY", "a-key-for-gemini")
    before, _, _ = run(space).err.partition(FILE)
    [line] = [line for line in before.splitlines() if "Ollama is running" in line]
    assert "`export NERVE_GENERATOR=ollama://qwen3:8b`" in line
    assert "GEMINI_API_KEY is set" in line and "NERVE_GENERATOR=gemini://" in line
    assert "a-key-for-gemini" not in line
    assert "Ollama is running" not in run(space).err


def test_a_first_run_with_no_other_model_suggests_none(space):
    assert "Ctrl-C" not in run(space).err
