"""`doctor`. Its look for Ollama only ever reaches a mock."""

import json
import os
from unittest import mock

import pytest

from tests.support.server import error


@pytest.fixture(autouse=True)
def own_config(space, mock_ollama, monkeypatch):
    monkeypatch.setenv("GRAPH_NERVE_CONFIG", str(space.write("own/config.yml", "")))
    with mock.patch.dict(os.environ):
        yield


def test_each_setting_has_its_source_and_the_model_is_tried(space, server, monkeypatch):
    model = server.generator()
    monkeypatch.delenv("GRAPH_NERVE_API_KEY")
    keys = space.write("own/keys", f"GRAPH_NERVE_API_KEY={server.key}")
    config = {"generator": "a", "aliases": {"a": model}, "env_file": "keys"}
    config |= {"prices": {"a": {"input": 1, "output": 2.5}}, "hooks": {"on_pause": "true"}}
    space.write("own/config.yml", config)
    server.script("OK")
    printed = space.cli("doctor")
    for said in (
        f"{model} (the config file, as the alias a)",
        f"GRAPH_NERVE_API_KEY is set ({keys})",
        "input $1, output $2.5",
        "on_pause: true",
        "holds 0 runs",
        f"ok    model       {model} answers",
    ):
        assert said in printed.out
    assert (printed.code, len(server.requests), server.key in printed.out) == (0, 1, False)


def test_a_refused_key_fails_and_is_not_shown(space, server):
    model = server.generator()
    server.script(error(401, f"Incorrect API key: {server.key}"))
    printed = space.cli("doctor", "-G", model)
    assert (printed.code, server.key in printed.out + printed.err) == (3, False)
    assert "FAIL  model" in printed.out and "GRAPH_NERVE_API_KEY" in printed.out.split("FAIL")[1]


def test_a_key_or_an_ollama_is_suggested_and_nothing_switches(space, mock_ollama, monkeypatch):
    """HolmesGPT/holmesgpt 1722: with only a key set, nothing said how to choose its model."""
    monkeypatch.setenv("GEMINI_API_KEY", "a-key-for-gemini")
    names = "nomic-embed-text", "qwen3:8b"
    mock_ollama["body"] = json.dumps({"models": [{"name": name} for name in names]}).encode()
    printed = space.cli("doctor")
    lines = [line.strip() for line in printed.out.splitlines()]
    suggested = [line for line in lines if line.startswith("generator:")]
    assert suggested == [
        "generator: ollama://qwen3:8b",
        "generator: gemini://gemini-3-flash-preview",
    ]
    assert "local://default (built in)" in printed.out
    assert (printed.code, space.read("own/config.yml")) == (0, "")


@pytest.mark.parametrize("body", [b"<html>", b"[]", b'{"models": null}', b'{"models": []}'])
def test_another_server_is_not_taken_for_ollama(space, mock_ollama, body):
    mock_ollama["body"] = body
    printed = space.cli("doctor", "-G", space.script("Hi."))
    assert (printed.code, "Ollama" in printed.out) == (0, False)


def test_a_broken_config_store_or_sandbox_gets_its_cure(space, monkeypatch):
    monkeypatch.setenv("PATH", "")
    printed = space.cli("doctor", "-G", space.script("Hi."))
    assert (printed.code, "note  sandbox     a sandbox needs" in printed.out) == (0, True)
    monkeypatch.setenv("GRAPH_NERVE_HOME", str(space.write("file", "") / "home"))
    printed = space.cli("doctor", "-G", space.script("Hi."))
    assert (printed.code, "set GRAPH_NERVE_HOME to a folder" in printed.out) == (3, True)
    space.write("own/config.yml", "generater: x")
    printed = space.cli("doctor")
    assert (printed.code, "config.yml:1: unknown key" in printed.out) == (3, True)


@pytest.mark.parametrize(
    ("command", "code", "said"),
    [
        ("./done.sh", 3, "run chmod +x"),
        ("done.sh", 3, "write ./done.sh"),
        ("./gone.sh", 3, "./gone.sh is not found"),
        ("sh done.sh $UNSET_ADDRESS", 0, "$UNSET_ADDRESS is not set"),
        ("$GRAPH_NERVE_PYTHON done.sh $PWD", 0, "on_finish"),
    ],
)
def test_a_hook_that_cannot_start_gets_its_cure(space, command, code, said):
    space.write("own/done.sh", "#!/bin/sh\n")
    space.write("own/config.yml", {"hooks": {"on_finish": command}})
    printed = space.cli("doctor", "-G", space.script("Hi."))
    assert (printed.code, said in printed.out) == (code, True)


@pytest.mark.parametrize(("flags", "is_named"), [("avx2 amx_int8", True), ("sse2", False)])
def test_a_faster_build_of_the_engine_is_named(space, monkeypatch, flags, is_named):
    monkeypatch.setattr("xllamacpp.get_device_info", lambda: [{"name": "CPU"}])
    cpu = space.write("cpuinfo", f"flags : {flags}")
    monkeypatch.setattr("graph_nerve.models.local.hardware.CPU_INFO", cpu)
    assert ("build xllamacpp from source" in space.cli("doctor").out) == is_named
    assert "xllamacpp" not in space.cli("doctor", "-G", space.script("Hi.")).out
