"""Each vendor's own rules, through the real client against a strict mock."""

import json
import re
from datetime import date, timedelta
from pathlib import Path

import openai.types
import pytest
from hypothesis import given
from hypothesis import strategies as st

import graph_nerve
from graph_nerve.core.settings import Settings
from graph_nerve.models.clients.deltas import join
from graph_nerve.models.connect import connect
from tests.support import END, MODELS, action, echo
from tests.support.server import Raw, error
from tests.support.vendors import CACHED, READ, THOUGHT, WRITTEN

WATCHED = pytest.mark.parametrize("streamed", [False, True], ids=["whole", "streamed"])


@pytest.fixture
def play(space, vendors):
    def play(vendor, *replies, streamed=False, **options):
        vendors.script(*replies)
        options |= {"on_delta": play.deltas.append} if streamed else {}
        return space.play(generator=vendors.generator(vendor, MODELS[vendor]), **options)

    space.tasklet(action("echo", payload="text"), using=["task"])
    play.deltas = []
    return play


@WATCHED
@pytest.mark.parametrize("vendor", MODELS)
def test_each_vendor_can_start_a_run_resume_it_and_hand_it_to_another(
    play, vendors, vendor, streamed
):
    run = play(vendor, echo("a"), echo("b"), streamed=streamed, pause_after=2).run
    assert (run.status, run.usage.input_tokens) == ("paused", 2 * READ), run.reason
    assert run.usage.cached_tokens == (0 if vendor == "ollama" else 2 * CACHED)
    assert (run.usage.cost is None) == (MODELS[vendor] == "m" and vendor != "ollama")
    if streamed:
        written = "".join(delta.text for delta in play.deltas if delta.source == "call")
        assert written == '{"payload": "a"}{"payload": "b"}'

    options = {"on_delta": lambda delta: None} if streamed else {}
    vendors.script(echo("c"))
    assert graph_nerve.resume(run, pause_after=1, **options).steps == 3

    names = list(MODELS)
    other = names[names.index(vendor) - 1]
    vendors.script(echo("d"), "Four.", {"task_complete": {}})
    run = graph_nerve.resume(run, generator=vendors.generator(other, MODELS[other]), **options)
    assert (run.status, run.result, run.usage.invalid_replies) == ("complete", "Four.", 0)


@WATCHED
@pytest.mark.parametrize(
    ("vendor", "reason"),
    [
        ("openai", "max_output_tokens"),
        ("anthropic", "max_tokens"),
        *((vendor, "length") for vendor in ("deepseek", "groq", "ollama")),
    ],
)
def test_a_reply_that_was_cut_off_is_not_acted_on(play, vendors, vendor, reason, streamed):
    vendors.finish += [reason, reason]
    played = play(vendor, echo("rm -r /tmp/a"), "Half an ans", streamed=streamed)
    assert (played.run.status, played.of("action_started")) == ("failed", [])
    assert "--max-output-tokens" in played.run.reason
    assert "cut off" in json.dumps(vendors.requests[1].body)
    assert played.run.usage.output_tokens == 2 * WRITTEN


@WATCHED
@pytest.mark.parametrize(
    ("vendor", "reason", "cause"),
    [
        ("anthropic", "refusal", "the model refused"),
        ("openai", "content_filter", "content filter"),
        ("gemini", "content_filter: PROHIBITED_CONTENT", "content filter"),
    ],
)
def test_a_refusal_or_a_filter_stops_the_run_and_says_so(
    space, play, vendors, vendor, reason, cause, streamed
):
    space.tasklet(using=[])
    vendors.finish.append(reason)
    run = play(vendor, "I won't.", streamed=streamed).run
    assert (run.status, run.usage.input_tokens) == ("failed", READ)
    assert cause in run.reason
    assert "I won't." in run.reason
    vendors.script("Four.")
    assert graph_nerve.resume(run).result == "Four."


@pytest.mark.parametrize(
    ("vendor", "expected"),
    [
        ("openai", {"max_output_tokens": 99, "reasoning": {"effort": "low"}, "seed": 7}),
        ("anthropic", {"max_tokens": 99, "output_config": {"effort": "low"}, "seed": 7}),
        ("azure", {"max_completion_tokens": 99, "reasoning_effort": "low", "seed": 7}),
        ("openrouter", {"max_tokens": 99, "cache_control": {"type": "ephemeral"}, "seed": 7}),
        ("groq", {"max_tokens": 99, "reasoning_effort": "low", "seed": 7}),
        ("ollama", {"think": "low", "options": {"num_ctx": 8192, "num_predict": 99, "seed": 7}}),
    ],
)
def test_settings_reach_each_vendor_under_its_own_names(space, play, vendors, vendor, expected):
    space.tasklet(using=["task"], model_options={"seed": 7})
    play(vendor, END, max_output_tokens=99, reasoning_effort="low")
    assert {key: vendors.requests[0].body.get(key) for key in expected} == expected


