"""Work grows no faster than the job. These tests count queries and rows, and time nothing."""

from collections import Counter

import pytest

import graph_nerve
from graph_nerve.runs.conversation import open_conversation
from graph_nerve.runs.options import Options
from graph_nerve.store.runs import open_store
from graph_nerve.store.sqlite import Sqlite
from tests.support import DONE, data, play_stages, sql


@pytest.fixture
def work(monkeypatch):
    """Counts the queries of the store's events and runs, and the rows that they return."""
    counts, execute = Counter(), Sqlite.execute

    def counting(self, statement, *values, **options):
        rows = execute(self, statement, *values, **options)
        if "SELECT cancel" not in statement:  # It is polled by the clock.
            counts.update(queries=1, rows=len(rows))
        return rows

    monkeypatch.setattr(Sqlite, "execute", counting)
    return counts


def stage_of(kind, count):
    command = {"tool": ["true"], "confirm": True}
    items = {"for_each": f"range({count})"}
    return {
        "items": command | items | {"max_parallel": 1},
        "parallel items": command | items | {"max_parallel": 4},
        "rounds": command | {"until": f"round == {count}", "max_rounds": count},
    }[kind]


@pytest.mark.parametrize("is_beside_another", [False, True])
@pytest.mark.parametrize(
    ("kind", "approves"),
    [("items", True), ("rounds", True), ("parallel items", True), ("parallel items", False)],
)
def test_an_answer_does_not_recall_what_is_done(space, work, kind, approves, is_beside_another):
    """https://github.com/vercel/workflow/issues/1315"""

    def count_work(count):
        asked = []
        other = {"tool": ["true"], "for_each": f"range({count})"}
        stage = stage_of(kind, count) | ({"needs": []} if is_beside_another else {})
        flow = space.write("flow.yml", {"tasks": {"other": other, "asks": stage}})
        work.clear()
        run = space.play(DONE, tasklet=flow, ask=lambda call: asked.append(call.key) or approves)
        assert run.run.status == ("complete" if approves else "impossible")
        assert len(asked) == len(set(asked)) == count
        return work.total()

    assert count_work(16) <= 4 * count_work(4)


def test_a_waiting_stage_does_not_see_what_a_stage_beside_it_has_set(space):
    shows = {"tool": ["printf", "%s", "$CITY"], "confirm": True, "needs": ["first"]}
    tasks = {
        "first": {"tool": ["printf", "Oslo"], "store_to": "CITY"},
        "moves": {"tool": ["printf", "Lima"], "store_to": "CITY", "needs": ["first"]},
        "shows": shows,
        "last": {"tool": ["printf", "%s", "$CITY"], "needs": ["moves", "shows"]},
    }
    flow = space.write("flow.yml", {"tasks": tasks})
    played = space.play(DONE, tasklet=flow, ask=lambda call: True)
    outputs = {event.name: event.content for event in played.of("action_finished")}
    assert (outputs["shows"], played.run.result) == ("Oslo", "Lima")


@pytest.mark.parametrize("hooks", [{}, {"hooks": {"on_finish": ["true"]}}])
def test_a_new_turn_reads_only_its_own_events(space, work, hooks):
    """https://github.com/durable-workflow/workflow/issues/508"""
    tasklet = graph_nerve.load(space.tasklet(**hooks))
    options = Options.of({"generator": space.script(*(f"Reply {n}." for n in range(12)))})
    turns = []
    with open_conversation(tasklet, None, options) as chat:
        for number in range(12):
            work.clear()
            assert chat.send(f"Message {number}.").result == f"Reply {number}."
            turns.append(work.total())
    assert turns[-1] == turns[3]


def copy_first_run(numbers):
    columns = "recipe, summary, status, tasklet"
    for number in numbers:
        copy = f"SELECT ?, created + ?, {columns} FROM runs WHERE id = 'first'"
        sql(f"INSERT INTO runs (id, created, {columns}) {copy}", f"copy-{number}", number)


def test_runs_lists_a_page_and_says_how_to_get_the_rest(space, work):
    """https://github.com/elifesciences/elife-bot/issues/64"""
    space.tasklet()
    space.play(DONE, run_id="first")
    copy_first_run(range(1, 50))
    whole = space.cli("runs", "--json")
    assert (len(whole.json), whole.err) == (50, "")

    costs = []
    for numbers in (range(50, 100), range(100, 300)):
        copy_first_run(numbers)
        work.clear()
        page = space.cli("runs", "--json")
        costs.append(work.total())
        assert len(page.json) == 50 and "--all" in page.err
    assert costs[0] == costs[1]
    assert "newest 50" in space.cli("runs").err
    everything = space.cli("runs", "--all", "--json")
    assert (len(everything.json), everything.err) == (300, "")
    assert len(space.cli("runs", "--last", 70, "--json").json) == 70


@pytest.mark.parametrize("result", [0, False, "", [], {}, None])
def test_empty_fields_are_not_stored_and_each_event_reads_back_as_it_was(space, result):
    played = play_stages(space, {"give": data(result)})
    with open_store() as store:
        stored = list(store.find(played.run.run_id).events())
    assert [event.model_dump_json() for event in stored] == [
        event.model_dump_json() for event in played.events
    ]
    assert not sql("SELECT 1 FROM events WHERE body LIKE ?", '%"scope":[]%')
