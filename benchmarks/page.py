"""Times the page's list and its search, with 100 runs in the store and with 10,000.

With the address of an empty PostgreSQL database as its argument, it uses that.
"""

import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx

from graph_nerve.store.runs import open_store

TASKLET = "{name: t, system_prompt: Help., prompt: Go., using: [task], generator: replay://s.yml}"
COLUMNS = "recipe, summary, status, tasklet, server, started_by, owner, is_notified, cost"
EVENTS = "INSERT INTO events (run_id, type, key, body, words)"
EVENTS += " SELECT ?, type, key, body, words || ? FROM events WHERE run_id = ?"
QUERIES = {"list": ("", 50), "common word": ("done", 50), "rare word": ("ticket-77-", 1)}


def copy_run(run_id, numbers):
    """Copies a finished run's row and events, with a word of its own."""
    sql = f"INSERT INTO runs (id, created, {COLUMNS}) SELECT ?, ?, {COLUMNS} FROM runs WHERE id = ?"
    with open_store() as store, store.database.transaction():
        store.database.execute("UPDATE runs SET is_notified = 1")
        for number in numbers:
            store.database.execute(sql, [f"copy-{number}", number, run_id])
            store.database.execute(EVENTS, [f"copy-{number}", f" ticket-{number}-", run_id])
        if sys.argv[1:]:  # PostgreSQL does so by itself, but only after a minute.
            store.database.execute("ANALYZE")


def measure(folder):
    (folder / "t.yml").write_text(TASKLET)
    (folder / "s.yml").write_text("[{task_complete: done}]")
    words = [sys.executable, "-m", "graph_nerve", "serve", "t.yml", "--port", "0"]
    with subprocess.Popen(words, cwd=folder, stderr=subprocess.PIPE, text=True) as server:
        try:
            link = re.search(r"(http\S+)/sign-in\S+", server.stderr.readline())
            browser = httpx.Client(base_url=link[1], trust_env=False, timeout=60)
            browser.get(link[0])
            run_id = browser.post("/runs", json={"tasklet": "t"}).json()["run_id"]
            browser.get(f"/runs/{run_id}/events")
            for numbers in (range(1, 100), range(100, 10_000)):
                copy_run(run_id, numbers)
                for name, (words, count) in QUERIES.items():
                    times = []
                    for _ in range(30):
                        began = time.perf_counter()
                        assert browser.get("/", params={"q": words}).text.count("<li>") == count
                        times.append(time.perf_counter() - began)
                    print(f"{numbers.stop} runs, {name}: {statistics.median(times) * 1000:.0f} ms")
        finally:
            server.terminate()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home:
        os.environ["GRAPH_NERVE_HOME"] = home
        os.environ.pop("GRAPH_NERVE_DB", None)
        if sys.argv[1:]:
            os.environ["GRAPH_NERVE_DB"] = sys.argv[1]
        measure(Path(home))