def test_a_sub_agent_inherits_model_options_only_if_it_shares_the_generator(space, play, vendors):
    own = vendors.generator("xai", "other")
    space.tasklet(file="same.yml", using=["task"])
    space.tasklet(file="own.yml", using=["task"], generator=own)
    helpers = (
        action("same", payload="x", tasklet="same.yml"),
        action("own", payload="x", tasklet="own.yml"),
    )
    space.tasklet(*helpers, using=["task"], model_options={"seed": 7})
    go = {"payload": "Go."}
    play("xai", {"same": go}, END, {"own": go}, END, END, model_options={"top_p": 0.5})
    seen = [(request.body.get("seed"), request.body.get("top_p")) for request in vendors.requests]
    assert seen == [(7, 0.5)] * 3 + [(None, None), (7, 0.5)]


def test_openais_own_address_gets_the_responses_api_at_once(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "never-sent-anywhere")
    monkeypatch.setenv("GEMINI_API_KEY", "never-sent-anywhere")
    model = connect("openai://gpt-5.6-luna", Settings())
    assert model.client.chat.use_responses_api
    assert model.context_window > 128_000
    assert connect("gemini://gemini-2.5-pro", Settings()).context_window > 128_000


def test_reasoning_that_the_vendor_no_longer_accepts_is_left_out(play, vendors):
    def refuse(request):
        vendors.issued.clear()
        return error(400, "messages.1.content.0: Invalid `signature` in `thinking` block")(request)

    assert play("anthropic", echo("a"), refuse, END).run.status == "complete"
    assert THOUGHT not in json.dumps(vendors.requests[-1].body)


def test_ollama_gets_a_nested_output_schema_whole(space, play, vendors):
    town = {"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]}
    output = {"type": "object", "properties": {"town": {"$ref": "#/$defs/town"}}}
    space.tasklet(using=["task"], output=output | {"$defs": {"town": town}})
    play("ollama", {"task_complete": {"result": {"town": {"name": "Oslo"}}}})
    parameters = vendors.requests[0].body["tools"][0]["function"]["parameters"]
    assert parameters["properties"]["result"]["properties"]["town"] == town


@pytest.mark.parametrize(("served", "sent"), [(4096, 8192), (65_536, 65_536)])
def test_ollamas_own_larger_context_is_kept(play, vendors, served, sent):
    vendors.loaded = {"models": [{"name": "m:latest", "context_length": served}]}
    play("ollama", END)
    assert vendors.requests[0].body["options"]["num_ctx"] == sent


def test_a_stream_that_ends_early_is_asked_for_again(play):
    call = {"index": 0, "id": "1", "function": {"name": "echo", "arguments": '{"payload": "rm'}}
    chunk = json.dumps({"choices": [{"index": 0, "delta": {"tool_calls": [call]}}]})
    half = Raw(200, f"data: {chunk}\n\n", {"Content-Type": "text/event-stream"})
    for vendor in ("xai", "groq"):
        played = play(vendor, lambda request: half, END, streamed=True)
        assert (played.run.status, played.run.steps) == ("complete", 1)


@given(
    st.lists(st.text(min_size=1), min_size=1, max_size=3),
    st.sampled_from(["counted", "all zero", "absent"]),
    st.booleans(),
    st.integers(1, 9),
)
def test_streamed_calls_are_joined_however_they_are_numbered(values, indexes, has_ids, size):
    message, written = {}, [json.dumps({"a": value}) for value in values]
    for number, text in enumerate(written):
        index = {"counted": number, "all zero": 0, "absent": None}[indexes]
        first = {"index": index, "id": f"c{number}" if has_ids else "", "function": {"name": "f"}}
        join(message, {"tool_calls": [first]})
        for start in range(0, len(text), size):
            piece = {"arguments": text[start : start + size]}
            join(message, {"tool_calls": [{"index": index, "function": piece}]})
    assert [call["function"]["arguments"] for call in message["tool_calls"]] == written


def test_no_model_that_we_name_is_retired_or_about_to_be():
    """By the dates in OpenAI's SDK, three months past the day that this list was checked."""
    horizon, types = date(2026, 12, 26) + timedelta(days=90), Path(openai.types.__file__).parent
    known, retired = set(), set()
    for file in ("shared/chat_model.py", "image_model.py"):
        listing, _, notes = (types / file).read_text().partition("Deprecated values:")
        known |= set(re.findall(r'"([\w.-]+)"', listing))
        for note in notes.split("\n- "):
            day = re.search(r"\d{4}-\d\d-\d\d(?=\.)", note)
            if not day or date.fromisoformat(day[0]) < horizon:
                retired |= set(re.findall(r'"([\w.-]+)"', note))
    root = Path(graph_nerve.__file__).parent
    files = [*root.rglob("*.py"), *root.rglob("*.yml"), *root.parent.glob("docs/*.md")]
    texts = "\n".join(file.read_text() for file in (*files, root.parent / "README.md"))
    named = set(re.findall(r"openai://(gpt[\w.-]*\w)", texts))
    assert "gpt-5-mini" in retired
    assert named
    assert named <= known - retired


@pytest.mark.parametrize(
    ("effort", "think"), [("none", False), ("minimal", "low"), ("xhigh", "high"), ("max", "max")]
)
def test_ollama_gets_the_nearest_level_of_reasoning(play, vendors, effort, think):
    play("ollama", END, reasoning_effort=effort)
    assert vendors.requests[0].body["think"] == think
