"""Summaries of the history that is cut."""

import pytest

import graph_nerve
from tests.support import END, action, echo
from tests.support.server import error


@pytest.fixture
def long_run(space, server):
    def play(*replies, compaction="summary"):
        space.tasklet(action("echo", payload="text"), using=["task"], compaction=compaction)
        server.script(*map(echo, ["apple", "birch", "cedar"]), *replies)
        return space.play(generator=server.generator(), window=2)

    return play


def test_a_cut_is_summarised_stored_and_counted(long_run, server):
    played = long_run("Saw two trees.", echo("daisy"), echo("elm"), "Saw four plants.", END)
    first, after, _, second, last = server.requests[3:]
    assert "apple" in first.text and "cedar" not in first.text and not first.offered
    assert "Saw two trees." in after.messages[0]["content"] and "apple" not in str(
        after.messages[1:]
    )
    assert "Saw two trees." in second.text and "daisy" in second.text
    assert "Saw four plants." in last.text and "Saw two trees." not in last.text
    cuts = [(cut.steps, cut.summary) for cut in played.of("history_cut")]
    assert cuts == [(2, "Saw two trees."), (2, "Saw four plants.")]
    assert len(played.requests) == sum(played.run.usage.requests.values()) == 8
    assert (played.run.status, played.run.steps) == ("complete", 6)


@pytest.mark.parametrize("reply", [error(400, "no"), ""], ids=["refused", "empty"])
def test_the_run_goes_on_if_the_summary_fails(long_run, reply):
    played = long_run(reply, END)
    assert played.run.status == "complete" and played.of("history_cut")[0].summary is None
    assert "not summarised" in played.of("notice")[0].text


def test_a_cut_without_a_summary_is_an_event_too(long_run):
    assert [cut.steps for cut in long_run(END, compaction="drop").of("history_cut")] == [2]


def test_a_summary_fits_a_small_window_and_outlasts_a_resume(space, server):
    space.tasklet(action("print", "sh -c 'seq 3000'", "x"), compaction="summary", using=["task"])
    steps = iter(range(99))

    def reply(request):
        return {"print": {"payload": str(next(steps))}} if request.offered else "note " * 5000

    server.script(*[reply] * 30)
    run = space.play(generator=server.generator(), context_window=2048, pause_after=6).run
    run = graph_nerve.resume(run, pause_after=1)
    assert (run.status, run.steps) == ("paused", 7)
    assert "note note" in server.requests[-1].messages[0]["content"]
    assert max(len(request.text) for request in server.requests) < 3 * 2048


def test_the_first_message_is_not_taken_for_a_new_request_after_a_cut(space):
    space.tasklet(action("echo", payload="text"), using=["task"])
    run = space.play(END, window=2).run
    script = space.script(*map(echo, ["apple", "birch", "cedar"]), END)
    events = []
    graph_nerve.resume(run, prompt="Now trees.", generator=script, on_event=events.append)
    *_, system = (event.system for event in events if event.type == "model_asked" and event.system)
    assert "below] Now trees.\nThe first message below is how this began." in system


@pytest.mark.parametrize("is_stopped", [True, False], ids=["stopped", "ended"])
def test_a_reply_that_we_wrote_is_no_step_and_not_in_the_notes(space, server, is_stopped):
    space.tasklet(action("echo", payload="text"), using=["task"], compaction="summary")
    first = echo("apple") if is_stopped else END
    server.script(first, echo("birch"), echo("cedar"), "Saw two trees.", END)
    run = space.play(generator=server.generator("mistral"), window=2, pause_after=1).run
    events = []
    run = graph_nerve.resume(run, prompt="Name trees.", on_event=events.append)
    *_, before_cut, notes, _ = server.requests
    placeholder = "I was stopped" if is_stopped else "That call gave my answer"
    assert placeholder in before_cut.text and placeholder not in notes.text
    assert "Name trees." in notes.text and "birch" in notes.text
    cuts = [(event.steps, event.summary) for event in events if event.type == "history_cut"]
    assert cuts == [(2, "Saw two trees.")]
    assert run.status == "complete"
