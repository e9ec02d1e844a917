"""How the embedded model ends a task. The model is a tiny Qwen3.5, which writes at random."""

import json
from dataclasses import replace

import pytest
from langchain_core.messages import AIMessage, HumanMessage

import graph_nerve
from graph_nerve.core.settings import Settings
from graph_nerve.models.connect import connect
from graph_nerve.models.model import ChatRequest, Model
from tests.models.test_local_chat import SWITCH
from tests.support import action
from tests.support.llama import write_llama
from tests.support.qwen import write_qwen

# These make it write a few of one letter, and then the token that ends a reply.
TALKS = {"logit_bias": {"Z": 1000, "1": 500}, "frequency_penalty": 200}


@pytest.fixture
def qwen(space, monkeypatch):
    monkeypatch.setenv("GRAPH_NERVE_THREADS", "1")
    return f"local://{write_qwen(space.folder / 'qwen.gguf')}"


def first_request(space, qwen, **options):
    played = space.play(generator=qwen, max_iterations=1, max_output_tokens=1, **options)
    asked = played.of("model_asked")[0]
    return asked.system, [tool["function"]["name"] for tool in asked.tools]


def test_the_answer_is_the_models_text_and_the_ending_only_a_name(space, qwen):
    """The ending replaced the answer: github.com/mozilla-ai/any-agent/issues/387."""
    space.tasklet(using=["task"])
    played = space.play(generator=qwen, model_options=TALKS)
    answer, ending = played.of("model_replied")
    assert set(answer.text) == {"Z"} and played.run.result == answer.text
    [call] = ending.calls
    assert call["name"] == f"task_{played.run.status}"
    assert ending.usage.output_tokens <= len(f"={call['name']}>") + 1  # A token is a character.
    assert ending.usage.cached_tokens >= answer.usage.input_tokens - 4


def test_no_instruction_about_endings_is_there_to_be_copied_into_an_answer(space, qwen):
    """github.com/HazyResearch/minions/issues/20"""
    space.tasklet(action("look", "true"))
    system, tools = first_request(space, qwen)
    assert ("task_" in system, tools) == (False, ["look"])


@pytest.mark.parametrize(
    ("keys", "options"),
    [
        ({"output": {"type": "object"}}, {}),
        ({"ends_on": "text"}, {}),
        ({}, {"assist": False}),
    ],
)
def test_the_endings_are_shown_where_a_name_could_not_end_the_task(space, qwen, keys, options):
    space.tasklet(action("look", "true"), using=["task"], **keys)
    system, tools = first_request(space, qwen, **options)
    assert "task_impossible" in system and {"task_complete", "task_impossible"} <= set(tools)


def test_a_reply_that_was_cut_off_is_not_followed_by_an_empty_answer(space, qwen):
    space.tasklet(using=["task"])
    printed = space.cli("run", "task.yml", "-G", qwen, "--max-output-tokens", 3, "--json")
    assert printed.json["status"] == "failed" and "cut off" in printed.err


def test_another_model_that_takes_the_run_over_is_told_how_to_end(space, qwen, server):
    space.tasklet(action("look", "true"), using=["task"])
    paused = space.play(generator=qwen, pause_after=1, max_output_tokens=1).run
    server.script({"task_complete": "Seen."})
    assert space.cli("resume", paused.run_id, "-G", server.generator()).out == "Seen.\n"
    assert "call task_complete" in server.requests[0].text


@pytest.fixture
def smollm3(space, monkeypatch):
    monkeypatch.setenv("GRAPH_NERVE_THREADS", "1")
    write_llama(space.folder)
    config = json.loads(space.read("config.json")) | {"model_type": "smollm3"}
    space.write("config.json", json.dumps(config))
    return f"local://{space.folder}"


@pytest.mark.parametrize("name", ["qwen", "smollm3"])
def test_a_required_call_comes_whole_or_as_a_name(request, name):
    model = connect(request.getfixturevalue(name), Settings(temperature=0, max_output_tokens=300))
    fields = {"options": {"parallel_tool_calls": False}, "on_delta": lambda source, text: None}
    asked = ChatRequest([HumanMessage("Go.")], 0, [SWITCH], must_call=True, **fields)
    whole = model.send(asked)
    assert not whole.invalid_tool_calls
    assert {type(call["args"]["on"]) for call in whole.tool_calls} == {bool}
    [named] = model.send(replace(asked, wants_name_only=True)).tool_calls
    assert (named["name"], named["args"]) == ("switch", {})


def test_a_model_that_names_more_work_sees_the_endings_before_it_acts(space):
    """Prose must not end it: github.com/shenjianan97/persistent-agent-runtime/issues/97."""
    space.tasklet(action("mark", "touch", payload="file"), using=["task"])
    shown = []

    def answer(request):
        shown.append({tool["function"]["name"] for tool in request.tools})
        has_marked = any(message.type == "tool" for message in request.messages)
        if not request.must_call:
            return AIMessage("Marked." if has_marked else "I will mark it.")
        name = "task_complete" if has_marked else "mark"
        args = {} if request.wants_name_only else {"payload": "made"}
        return AIMessage("", tool_calls=[{"name": name, "args": args, "id": ""}])

    model = Model("small", answer, 8192, dialect="llama.cpp", opens_calls=True)
    run = space.play(generator=model).run
    assert (run.status, run.result, (space.folder / "made").exists()) == (
        "complete",
        "Marked.",
        True,
    )
    assert ["task_impossible" in names for names in shown] == [False, False, True, True, True]


def test_a_hidden_ending_can_be_called_and_costs_no_tokens(qwen):
    """Else a model whose author tells it of task_complete would be forced into another action."""
    model = connect(qwen, Settings(temperature=0, max_output_tokens=200))
    fields = {"must_call": True, "options": {"parallel_tool_calls": False}}
    reply = model.send(ChatRequest([HumanMessage("Go.")], 0, [], hidden_tools=[SWITCH], **fields))
    assert [call["name"] for call in reply.tool_calls] == ["switch"]
    assert reply.usage_metadata["input_tokens"] < 100


def test_after_a_failed_call_the_model_is_shown_how_to_give_up(space, qwen):
    space.tasklet(action("look", "false"), using=["task"])
    paused = space.play({"look": None}, pause_after=1).run
    events = []
    short = {"pause_after": 1, "max_output_tokens": 1}
    graph_nerve.resume(paused, generator=qwen, on_event=events.append, **short)
    [asked] = [event for event in events if event.type == "model_asked"]
    assert "task_impossible" in [tool["function"]["name"] for tool in asked.tools]
    assert "task_" not in asked.system
