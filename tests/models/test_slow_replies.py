"""A stream times out on silence, and a reply that is given up still counts."""

import json
from dataclasses import replace

import pytest

import graph_nerve
from graph_nerve.core.run import summarise
from tests.support.server import Raw
from tests.support.vendors import READ, WRITTEN

TEXT = "One word after another. " * 8
SSE = {"Content-Type": "text/event-stream"}
PIECE = f"data: {json.dumps({'choices': [{'delta': {'content': TEXT}}]})}\n\n"


@pytest.fixture(autouse=True)
def tasklet(space):
    space.tasklet(using=[])


def slowly(vendors, seconds):
    """The vendor's usual reply, spread over that time."""

    def reply(request):
        vendors.requests.pop()
        vendors._replies.appendleft(TEXT)
        raw = vendors._answer(request)
        return replace(raw, seconds_per_byte=seconds / len(json.dumps(raw.body)))

    return reply


def watch(generator, **options):
    return summarise(graph_nerve.stream("task.yml", generator=generator, **options))


@pytest.mark.parametrize("scheme", ["openai", "anthropic", "groq", "ollama"])
def test_a_stream_outlasts_the_request_timeout_while_it_arrives(vendors, scheme):
    vendors.script(slowly(vendors, 1.5))
    end = watch(vendors.generator(scheme), request_timeout=1, retries=0)
    assert (end.status, end.usage.output_tokens) == ("complete", WRITTEN)


def test_a_whole_reply_that_takes_too_long_is_counted_and_asked_for_as_a_stream(space, vendors):
    vendors.script(slowly(vendors, 30), slowly(vendors, 1.5))
    run = space.play(generator=vendors.generator(), request_timeout=1, retries=1).run
    assert [request.body.get("stream") for request in vendors.requests] == [None, True]
    assert (run.status, run.usage.input_tokens > READ) == ("complete", True)


@pytest.mark.parametrize("beat", [": ping\n\n", 'data: {"choices": [{"delta": {}}]}\n\n'])
def test_heartbeats_are_silence_and_the_failed_run_counts_what_came(vendors, beat):
    vendors.script(lambda request: Raw(200, PIECE + beat * 2000, SSE, 0.0002))
    end = watch(vendors.generator("openai", "gpt-5.4"), request_timeout=0.6, retries=0)
    assert (end.status, "--request-timeout" in end.reason) == ("failed", True)
    assert (end.usage.output_tokens > 30, end.usage.cost > 0) == (True, True)


@pytest.mark.parametrize("limit", [{"max_time": 1.5}, {"max_tokens": 400}, {"max_cost": 0.005}])
def test_an_endless_stream_ends_at_the_runs_limit(vendors, limit):
    vendors.script(lambda request: Raw(200, PIECE * 500, SSE, 0.0001))
    end = watch(vendors.generator("openai", "gpt-5.4"), request_timeout=0.6, retries=0, **limit)
    assert (end.status, end.usage.output_tokens > 30) == ("limit", True)


def test_dropped_streams_are_counted_once_and_not_retried_past_a_limit(vendors):
    vendors.script(lambda request: Raw(200, PIECE * 20, SSE))
    end = watch(vendors.generator(), max_tokens=500)
    assert (end.status, len(vendors.requests)) == ("limit", 1)
    vendors.script(lambda request: Raw(200, PIECE * 20, SSE), TEXT)
    assert watch(vendors.generator()).usage.output_tokens == end.usage.output_tokens + WRITTEN
