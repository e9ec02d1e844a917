"""The server's counts fill the window, and wrong ones do no harm."""

import json
from itertools import pairwise

import pytest

from tests.support import action
from tests.support.server import Raw, error

PROSE = "The service reads its settings at the start, and logs each change to them. " * 4


def counted(reply, report):
    """A server whose tokens have four characters, or one digit, and whose window is 8,192."""

    def answer(request):
        text = json.dumps([request.messages, request.body["tools"]])
        digits = sum(map(str.isdigit, text))
        request.tokens = digits + (len(text) - digits) // 4
        if request.tokens > 8192:
            return error(400, "maximum context length is 8192", "context_length_exceeded")(request)
        [(name, payload)] = reply.items()
        arguments = {"result" if name == "task_complete" else "payload": payload}
        function = {"name": name, "arguments": json.dumps(arguments)}
        call = {"id": "call", "type": "function", "function": function}
        message = {"role": "assistant", "content": "", "tool_calls": [call]}
        choice = {"index": 0, "message": message, "finish_reason": "tool_calls"}
        usage = {"completion_tokens": 10, **report(request.tokens)}
        return Raw(200, {"choices": [choice], "usage": usage})

    return answer


def truthful(tokens):
    return {"prompt_tokens": tokens}


def play_counted(space, server, report, texts, **settings):
    space.tasklet(action("say", "echo", "x"), compaction="drop")
    replies = [{"say": text} for text in texts] + [{"task_complete": "done"}] * 3
    server.requests.clear()
    server.script(*(counted(reply, report) for reply in replies))
    generator = server.generator("openai")
    run = space.play(generator=generator, context_window=8192, **settings).run
    assert run.status == "complete"
    return [request.tokens for request in server.requests]


def size_at_first_cut(sizes):
    return next(before for before, after in pairwise(sizes) if after < before)


NOTES = [f"{number} {PROSE}" for number in range(30)]


def test_the_servers_counts_fill_the_room(space, server):
    sizes = play_counted(space, server, truthful, NOTES)
    assert 0.9 * 6144 < size_at_first_cut(sizes) <= 6144


def test_cached_tokens_are_not_counted_twice(space, server):
    """https://github.com/open-webui/open-webui/issues/28590"""

    def with_cache(tokens):
        return {"prompt_tokens": tokens, "prompt_tokens_details": {"cached_tokens": tokens - 50}}

    assert size_at_first_cut(play_counted(space, server, with_cache, NOTES)) > 0.9 * 6144


@pytest.mark.parametrize("count", [0, 100, 1000, 10**7])
def test_a_count_that_is_nonsense_leaves_the_estimate(space, server, count):
    sizes = play_counted(space, server, lambda tokens: {"prompt_tokens": count}, NOTES)
    assert 0.4 * 6144 < size_at_first_cut(sizes) < 0.7 * 6144


def test_a_server_that_counts_only_what_it_had_not_cached_is_not_believed(space, server):
    earlier = [0]

    def uncached(tokens):
        earlier.append(tokens)
        return {"prompt_tokens": max(tokens - earlier[-2], 1)}

    texts = [str(number) * 600 for number in range(10)]
    assert max(play_counted(space, server, uncached, texts)) <= 6144


def test_text_that_gets_denser_still_fits(space, server):
    texts = NOTES[:18] + [str(number) * 700 for number in range(6)]
    assert max(play_counted(space, server, truthful, texts)) <= 6144


def test_an_overflow_after_counts_that_are_too_low_is_recovered_once(space, server):
    texts = [f"{number} " + "7" * 300 for number in range(30)]
    sizes = play_counted(space, server, lambda tokens: {"prompt_tokens": tokens * 2 // 3}, texts)
    assert sum(size > 8192 for size in sizes) == 1


def test_the_notes_see_every_step_that_a_full_window_drops(space, server):
    said, noted = iter([*NOTES, None]), []

    def answer(request):
        if not request.offered:
            noted.append(request.text)
            message = {"role": "assistant", "content": "Notes."}
            return Raw(
                200, {"choices": [{"index": 0, "message": message, "finish_reason": "stop"}]}
            )
        text = next(said)
        return counted({"say": text} if text else {"task_complete": "done"}, truthful)(request)

    space.tasklet(action("say", "echo", "x"))
    server.script(*[answer] * 50)
    played = space.play(generator=server.generator("openai"), context_window=8192)
    dropped = sum(cut.steps for cut in played.of("history_cut"))
    assert played.run.status == "complete" and dropped
    assert max(request.tokens for request in server.requests if request.offered) > 0.9 * 6144
    assert [text for text in NOTES[:dropped] if f'"{text}' not in "".join(noted)] == []
