"""Calls as some models and servers write them: odd ids, encodings, tags and stream pieces."""

import json

import pytest
from hypothesis import given, seed
from hypothesis import strategies as st
from langchain_core.messages import HumanMessage

import graph_nerve
from graph_nerve.actions.arguments import check_arguments, object_schema
from graph_nerve.prompt.formats.function_tags import calls_in
from tests.support import END, MODELS, action, echo
from tests.support.server import Loose, Unparsed, error
from tests.support.vendors import THOUGHT, events


@pytest.fixture(autouse=True)
def tasklet(space):
    space.tasklet(action("echo", payload="text"), using=["task"])


@pytest.mark.parametrize("vendor", ["deepseek", "anthropic"])
def test_a_model_that_gives_every_call_one_id(space, vendors, vendor):
    vendors.fixed_id = "call_0"
    vendors.script(*map(echo, "abc"), END)
    graph = graph_nerve.compile("task.yml", generator=vendors.generator(vendor, MODELS[vendor]))
    messages = graph.invoke({"messages": [HumanMessage("Go.")]})["messages"]
    asked = {c["id"]: c["args"]["payload"] for m in messages for c in getattr(m, "tool_calls", ())}
    assert asked == {m.tool_call_id: m.text.strip() for m in messages if m.type == "tool"}
    assert len(asked) == json.dumps(vendors.requests[-1].body).count(THOUGHT) == 3


def test_groq_gets_its_reasoning_back_unless_it_refuses_it(space, vendors):
    def refuse(request):
        vendors.issued.clear()
        return error(400, "'messages.2' : property 'reasoning' is unsupported")(request)

    vendors.script(echo("a"), refuse, END)
    assert space.play(generator=vendors.generator("groq")).run.status == "complete"
    assert [one.messages[2].get("reasoning") for one in vendors.requests[1:]] == [THOUGHT, None]


@pytest.mark.parametrize("times", [2, 3])
def test_arguments_that_are_encoded_again(space, server, times):
    args = {"payload": '{"a": "b"}'}
    for _ in range(times):
        args = json.dumps(args)
    written = json.dumps({"name": "echo", "arguments": args})
    server.script({"echo": Unparsed(args)}, written, END)
    assert space.play(generator=server.generator("http")).outputs[:2] == ['{"a": "b"}'] * 2


def tagged(text):
    return f"<tool_call><function=echo><parameter=payload>{text}</parameter></function></tool_call>"


@pytest.mark.parametrize(
    ("text", "outputs"),
    [
        (tagged("hi"), ["hi"]),
        (f"I will.\n{tagged('a')}\n{tagged('007')}", ["a", "007"]),
        (f"<think>{tagged('no')}</think>{tagged('yes')}", ["yes"]),
        (tagged("<echo>a</echo>"), ["<echo>a</echo>"]),
        (f"<echo>{tagged('a')}</echo>", [tagged("a")]),
        (tagged('{"name": "echo", "args": {}}'), ['{"name": "echo", "args": {}}']),
        ("<function=echo>\n<parameter=payload>\nunclosed\n</function>\n</tool_call>", ["unclosed"]),
        ('<function=echo>{"payload": "llama"}</function>', ["llama"]),
        ("<tool_call><function=echo><parameter=payload>rm -r /tmp/", []),
    ],
)
def test_a_call_in_function_tags(space, server, text, outputs):
    server.script(Loose(text), END)
    played = space.play(generator=server.generator("http"))
    ran = [one.content for one in played.of("action_finished") if not one.error]
    assert (ran[:-1], played.run.usage.invalid_replies) == (outputs, int(not outputs))


@pytest.mark.parametrize(
    ("text", "outputs"),
    [
        ('echo {"payload": "hi"}', ["hi"]),
        (' echo\n{\n "payload": "hi"\n}\n', ["hi"]),
        ('Try echo {"payload": "hi"}', []),
        ('echo {"payload": "hi"} would print {it}', []),
        ('other {"payload": "hi"}', []),
    ],
)
def test_a_reply_that_is_only_a_name_and_its_arguments_is_a_call(space, server, text, outputs):
    server.script(Loose(text), END)
    finished = space.play(generator=server.generator("http")).of("action_finished")
    assert [one.content for one in finished if one.name == "echo"] == outputs


@pytest.mark.parametrize(
    ("text", "status"),
    [
        ("task_impossible\nreason: nothing was found", "impossible"),
        ("task_complete with your answer: 4", "impossible"),
        ("task_complete_rate is 4", "complete"),
        ("It ends with task_impossible.", "complete"),
    ],
)
def test_an_ending_that_is_written_as_text_is_never_the_result(space, server, text, status):
    space.tasklet(using=["task"], ends_on="text")
    server.script(Loose(text), {"task_impossible": {"reason": "No."}})
    run = space.play(generator=server.generator("http")).run
    assert (run.status, run.usage.invalid_replies) == (status, int(status == "impossible"))


_TEXT = st.lists(st.text() | st.sampled_from(["\n", "1", "true", "</function>", "<b>"])).map(
    "".join
)
_TYPED = {
    "string": _TEXT,
    "integer": st.integers(),
    "boolean": st.booleans(),
    "array": st.lists(st.integers() | st.text()),
    "object": st.dictionaries(st.text(), st.none() | st.text()),
}


@seed(5)
@given(st.fixed_dictionaries({}, optional=_TYPED))
def test_values_in_function_tags_get_the_types_of_the_schema(args):
    texts = {name: v if isinstance(v, str) else json.dumps(v) for name, v in args.items()}
    body = "".join(f"<parameter={name}>\n{text}\n</parameter>\n" for name, text in texts.items())
    [call] = calls_in(f"<tool_call>\n<function=f>\n{body}</function>\n</tool_call>", {"f"})
    schema = object_schema(**{name: {"type": name} for name in args})
    assert check_arguments(call["args"], schema, None) == args


A, B, HEAD = '"a"}', '"b"}', '{"payload": '
STREAMS = {
    "drifting": [(0, "x", HEAD), (1, "", A), (2, "y", HEAD), (7, "", B)],
    "back to zero": [(0, "x", HEAD), (0, "", A), (1, "y", HEAD), (0, "", B)],
    "interleaved by id": [(0, "x", HEAD), (0, "y", HEAD), (0, "x", A), (0, "y", B)],
    "one id": [(0, "x", HEAD), (1, "x", HEAD), (0, "", A), (1, "", B)],
    "whole at zero": [(0, "x", HEAD + A), (0, "y", HEAD + B)],
}


@pytest.mark.parametrize("kind", STREAMS)
def test_streamed_pieces_that_are_numbered_oddly(space, server, kind):
    def chunk(index, identity, text):
        function = {"arguments": text} | ({"name": "echo"} if text.startswith(HEAD) else {})
        call = {"index": index, "id": identity, "function": function}
        return {"choices": [{"delta": {"tool_calls": [call]}}]}

    end = {"choices": [{"delta": {}, "finish_reason": "tool_calls"}]}
    server.script(events([*(chunk(*piece) for piece in STREAMS[kind]), end]), END)
    assert space.play(generator=server.generator("http")).outputs[:2] == ["a", "b"]
