"""Runs the small-model tasks: python benchmarks/small_models/run.py tuning|set-aside|NAME..."""

import argparse
import contextlib
import os
import tempfile
import time
from pathlib import Path

import tasks

import graph_nerve
from graph_nerve.core.lines import lines_of
from graph_nerve.core.settings import Settings
from graph_nerve.models.connect import connect
from graph_nerve.models.providers import DEFAULT_GENERATOR

STEPS = 6


def attempt(task, model, using):
    """Whether the task passed, and the lines of its run."""
    tasklet = graph_nerve.loads(f"system_prompt: You are a helpful assistant.\nusing: {using}")
    lines = []
    run = graph_nerve.run(
        tasklet,
        prompt=task.prompt,
        generator=model,
        tools=task.tools,
        max_iterations=STEPS,
        on_event=lambda event: lines.extend(text for _, text in lines_of(event)),
    )
    ended = run.status in ("complete", "impossible")
    return ended and task.passed(run.status == "complete", run.result), lines[1:]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+")
    parser.add_argument("-G", default=DEFAULT_GENERATOR)
    parser.add_argument("--using", default="[task]", help="such as \"['*']\"")
    arguments = parser.parse_args()
    groups = {"tuning": tasks.TUNING, "set-aside": tasks.SET_ASIDE}
    names = [name for word in arguments.names for name in groups.get(word, [word])]
    model, passes = connect(arguments.G, Settings()), 0
    for name in names:
        with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as home:
            os.environ["GRAPH_NERVE_HOME"], started = home, time.monotonic()
            for file, text in tasks.FILES.items():
                Path(folder, file).write_text(text)
            tasks.EFFECTS.clear()
            with contextlib.chdir(folder):
                passed, lines = attempt(tasks.TASKS[name], model, arguments.using)
        passes += passed
        verdict = f"{'PASS' if passed else 'FAIL'} {name} {time.monotonic() - started:.0f} s"
        print(verdict, *lines, sep="\n    ", flush=True)
    print(f"{passes} of {len(names)} passed")


if __name__ == "__main__":
    main()
