"""Killing a real process at seeded random moments, and resuming it.

CRASH_KILLS=1000 runs the long form.
"""

import json
import os
import random
import sys
import time
from collections import Counter
from itertools import cycle
from subprocess import DEVNULL

import pytest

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


def recorded(file):
    lines = file.read_text().splitlines(keepends=True) if file.exists() else []
    return [json.loads(line) for line in lines if line.endswith("}\n")]


def write_branches(space, file="effects"):
    """Writes a workflow with every kind of branch. Returns its steps, and its side effects."""
    effect = action("effect", f"sh -c 'echo $$0-$$1 >> {file}' $WHO", "x", parallel=True)
    ask = action("ask", tasklet="helper.yml", parallel=True)
    calls = [{"effect": "a"}, {"ask": "1"}, {"effect": "b"}, {"ask": "2"}]
    space.script(calls, DONE, file="item-script.yml")
    space.tasklet(effect, ask, file="item.yml", generator="replay://item-script.yml")
    space.script({"effect": None}, DONE, file="helper-script.yml")
    helps = action("effect", f"sh -c 'echo $$0-$$1 >> {file}' $WHO $STDIN")
    space.tasklet(helps, file="helper.yml", generator="replay://helper-script.yml")
    space.script(*[{"effect": "a"}, DONE] * 3, file="loop-script.yml")
    space.tasklet(effect, file="loop.yml", generator="replay://loop-script.yml")
    tasks = {
        "list": {"tool": "seq 5", "read_only": True},
        "item": {"for_each": "list", "max_parallel": 3, "with": {"WHO": "'item' ~ item"}},
        "loop": {"needs": ["list"], "with": {"WHO": "'round' ~ round"}},
        "send": {"needs": ["item", "loop"], "for_each": [1, 2, 3], "max_parallel": 3},
    }
    tasks["loop"] |= {"until": "round == 3", "max_rounds": 3}
    tasks["send"] |= {"tool": f"sh -c 'echo sent-$$0 >> {file}' $ITEM", "confirm": True}
    space.write("branches.yml", {"tasks": tasks})
    effects = {f"item{n}-{name}" for n in range(1, 6) for name in "ab12"}
    return 36, effects | {text for n in "123" for text in (f"round{n}-a", f"sent-{n}")}


def check_effects(space, run, steps, wanted, effects):
    """Checks that the run lost and repeated nothing. Returns how many outcomes are unknown."""
    # A command that is a whole stage has no model to tell of its unknown outcome.
    is_told = run["status"] == "impossible" and "its command was interrupted" in run["reason"]
    assert (run["status"] == "complete" or is_told, run["steps"]) == (True, steps), run["reason"]
    assert set(Counter(effects).values()) == {1} and wanted >= set(effects)
    # A chain whose first link is unknown has no second.
    missing = {name.rstrip("+") for name in wanted - set(effects)}
    unknown = space.cli("show", run["run_id"]).out.count(" unknown: ")
    assert len(missing) <= unknown
    return unknown


def kill_until_it_ends(space, words, run_id, chance, killed_in):
    finished, log = set(), space.folder / "events.jsonl"
    while True:
        log.unlink(missing_ok=True)
        process = space.spawn(*words, "--record-to", log, stdout=DEVNULL, stderr=DEVNULL)
        # Half of the kills wait for the first step, or most would hit the start.
        least = chance.choice([1, 2])
        until(lambda: len(recorded(log)) >= least or process.poll() is not None, 60)  # noqa: B023
        time.sleep(chance.uniform(0, 0.2))
        process.kill()
        process.wait()
        events = recorded(log)
        for event in events:
            is_action = event["type"].startswith("action")
            assert not (is_action and event["key"] in finished), "it was taken up again"
            finished |= {event["key"]} if event["type"] == "action_finished" else set()
        # A child that was forked just before the kill shares the run's lock until its `exec`.
        deadline = time.monotonic() + 5
        while (run := space.cli("show", run_id, "--json").json)["status"] == "running":
            assert time.monotonic() < deadline, "the lock outlives its process"
        if run["status"] == "paused":
            words = [
                "resume",
                run_id,
                "--approve",
                "--call",
                chance.choice(run["approvals"])["key"],
            ]
        elif run["status"] == "interrupted":
            killed_in[events[-1].get("name") or events[-1]["type"]] += 1
            words = ["resume", run_id]
        else:
            return run


@pytest.mark.parametrize("files", [("flow.yml", "one.yml"), ("branches.yml",)], ids=" ".join)
def test_random_kills_repeat_no_side_effect_and_lose_no_finished_step(space, files):
    chance, totals, killed_in = random.Random(1), Counter(), Counter()
    write_tasklets(space)
    for file in cycle(files):
        if killed_in.total() >= int(os.environ.get("CRASH_KILLS", "20")):
            break
        totals["runs"] += 1
        stages = {"flow.yml": ["one", "two"], "one.yml": ["one"]}.get(file, [])
        run_id, (replies, wanted) = f"r{totals['runs']}", script_for(stages)
        steps, wanted = (len(replies), wanted) if stages else write_branches(space)
        space.write("effects", "")
        words = ["run", file, "-G", space.script(*replies), "--run-id", run_id]
        run = kill_until_it_ends(space, words, run_id, chance, killed_in)
        effects = space.read("effects").split()
        totals.update(
            effects=len(effects), unknown=check_effects(space, run, steps, wanted, effects)
        )
        shown = space.cli("show", run_id).out
        assert shown.count("memory: ") - bool(run["memory"]) == ROUNDS * len(stages)
    print(dict(totals), killed_in.total(), "kills; the last event before each:", dict(killed_in))
