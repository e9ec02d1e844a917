"""The step and time limits, and runs that are stuck. test_cost.py has tokens and dollars."""

import time

import pytest

import graph_nerve
from tests.support import DONE, NOTE, SAVE, action, note_calls, play_stages


@pytest.mark.parametrize(
    ("limits", "flag", "costly"),
    [
        ({"steps": 2}, "--max-iterations", {"wait": 0}),
        ({"tokens": 3000}, "--max-tokens", {"update_goal": "word " * 3000}),
        ({"time": 1}, "--max-time", {"wait": 60}),
    ],
)
def test_a_limit_stops_the_run_until_it_is_raised(space, limits, flag, costly):
    space.tasklet(NOTE, limits=limits)
    run = space.play(*note_calls("a"), costly, *note_calls("b"), DONE).run
    assert run.status == "limit"
    assert flag in run.reason
    assert space.cli("resume", run.run_id).code == 1
    assert space.read("notes") == "a\n"
    assert space.cli("resume", run.run_id, flag, 100_000).code == 0
    assert space.read("notes") == "a\nb\n"


@pytest.mark.parametrize(
    "loop", [note_calls("a"), note_calls("a", "b"), ["prose"], [{"nope": None}]]
)
def test_a_run_that_goes_in_circles_is_warned_and_then_stuck(space, loop):
    space.tasklet(NOTE)
    played = space.play(*loop * 9)
    assert played.run.status == "stuck"
    assert played.run.steps <= 6
    assert "You keep" in played.requests[-1].messages[-1]["content"]


def test_a_run_that_waits_between_repeated_calls_is_not_stuck(space):
    space.tasklet(NOTE)
    assert space.play(*[*note_calls("a"), {"wait": 0.01}] * 8, DONE).run.status == "complete"


def test_the_step_limit_counts_from_the_latest_message_and_other_limits_do_not(space):
    space.tasklet()
    run = space.play(SAVE, DONE, SAVE, DONE, SAVE, max_iterations=2).run
    run = graph_nerve.resume(run, prompt="Again.")
    assert (run.status, run.steps) == ("complete", 4)
    assert graph_nerve.resume(run, prompt="More.", max_tokens=run.usage.total_tokens).steps == 4


@pytest.mark.usefixtures("worker")
def test_branches_share_the_step_limit_and_count_their_time_once(space):
    space.tasklet(action("wait", "sleep 0.5", complete_task=True), file="work.yml")
    tasks = {"work": {"for_each": "range(8)", "max_parallel": 8}}
    run = play_stages(space, tasks, {"wait": None}, options={"max_iterations": 3}).run
    assert (run.status, run.steps) == ("limit", 3)
    started = time.monotonic()
    later = graph_nerve.resume(run, max_iterations=8)
    assert (later.status, later.steps) == ("complete", 8)
    assert 0.5 <= later.usage.seconds - run.usage.seconds <= time.monotonic() - started


def test_an_authors_action_named_wait_can_get_stuck(space):
    space.tasklet(action("wait", "echo same"), using=["task"])
    run = space.play(*[{"wait": None}] * 9).run
    assert (run.status, run.steps) == ("stuck", 5)


@pytest.mark.parametrize(
    ("options", "ending"), [({}, ("complete", 120)), ({"max_iterations": 7}, ("limit", 7))]
)
def test_the_default_step_limit_allows_for_items_and_a_given_one_binds(space, options, ending):
    space.tasklet(file="work.yml", using=["task"])
    flow = space.write("flow.yml", {"tasks": {"work": {"for_each": [*range(120)]}}})
    run = space.play(*[DONE] * 120, tasklet=flow, **options).run
    assert (run.status, run.steps) == ending
