"""Pictures and signed thinking in a request, which only grows between cuts."""

import json
from itertools import pairwise

import pytest

import graph_nerve
from tests.support import END, PNG, action, echo
from tests.support.server import error
from tests.support.vendors import THOUGHT, pictures_in

CLAUDE = "anthropic", "claude-opus-5-5"
HEAVY = PNG + bytes(6000)
WIDE = PNG[:16] + (9000).to_bytes(4) + PNG[20:]


@pytest.fixture
def look(space):
    def look(picture):
        name = f"{len(list(space.write('x', '').parent.glob('*.png')))}.png"
        space.write(name, picture)
        return {"look": {"payload": name}}

    shows = action("look", "base64 -w0", "a.png", mime_type="image/png")
    space.tasklet(shows, action("echo", payload="text"), using=["task"], compaction="drop")
    return look


def count_cuts(requests):
    return sum(a.messages != b.messages[: len(a.messages)] for a, b in pairwise(requests))


@pytest.mark.parametrize("model", [CLAUDE, ("xai", "grok-4")])
def test_only_the_picture_that_is_too_large_is_left_out(space, vendors, look, model):
    first, second = look(HEAVY), look(PNG)
    vendors.script(first, echo("refused"), second, END)
    played = space.play(generator=vendors.generator(*model), pause_after=2)
    assert graph_nerve.resume(played.run).status == "complete"
    assert len(vendors.requests) == 4
    assert pictures_in(vendors.requests[-1].body) == [PNG]
    assert json.dumps(vendors.requests[-1].body).count("the server refused it") == 1
    [notice] = played.of("notice")
    assert "exceeds 5 MB" in notice.text


def test_the_newest_pictures_are_left_out_together_and_each_is_named(space, server, look):
    server.script([look(PNG), look(WIDE), look(HEAVY)], error(400, "Could not process image"), END)
    played = space.play(generator=server.generator())
    assert (len(server.requests), pictures_in(server.requests[-1].body)) == (3, [])
    assert json.dumps(server.requests[-1].body).count("the server refused it") == 3
    assert len(played.of("notice")) == 3


def test_a_refusal_of_an_actions_picture_keeps_the_tasks_own(space, vendors, look):
    vendors.script(look(HEAVY), END, END)
    played = space.play(generator=vendors.generator(*CLAUDE), attach=[space.write("my.png", PNG)])
    assert (played.run.status, pictures_in(vendors.requests[-1].body)) == ("complete", [PNG])


@pytest.mark.parametrize(
    ("refusal", "kept"),
    [
        (error(413, "Request exceeds the maximum size"), 0),
        (error(400, "Could not process image"), 0),
        (error(400, "At most 1 image(s) may be provided in one request."), 1),
    ],
)
def test_other_refusals_cost_one_picture(space, vendors, look, refusal, kept):
    both = [PNG, PNG + b"2"]
    vendors.script(*map(look, both), refusal, END)
    assert space.play(generator=vendors.generator("xai", "grok-4")).run.status == "complete"
    assert pictures_in(vendors.requests[-1].body) == [both[kept]]


def test_a_picture_stays_where_it_first_appeared(space, vendors, look):
    vendors.script(look(PNG), *map(echo, "abcdef"), END)
    attached = space.write("mine.png", PNG + b"mine")
    assert space.play(generator=vendors.generator(*CLAUDE), attach=[attached]).run.steps == 8
    assert (len(vendors.requests), count_cuts(vendors.requests)) == (8, 0)
    assert pictures_in(vendors.requests[-1].body) == [PNG + b"mine", PNG]
    assert json.dumps(vendors.requests[-1].body).count(THOUGHT) == 7


@pytest.mark.parametrize("call_format", ["json", "xml"])
def test_a_picture_stays_in_the_other_call_formats(space, server, look, call_format):
    server.script(look(PNG), echo("a"), END)
    space.play(generator=server.generator("http"), call_format=call_format)
    assert (count_cuts(server.requests), pictures_in(server.requests[-1].body)) == (0, [PNG])


@pytest.mark.parametrize(("window", "cuts"), [("full", 1), ("summary", 2), (4, 1)])
def test_a_cut_is_never_refused_and_a_resumed_run_sends_the_same(
    space, vendors, look, window, cuts
):
    pictures = [PNG + bytes([n]) for n in range(7)]
    vendors.script(*map(look, pictures), END, END)
    run = space.play(generator=vendors.generator(*CLAUDE), window=window).run
    assert (run.status, len(vendors.requests)) == ("complete", 8)
    assert count_cuts(vendors.requests) == cuts
    last = vendors.requests[-1].body
    assert pictures_in(last) == pictures[3:]
    assert THOUGHT in json.dumps(last["messages"][-4])
    graph_nerve.fork(run, step=7)
    assert json.dumps(vendors.requests[8].body) == json.dumps(last)
