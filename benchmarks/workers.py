"""Throughput and failover of workers: python -m benchmarks.workers [--runs N] [ROW...]."""

import argparse
import json
import os
import random
import subprocess
import tempfile
import threading
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

import psutil
import psycopg

from tests.live.cluster import PostgresServer, TemporalServer
from tests.support import COMMAND, loopback, until

STEPS, LATENCY, KILL_EVERY = 10, 0.2, 15
ROWS = {"1": (1, False), "2": (2, False), "4": (4, False), "killed": (4, True)}
TASKLET = """
system_prompt: You help.
prompt: Count.
using: [task]
tool_box:
  - tools:
      - name: mark
        example_payload: "1"
        tool: [sh, -c, 'echo "$$1 $$2" >> "$$EFFECTS"', sh, $ROW, $PAYLOAD]
"""


def model(method, path, body):
    """Nine effects, then the end. It keeps no state, so any worker may ask."""
    if not body.endswith(b"}"):  # Its worker was killed.
        return 400, {}, b""
    step = 1 + sum(message["role"] == "assistant" for message in json.loads(body)["messages"])
    name, args = ("mark", {"payload": str(step)}) if step < STEPS else ("task_complete", {})
    call = {"id": f"c{step}", "function": {"name": name, "arguments": json.dumps(args)}}
    message = {"role": "assistant", "tool_calls": [call | {"type": "function"}]}
    time.sleep(LATENCY)
    reply = {"choices": [{"message": message, "finish_reason": "tool_calls"}]}
    return 200, {"Content-Type": "application/json"}, json.dumps(reply).encode()


def cpu_seconds(pid):
    """Of a process and all its children, those that have ended too."""
    total, parent = 0, psutil.Process(pid)
    for process in (parent, *parent.children(recursive=True)):
        try:
            total += sum(process.cpu_times()[:4])
        except psutil.NoSuchProcess:
            continue
    return total


def measure(postgres, temporal, address, runs, size, kills, folder):
    url, effects = postgres.new_database(), folder / "effects"
    env = os.environ | {"GRAPH_NERVE_DB": url, "TEMPORAL_ADDRESS": temporal.address}
    env |= {"EFFECTS": str(effects), "GRAPH_NERVE_HOME": str(folder / "home")}
    (folder / "job").mkdir()
    (folder / "job/task.yml").write_text(TASKLET)
    (folder / "rows.csv").write_text("\n".join(["ROW", *map(str, range(runs))]))

    def command(*words):
        return subprocess.check_output([*COMMAND, *words], env=env, cwd=folder)

    def hire():
        home = {"GRAPH_NERVE_HOME": tempfile.mkdtemp(dir=folder)}
        with (folder / "log").open("a") as log:
            return subprocess.Popen([*COMMAND, "worker"], env=env | home, stderr=log)

    began = time.monotonic()
    command("submit", "job", "--each", "rows.csv", "-G", f"http://{address}/v1#m")
    submitting = time.monotonic() - began
    servers = {"PostgreSQL": postgres.process.pid, "Temporal": temporal.process.pid}
    before = {name: cpu_seconds(pid) for name, pid in servers.items()}
    workers, killed, done = [hire() for _ in range(size)], {}, threading.Event()

    def kill_in_turn(dice):
        while not done.wait(KILL_EVERY * dice.uniform(0.5, 1.5)):
            victim = workers.pop(0)
            victim.kill()
            killed[victim.pid] = time.time()
            victim.wait()
            workers.append(hire())

    killer = threading.Thread(target=kill_in_turn, args=[random.Random(1)])
    if kills:
        killer.start()
    psutil.cpu_percent()
    try:
        with closing(psycopg.connect(url, autocommit=True)) as database:
            left = "SELECT FROM runs WHERE summary IS NULL LIMIT 1"
            until(lambda: time.sleep(0.5) or not database.execute(left).rowcount, 1800)
            rows = database.execute("SELECT body FROM events WHERE type <> 'model_asked'")
            events = sorted((json.loads(body) for (body,) in rows), key=lambda e: e["time"])
        busy = psutil.cpu_percent()
        cpu = {name: cpu_seconds(pid) - before[name] for name, pid in servers.items()}
        if not kills:
            cpu["workers"] = sum(cpu_seconds(worker.pid) for worker in workers)
    finally:
        done.set()
        if kills:
            killer.join()
        for worker in workers:
            worker.terminate()
            worker.wait()

    taken = [event for event in events if event["type"] == "run_resumed"]
    seconds = events[-1]["time"] - taken[0]["time"]
    holders, delays = {}, []
    for event in taken:
        lost = killed.get(holders.get(event["run_id"]))
        if lost:
            delays.append(event["time"] - lost)
        holders[event["run_id"]] = int(event["worker"].rpartition(":")[2])
    counts = Counter(effects.read_text().splitlines())
    return {
        "submit s": round(submitting, 1),
        "s": round(seconds, 1),
        "steps/s": round(runs * STEPS / seconds, 1),
        "machine busy %": busy,
        "CPU ms/step": {name: round(1000 * s / runs / STEPS, 1) for name, s in cpu.items()},
        "endings": dict(
            Counter(run["status"] for run in json.loads(command("runs", "--all", "--json")))
        ),
        "effects": len(counts),
        "effects twice": sum(count > 1 for count in counts.values()),
        "outcomes unknown": sum(event.get("error") == "unknown" for event in events),
        "kills": len(killed),
        "takeovers": len(taken) - runs,
        "longest takeover s": round(max(delays, default=0), 1),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", default=ROWS, help=", ".join(ROWS))
    parser.add_argument("--runs", type=int, default=500)
    arguments = parser.parse_args()
    with PostgresServer() as postgres, TemporalServer() as temporal, loopback(model) as address:
        for row in arguments.rows:
            with tempfile.TemporaryDirectory() as folder:
                setting = arguments.runs, *ROWS[row], Path(folder)
                print(row, measure(postgres, temporal, address, *setting), flush=True)


if __name__ == "__main__":
    main()
