"""The embedded engine: its speed beside llama-server, a whole first run, and a batch."""

import argparse
import contextlib
import json
import os
import secrets
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx2

from graph_nerve.core.settings import SMOLLM3
from graph_nerve.models.local.engine import engine_for
from graph_nerve.models.local.hardware import count_threads
from graph_nerve.models.local.tuning import MAX_SLOTS
from graph_nerve.models.local.weights import gguf_file

OURS = str(Path(sys.executable).with_name("graph-nerve"))
TEXT = (Path(__file__).parents[1] / "LICENSE").read_text()
WINDOW, WRITTEN = 8192, 32
ONE_CALL = """
system_prompt: You are a helpful assistant.
prompt: How many washers do we have?
tool_box:
  - name: Warehouse
    tools:
      - name: get_stock
        description: Tells how many of an item are in the warehouse.
        args: {item: The item.}
        tool: echo 958 in stock
"""
SORT = """
system_prompt: You sort support tickets.
prompt: "Ticket: $TEXT"
using: []
output:
  type: object
  properties:
    topic: {enum: [billing, bug, account, other]}
    summary: {type: string}
  required: [topic, summary]
"""
TICKETS = [
    "I was charged twice for March.",
    "The export button does nothing in Firefox.",
    "I can't log in since I changed my phone.",
    "Do you have an office in Lisbon?",
    "Please send last year's invoices.",
    "The app crashes when I open a large file.",
    "How do I change my e-mail address?",
    "Your new logo looks great.",
]


def client(url, key):
    headers = {"Authorization": f"Bearer {key}"}
    return httpx2.Client(base_url=url, headers=headers, trust_env=False, timeout=None)


@contextlib.contextmanager
def llama_server(program, weights):
    """Starts the peer with its default settings, and our window and threads."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    key = secrets.token_hex()
    words = [program, "-m", weights, "-c", WINDOW, "-t", count_threads(), "--port", port]
    process = subprocess.Popen([*map(str, words), "--api-key", key], stderr=subprocess.DEVNULL)
    try:
        with client(f"http://127.0.0.1:{port}", key) as http:
            while process.poll() is None and not is_up(http):
                time.sleep(0.1)
            yield http
    finally:
        process.kill()


def is_up(http):
    with contextlib.suppress(httpx2.TransportError):
        return http.get("/health").is_success


@contextlib.contextmanager
def other_work(is_wanted):
    loop = [sys.executable, "-c", "while True: pass"]
    process = subprocess.Popen(loop) if is_wanted else None
    try:
        yield
    finally:
        if process:
            process.kill()


def speed(arguments, weights):
    engine = engine_for(weights, WINDOW)
    order = {"prompt": TEXT, "n_predict": WRITTEN, "ignore_eos": True, "cache_prompt": False}
    timings = defaultdict(list)
    with llama_server(arguments.program, weights) as peer, other_work(arguments.busy):
        for _ in range(arguments.rounds):
            for name, http in {"ours": client(engine.url, engine.key), "peer": peer}.items():
                timings[name].append(http.post("/completion", json=order).json()["timings"])
    for name, rounds in timings.items():
        reading = statistics.median(taken["prompt_per_second"] for taken in rounds)
        writing = statistics.median(taken["predicted_per_second"] for taken in rounds)
        size = rounds[0]["prompt_n"]
        print(f"{name}: reads {size} tokens at {reading:.1f} a second, writes {writing:.1f}")


def slots(arguments, weights):
    engine = engine_for(weights, WINDOW, MAX_SLOTS)
    http = client(engine.url, engine.key)

    def write(slot):
        order = {"prompt": f"{slot} is", "n_predict": 20, "ignore_eos": True, "id_slot": slot}
        return http.post("/completion", json=order).json()["tokens_predicted"]

    for count in sorted({1, engine.slots.count}):
        started = time.monotonic()
        with ThreadPoolExecutor(count) as pool:
            tokens = sum(pool.map(write, range(count)))
        print(f"{count} at once: writes {tokens / (time.monotonic() - started):.1f} a second")


def timed(folder, *words):
    """Runs a command with the folder as its data folder, and returns its seconds and its JSON."""
    env = os.environ | {"GRAPH_NERVE_HOME": str(folder), "GRAPH_NERVE_CONFIG": os.devnull}
    started = time.monotonic()
    done = subprocess.run([*words, "--json"], cwd=folder, env=env, capture_output=True, input=b"")
    assert done.returncode == 0, done.stderr.decode()
    return time.monotonic() - started, json.loads(done.stdout)


def first_run(arguments, weights):
    times = defaultdict(list)
    for _ in range(arguments.rounds):
        for name, command in {"ours": OURS, "other": arguments.program}.items():
            with tempfile.TemporaryDirectory() as folder:
                Path(folder, "task.yml").write_text(ONE_CALL)
                for when in ("first run", "with its prompt saved"):
                    words = command, "run", "task.yml", "-G", f"local://{weights}"
                    seconds, run = timed(folder, *words)
                    print(f"{name}, {when}: {seconds:.1f} s, {run['result']!r}", flush=True)
                    times[name, when].append(seconds)
    for (name, when), taken in times.items():
        print(f"{name}, {when}: median {statistics.median(taken):.1f} s")


def batch(arguments, weights):
    for _ in range(arguments.rounds):
        for concurrency in ("1", "4"):
            with tempfile.TemporaryDirectory() as folder:
                Path(folder, "task.yml").write_text(SORT)
                Path(folder, "rows.csv").write_text("\n".join(["text", *TICKETS]))
                words = "--each", "rows.csv", "--concurrency", concurrency
                seconds, _ = timed(folder, OURS, "task.yml", "-G", f"local://{weights}", *words)
                print(f"{len(TICKETS)} rows, {concurrency} at once: {seconds:.1f} s", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    measures = {"speed": speed, "first-run": first_run, "slots": slots, "batch": batch}
    parser.add_argument("measure", choices=measures)
    summary = "llama-server for speed, or another version's graph-nerve for first-run"
    parser.add_argument("program", nargs="?", help=summary)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--busy", action="store_true", help="for speed: keep one core busy")
    arguments = parser.parse_args()
    if arguments.measure in ("speed", "first-run") and not arguments.program:
        parser.error(f"name the program: {summary}")
    measures[arguments.measure](arguments, gguf_file(SMOLLM3.removeprefix("local://")))


if __name__ == "__main__":
    main()
