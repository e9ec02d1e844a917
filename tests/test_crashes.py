"""Killing a real process at seeded random moments, and resuming it.

CRASH_KILLS=1000 runs the long form.
"""

import json
import multiprocessing
import os
import random
import sys
import time
from collections import Counter
from contextlib import redirect_stderr, redirect_stdout
from itertools import cycle

from graph_nerve.cli.main import run_command
from tests.support import DONE, action, until

ROUNDS = 6
EFFECT = "sh -c 'echo $0 >> effects; echo $0'"
SERVER = """
import json, sys

for request in map(json.loads, sys.stdin):
    results = {
        "initialize": {
            "protocolVersion": "2025-06-18",
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "effects", "version": "1"},
        },
        "tools/list": {"tools": [{"name": "served", "inputSchema": {"type": "object"}}]},
        "tools/call": {"content": []},
    }
    if request["method"] == "tools/call":
        with open("effects", "a") as file:
            print(request["params"]["arguments"]["payload"], file=file)
    result = results.get(request["method"])
    answer = {"result": result} if result else {"error": {"code": -32601, "message": "unknown"}}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)
"""


def write_tasklets(space):
    effect = action("effect", EFFECT, "x")
    chain = action("chain", EFFECT, "x", then="link")
    link = action("link", "sh -c 'echo $0+ >> effects'", "x", hidden=True)
    space.tasklet(effect, file="child.yml")
    served = {"effects": {"command": [sys.executable, "-S", str(space.write("server.py", SERVER))]}}
    space.tasklet(
        effect, chain, link, action("ask", tasklet="child.yml"), mcp=served, file="one.yml"
    )
    space.tasklet(effect, chain, link, action("ask", tasklet="child.yml"), file="two.yml")
    space.write("flow.yml", {"tasks": {"one": {}, "two": {}}})


def script_for(stages):
    """Returns the scripted replies, and every side effect that they should cause."""
    replies, effects = [], set()
    for stage in stages:
        for number in range(ROUNDS):
            names = ["effect", "chain", *["served"] * (stage == "one")]
            calls = [{name: f"{stage}-{name}-{number}"} for name in names]
            note = {"save_memory": {"key": f"{stage}-{number}", "text": "done"}}
            inner = {"effect": f"{stage}-child-{number}"}
            replies += [[*calls, note, {"ask": f"Round {number}."}], inner, DONE]
            effects |= {text for call in (*calls, inner) for text in call.values()}
            effects.add(f"{stage}-chain-{number}+")
        replies.append(DONE)
    return replies, effects


def command(words, folder, environment):
    os.chdir(folder)
    os.environ.update(environment)
    with open(os.devnull, "w") as quiet, redirect_stdout(quiet), redirect_stderr(quiet):  # noqa: PTH123
        run_command(words)


def recorded(file):
    lines = file.read_text().splitlines(keepends=True) if file.exists() else []
    return [json.loads(line) for line in lines if line.endswith("}\n")]


def test_random_kills_repeat_no_side_effect_and_lose_no_finished_step(space):
    # Each process is a fork of one that has done the imports, which take seconds.
    processes = multiprocessing.get_context("forkserver")
    preloaded = [
        "graph_nerve.runner.start",
        "graph_nerve.tools.mcp_connection",
        "jsonschema",
        __name__,
    ]
    processes.set_forkserver_preload(preloaded)
    chance, totals, killed_in = random.Random(1), Counter(), Counter()
    write_tasklets(space)
    for tasklet, stages in cycle([("flow.yml", ["one", "two"]), ("one.yml", ["one"])]):
        if totals["kills"] >= int(os.environ.get("CRASH_KILLS", "20")):
            break
        totals["runs"] += 1
        run_id, (replies, wanted) = f"r{totals['runs']}", script_for(stages)
        space.write("effects", "")
        words = ["run", tasklet, "-G", space.script(*replies), "--run-id", run_id]
        finished = set()
        while True:
            log = space.folder / "events.jsonl"
            log.unlink(missing_ok=True)
            order = [*words, "--record-to", str(log)], space.folder, dict(os.environ)
            process = processes.Process(target=command, args=order)
            process.start()
            # Half of the kills wait for the first step, or most would hit the start.
            least = chance.choice([1, 2])
            until(lambda: len(recorded(log)) >= least or not process.is_alive(), 60)  # noqa: B023
            time.sleep(chance.uniform(0, 0.2))
            process.kill()
            process.join()
            events = recorded(log)
            for event in events:
                is_action = event["type"].startswith("action")
                assert not (is_action and event["key"] in finished), "it was taken up again"
                finished |= {event["key"]} if event["type"] == "action_finished" else set()
            run = space.cli("show", run_id, "--json").json
            if run["status"] != "interrupted":
                break
            killed_in[events[-1].get("name") or events[-1]["type"]] += 1
            totals["kills"], words = totals["kills"] + 1, ["resume", run_id]

        assert (run["status"], run["steps"]) == ("complete", len(replies)), run["reason"]
        shown = space.cli("show", run_id).out
        assert shown.count("memory: ") - bool(run["memory"]) == ROUNDS * len(stages)
        effects = Counter(space.read("effects").split())
        assert set(effects.values()) == {1}
        # A chain whose first link is unknown has no second.
        missing = {name.rstrip("+") for name in wanted - effects.keys()}
        assert len(missing) <= shown.count(" unknown: ")
        totals.update(effects=len(effects), unknown=shown.count(" unknown: "))
    print(dict(totals), "; last event before a kill:", dict(killed_in))
