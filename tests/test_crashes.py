"""Killing a real process at seeded random moments, and resuming it.

CRASH_KILLS=100 runs the long form.
"""

import json
import os
import random
import time
from collections import Counter

from tests.support import DONE, action

STEPS = 25


def test_no_effect_happens_twice_and_no_finished_step_is_lost(space):
    chance, kills, runs, unknown = random.Random(1), 0, 0, 0
    while kills < int(os.environ.get("CRASH_KILLS", "6")):
        runs += 1
        space.tasklet(action("effect", f"sh -c 'echo $0 >> effects{runs}'", "1"))
        steps = [
            [{"effect": str(n)}, {"save_memory": {"key": str(n), "text": "done"}}]
            for n in range(STEPS)
        ]
        words = ["run", "task.yml", "-G", space.script(*steps, DONE), "--run-id", f"r{runs}"]
        finished = {}
        while True:
            process = space.spawn(*words, "--record-to", "/dev/stdout")
            lines = [process.stdout.readline()]  # Start-up is over, and the run exists.
            time.sleep(chance.uniform(0, 0.35))
            process.kill()
            lines += process.stdout.readlines()
            process.communicate()
            for event in (json.loads(line) for line in lines if line.endswith("}\n")):
                assert event["key"] not in finished, "a finished action was taken up again"
                if event["type"] == "action_finished":
                    finished[event["key"]] = event
            run = space.cli("show", f"r{runs}", "--json").json
            saved = [event for event in finished.values() if event["name"] == "save_memory"]
            assert {event["changes"][0]["key"] for event in saved} <= run["memory"].keys()
            if run["status"] != "interrupted":
                break
            kills, words = kills + 1, ["resume", f"r{runs}"]

        assert (run["status"], run["steps"], len(run["memory"])) == ("complete", STEPS + 1, STEPS)
        effects = Counter(space.read(f"effects{runs}").split())
        assert set(effects.values()) == {1}
        for missing in {str(n) for n in range(STEPS)} - effects.keys():
            assert "effect unknown" in space.cli("show", f"r{runs}", "--step", int(missing) + 1).out
        unknown += space.cli("show", f"r{runs}").out.count("effect unknown")
    print(f"{kills} kills over {runs} runs; {unknown} outcomes were reported as unknown")
