"""The server under a burst of requests, and with many idle readers."""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import psycopg
import pytest

import graph_nerve
from tests.support import BOTH, listed, notes, until
from tests.support.served import Served, add_token


def limit_connections(postgres, most):
    role = os.environ["GRAPH_NERVE_DB"].rpartition("/")[2]
    with psycopg.connect(postgres.url(), autocommit=True) as admin:
        admin.execute(f"ALTER ROLE {role} CONNECTION LIMIT {most}")


def statuses(space):
    return sorted(listed(space).values())


@BOTH
def test_a_burst_fills_the_places_and_no_more(space, tasklets):
    with Served(space, "wait.yml", "--concurrency", 2, "--max-waiting", 3) as served:
        api = served.api("none")
        with ThreadPoolExecutor(40) as pool:
            posts = [pool.submit(api.post, "/runs", json={"tasklet": "wait"}) for _ in range(40)]
        assert sorted(post.result().status_code for post in posts) == [202] * 5 + [429] * 35
        until(lambda: statuses(space) == ["queued"] * 3 + ["running"] * 2, 60)
        assert served.post("wait", "Go.").status_code == 429
        space.write("open", "")
        until(lambda: statuses(space) == ["complete"] * 5, 60)
        api.reaches(api.start("wait"), "complete")


@pytest.mark.live
def test_idle_streams_and_a_burst_of_readers_fit_in_few_connections(space, tasklets, postgres):
    limit_connections(postgres, 20)
    with Served(space, "wait.yml") as served, ExitStack() as stack:
        api = served.api("none")
        run_id = api.start("wait")
        path = f"/runs/{run_id}"
        streams = [stack.enter_context(api.stream("GET", f"{path}/events")) for _ in range(32)]
        assert {stream.status_code for stream in streams} == {200}
        with ThreadPoolExecutor(40) as pool:
            assert {read.status_code for read in pool.map(api.get, [path] * 40)} == {200}
        space.write("open", "")
        for stream in streams:
            assert b'"run_finished"' in stream.read()


def test_an_answer_takes_a_place_too_and_is_not_used_up_by_a_refusal(space, tasklets):
    token = add_token(space, "ann", "--approver")
    with Served(space, *tasklets, "--concurrency", 1, "--max-waiting", 1) as served:
        api = served.api(token)
        paused = []
        for _ in range(3):
            paused.append(api.start("mail"))
            call = api.reaches(paused[-1], "paused")["approvals"][0]["key"]
        until(lambda: served.log.read_text().count("mail: paused") == 3)
        api.reaches(api.start("wait"), "running")
        with ThreadPoolExecutor(3) as pool:
            posts = [pool.submit(api.resume, run_id, approve=True, call=call) for run_id in paused]
        assert sorted(post.result().status_code for post in posts) == [202, 429, 429]
        assert api.resume(paused[0], approve=True, call="9.9").status_code == 409
        space.write("open", "")
        for run_id in api.listed(status="paused"):
            if api.get(f"/runs/{run_id}").json()["approvals"]:
                until(lambda id=run_id: api.resume(id, approve=True, call=call).status_code == 202)
        until(lambda: notes(space) == ["sent"] * 3)


@pytest.mark.live
def test_the_inbox_does_not_connect_once_for_each_card(space, tasklets, postgres):
    def count_sessions():
        name = os.environ["GRAPH_NERVE_DB"].rpartition("/")[2]
        with psycopg.connect(postgres.url(), autocommit=True) as admin:
            sql = "SELECT sessions FROM pg_stat_database WHERE datname = %s"
            return admin.execute(sql, [name]).fetchone()[0]

    for _ in range(40):
        graph_nerve.run("mail.yml")
    with Served(space, command="ui") as ui:
        browser = ui.browse(ui.own_token)
        before = count_sessions()
        assert browser.get("/").text.count("<article") == 40
        assert 0 < until(lambda: count_sessions() - before) < 20
