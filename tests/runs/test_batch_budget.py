"""What the rows of a batch share: a budget, and the pace of their requests."""

import csv
import threading
import time

import pytest

from tests.support import DONE, SAVE, action
from tests.support.server import error


@pytest.fixture
def batch(space, server, monkeypatch):
    """A batch of 30 rows, in which each reply costs $0.10."""
    generator = server.generator()
    prices = {generator: {"input": 0, "output": 10_000}}
    monkeypatch.setenv("GRAPH_NERVE_CONFIG", str(space.write("../config.yml", {"prices": prices})))
    space.tasklet(prompt="Do $WORD", using=["task", "memory"])
    space.write("rows.csv", "word\n" + "".join(f"w{number}\n" for number in range(30)))
    return "run", "task.yml", "-G", generator, "--each", "rows.csv", "-o", "out.csv"


def test_rows_learn_how_many_requests_the_server_takes_at_once(space, server, batch):
    """https://github.com/wangyingsm/dr-strange/pull/17: those refused came back together."""
    room = threading.Semaphore(2)

    def answer(request):
        if not room.acquire(blocking=False):
            return error(429, "Too many at once.")(request)
        time.sleep(0.3)
        room.release()
        return DONE

    space.write("rows.csv", "word\n" + "".join(f"w{number}\n" for number in range(16)))
    server.script(*[answer] * 200)
    printed = space.cli(*batch, "--concurrency", 8, "--retries", 3)
    assert (printed.code, "16 complete" in printed.err) == (0, True)
    assert len(server.requests) <= 16 + 12


def test_a_429_holds_back_the_other_rows(space, server, batch):
    space.write("rows.csv", "word\na\nb\nc\nd\n")

    def slowly(request):
        time.sleep(0.4)
        return DONE

    server.script(slowly, error(429, "Slow down.", headers={"Retry-After": "1"}), *[DONE] * 3)
    assert space.cli(*batch, "--concurrency", 2).code == 0
    _, refused, *later = server.requests
    assert min(request.time for request in later) >= refused.time + 1


def statuses(space):
    return [row["status"] for row in csv.DictReader(space.read("out.csv").splitlines())]


@pytest.mark.parametrize("concurrency", [1, 4])
def test_a_cost_limit_binds_all_rows_and_all_commands(space, server, batch, concurrency):
    server.script(*[DONE] * 30)
    batch = *batch, "--concurrency", concurrency
    printed = space.cli(*batch, "--max-cost", "0.50")
    paid = len(server.requests)
    assert (printed.code, 5 <= paid < 5 + concurrency) == (1, True)
    assert "the batch reached the cost limit of $0.5" in printed.err
    assert "higher --max-cost" in printed.err
    assert statuses(space).count("complete") == paid
    assert (space.cli(*batch, "--max-cost", "0.50").code, len(server.requests)) == (1, paid)
    assert space.cli(*batch, "--max-cost", "5").code == 0
    assert (statuses(space), len(server.requests)) == (["complete"] * 30, 30)


def test_a_row_that_the_budget_stopped_goes_on_where_it_was(space, server, batch):
    space.write("rows.csv", "word\na\nb\n")
    server.script(SAVE, DONE, SAVE, DONE)
    assert space.cli(*batch, "--max-cost", "0.30").code == 1
    assert (statuses(space), len(server.requests)) == (["complete", "limit"], 3)
    [entry] = space.cli("runs", "--json").json
    assert space.cli("resume", entry["run_id"]).code == 1
    assert space.cli("resume", entry["run_id"], "--max-cost", 1).code == 0
    assert (statuses(space), len(server.requests)) == (["complete"] * 2, 4)


def test_redo_failed_does_not_begin_a_row_anew_that_the_budget_stopped(space, server, batch):
    space.write("rows.csv", "word\na\n")
    server.script(SAVE, DONE)
    space.cli(*batch, "--max-cost", "0.10")
    space.cli(*batch, "--redo", "failed")
    assert (statuses(space), len(server.requests)) == (["limit"], 1)
    assert (space.cli(*batch).code, statuses(space)) == (0, ["complete"])
    assert "Oslo" in str(server.requests[-1].body)


def test_a_token_limit_needs_no_price(space, server, batch):
    space.write("../config.yml", {"prices": {}})
    printed = space.cli(*batch, "--max-cost", 1)
    assert (printed.code, "price" in printed.err, server.requests) == (3, True, [])
    server.script(*[DONE] * 30)
    assert space.cli(*batch, "--max-tokens", 1500, "--run-id", "anew").code == 1
    assert 0 < len(server.requests) * 110 <= 1500


def test_the_tasklets_limits_bind_each_row(space, server, batch):
    space.tasklet(prompt="Do $WORD", using=["task", "memory"], limits={"cost": 0.1})
    space.write("rows.csv", "word\na\nb\n")
    server.script(SAVE, DONE)
    printed = space.cli(*batch, "--max-cost", 5)
    assert statuses(space) == ["limit", "complete"]
    assert "the tasklet's limits.cost" in printed.err


def test_a_time_limit_stops_the_rows_that_run_and_counts_earlier_commands(space, batch):
    space.tasklet(action("wait", ["sh", "-c", "sleep 30", "$WORD"], complete_task=True))
    batch = *batch[:3], space.script({"wait": None}), *batch[4:], "--max-time", "1s"
    started = time.monotonic()
    assert space.cli(*batch).code == 1
    assert time.monotonic() - started < 20
    before = statuses(space)
    printed = space.cli(*batch)
    assert "the batch reached the time limit" in printed.err
    assert statuses(space) == before
    assert before[1:] == ["queued"] * 29


def test_a_trial_says_what_the_rest_would_cost(space, server, batch):
    server.script(*[DONE] * 3)
    assert "the other 27 rows would cost about $2.70" in space.cli(*batch, "--limit", 3).err


def test_workers_take_no_budget(space, batch):
    printed = space.cli("submit", *batch[1:6], "--max-cost", 1)
    assert (printed.code, "'limits'" in printed.err) == (2, True)
