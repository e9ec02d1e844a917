"""Reading replies as different servers send them: reasoning, streamed chunks and errors."""

import json

import pytest

from tests.support import DONE, action
from tests.support.server import Loose, Raw, error

USAGE = {"usage": {"prompt_tokens": 9, "completion_tokens": 1}}
WHOLE = '{"payload": "a}"}'


@pytest.fixture(autouse=True)
def tasklet(space):
    space.tasklet(action("echo", payload="text"), using=["task"])


def stream(*chunks):
    lines = (chunk if chunk == "[DONE]" else json.dumps(chunk) for chunk in chunks)
    body = "".join(f"data: {line}\n\n" for line in lines)
    return Raw(200, body, {"Content-Type": "text/event-stream"})


def chunk(reason=None, **delta):
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": reason}]}


def piece(identity=None, name=None, arguments=None):
    function = {"name": name, "arguments": arguments}
    return chunk(tool_calls=[{"index": 0, "id": identity, "function": function}])


@pytest.mark.parametrize("call_format", ["native", "json", "xml"])
@pytest.mark.parametrize("opening", ["", "<think>"])
@pytest.mark.parametrize("closing", ["\n</think>\n", " </think>"])
def test_a_call_inside_reasoning_is_not_run(space, server, call_format, opening, closing):
    musing = 'Say {"text": "x"}? <echo>no</echo>? {"action": "echo", "payload": "no"}? No.'
    server.script(Loose(f'{opening}{musing}{closing}{{"action": "echo", "payload": "yes"}}'), DONE)
    played = space.play(generator=server.generator(), call_format=call_format)
    assert played.outputs[:-1] == ["yes"]


@pytest.mark.parametrize(
    "text", ["Close it so:\n```\n</think>\n```\nDone.", "<p>a\n</think></p>", "It is </think>."]
)
def test_an_answer_that_quotes_the_closing_think_tag_stays_whole(space, server, text):
    space.tasklet(using=[])
    server.script(text)
    assert space.play(generator=server.generator()).run.result == text


@pytest.mark.parametrize(
    ("ending", "said"),
    [
        ([], "ended early"),
        ([{"object": "error", "message": "Out of memory"}, USAGE, "[DONE]"], "Out of memory"),
        ([chunk("abort"), "[DONE]"], "abort"),
        ([{"choices": [{"finish_reason": "error", "error": {"message": "Lost"}}]}], "Lost"),
    ],
)
def test_an_unfinished_stream_is_not_taken_as_the_answer(space, server, ending, said):
    space.tasklet(using=[])
    server.script(stream(chunk(content="It is 12") | USAGE, *ending))
    run = space.play(generator=server.generator("http"), retries=0).run
    assert (run.status, said in run.reason, "try again" in run.reason) == ("failed", True, True)


@pytest.mark.parametrize(
    ("pieces", "outputs"),
    [
        ([piece("1", "echo", WHOLE), piece("1", "echo", '{"payload": "b"}')], ["a}", "b"]),
        ([piece("1", "echo", WHOLE), piece("1", "echo", WHOLE)], ["a}"]),
        ([piece("1", "echo", WHOLE), piece("2", "echo", WHOLE)], ["a}", "a}"]),
        ([piece("1", "ec"), piece(None, "ho", WHOLE)], ["a}"]),
        ([piece("1", "echo", WHOLE[:5]), piece("2", "echo", WHOLE[5:])], ["a}"]),
        ([piece("1", "echo", "{}"), piece(arguments=WHOLE)], ["a}"]),
        ([piece(None, "echo", WHOLE[:-2]), piece(None, "echo", WHOLE[-2:])], ["a}"]),
    ],
)
def test_streamed_calls_are_reassembled_however_the_server_splits_them(
    space, server, pieces, outputs
):
    server.script(stream(*pieces, "[DONE]"), DONE)
    assert space.play(generator=server.generator("http")).outputs[:-1] == outputs


def test_a_server_that_refuses_its_own_reasoning_gets_none_back(space, server):
    thoughtful = stream(chunk(reasoning_content="Hm."), piece("1", "echo", WHOLE), "[DONE]")
    refusal = error(400, "messages.2.reasoning_content: property is unsupported")
    server.script(thoughtful, refusal, thoughtful, DONE)
    assert space.play(generator=server.generator("http")).run.status == "complete"
    assert ["Hm." in str(one.body) for one in server.requests] == [False, True, False, False]


def test_anthropics_error_inside_a_stream_is_retried(space, vendors):
    said = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}
    body = f"event: error\ndata: {json.dumps(said)}\n\n"
    busy = Raw(200, body, {"Content-Type": "text/event-stream"})
    vendors.script(lambda request: busy, {"task_complete": {}})
    played = space.play(generator=vendors.generator("anthropic"), on_delta=lambda delta: None)
    assert played.run.status == "complete"


def test_model_options_are_not_sent_to_another_provider(space, server):
    space.tasklet(generator="openai://m", model_options={"service_tier": "flex"})
    server.script(DONE, DONE)
    for scheme in ("openai", "xai"):
        space.play(generator=server.generator(scheme))
    assert [one.body.get("service_tier") for one in server.requests] == ["flex", None]
