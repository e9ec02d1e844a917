"""The server under a burst of requests, and with many idle readers."""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import psycopg
import pytest

from tests.support import BOTH, listed, until
from tests.support.served import Served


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
